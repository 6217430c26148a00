"""Fetching the web URLs that manifests name. Each is kept in the cache, under a name made from its hash.

Beside each file lies an empty one that has its checksum for a suffix. A file that matches none is fetched again.
"""

import os
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry
from urllib3.exceptions import InvalidHeader

from polycorpus.builders.corpus.file import MAX_FILE_BYTES, File
from polycorpus.builders.options import WebOptions
from polycorpus.digest import digest_bytes
from polycorpus.errors import BadRecord, TransientError
from polycorpus.retry import with_retries
from polycorpus.seal import checksum

CONCURRENT_DOWNLOADS = 16
MAX_WAIT_SECONDS = 60.0
FIRST_WAIT_SECONDS = 0.5
_PASSING_REFUSALS = (408, 425, 429)


def is_web_url(reference: str) -> bool:
    return reference.strip().lower().startswith(("http://", "https://"))


def shown_url(url: str) -> str:
    """`url` without the password and the query, which may hold a token."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        return "a malformed URL"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def download(url: str, scratch: Path, options: WebOptions) -> File:
    """The file at `url`, fetched unless the cache has it. The caller has checked that the user allows this."""
    with requests.Session() as session:
        return _download(session, url, scratch, options)


def download_all(urls: Iterable[str], scratch: Path, options: WebOptions) -> dict[str, File | BadRecord]:
    """`download` for several at a time. A failure is returned, for whoever needs that URL to raise."""
    wanted = list(dict.fromkeys(urls))
    if not wanted:
        return {}

    def attempt(url: str) -> File | BadRecord:
        try:
            return _download(session, url, scratch, options)
        except BadRecord as error:
            return error

    with requests.Session() as session, ThreadPoolExecutor(CONCURRENT_DOWNLOADS) as pool:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(pool_maxsize=CONCURRENT_DOWNLOADS))
        return dict(zip(wanted, pool.map(attempt, wanted), strict=True))


def _download(session: requests.Session, url: str, scratch: Path, options: WebOptions) -> File:
    name = shown_url(url)
    target = scratch / "downloads" / digest_bytes(url.encode(errors="surrogatepass"))
    if not (target.is_file() and target.with_suffix(f".{checksum(target)}").exists()):
        target.parent.mkdir(parents=True, exist_ok=True)
        _fetch(session, url.strip(), target, options)
    return File(name, name, target.stat().st_size, "downloaded", str(target))


class _FailedTry(Exception):
    """A request that may succeed if it is sent again, after the seconds that the server asks for."""

    def __init__(self, failure: str, asked_wait: float = 0.0) -> None:
        super().__init__(failure)
        self.asked_wait = asked_wait


def _fetch(session: requests.Session, url: str, target: Path, options: WebOptions) -> None:
    """Download with retries. urllib3's own end with the headers, and so miss a connection that breaks in the body."""
    waits = (min(FIRST_WAIT_SECONDS * 2 ** min(n, 16), MAX_WAIT_SECONDS) for n in range(options.retry_attempts - 1))
    try:
        with_retries(lambda: _fetch_once(session, url, target, options), waits, _wait_after)
    except _FailedTry as error:
        failure = str(error)
        if error.asked_wait > MAX_WAIT_SECONDS:
            failure += f", and the server asks for a wait of {error.asked_wait:.0f} s"
        raise TransientError("download failed", f"{failure}; load again to retry", shown_url(url)) from None


def _fetch_once(session: requests.Session, url: str, target: Path, options: WebOptions) -> None:
    name = shown_url(url)
    try:
        with session.get(url, stream=True, timeout=options.download_timeout) as response:
            if response.status_code == 200:
                return _save(response, target, name)
            failure = f"HTTP {response.status_code}"
            if response.status_code < 500 and response.status_code not in _PASSING_REFUSALS:
                raise BadRecord("download refused", failure, name)
            raise _FailedTry(failure, _asked_wait(response))
    except (ValueError, requests.TooManyRedirects) as error:  # requests' errors for a bad URL are ValueErrors
        raise BadRecord("download refused", type(error).__name__, name) from error
    except requests.RequestException as error:
        raise _FailedTry(type(error).__name__) from None  # its message holds the whole URL


def _wait_after(error: Exception, usual: float) -> float | None:
    if isinstance(error, _FailedTry) and error.asked_wait <= MAX_WAIT_SECONDS:
        return max(usual, error.asked_wait)
    return None


def _asked_wait(response: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0.0


def _save(response: requests.Response, target: Path, name: str) -> None:
    too_large = BadRecord("file too large", f"over the limit of {MAX_FILE_BYTES:,} bytes", name)
    if (declared := response.headers.get("Content-Length", "")).isdigit() and int(declared) > MAX_FILE_BYTES:
        raise too_large
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        partial = Path(folder, "partial")
        with partial.open("wb") as copy:
            for block in response.iter_content(2**20):
                if copy.tell() + copy.write(block) > MAX_FILE_BYTES:
                    raise too_large
        target.with_suffix(f".{checksum(partial)}").touch()
        os.replace(partial, target)
