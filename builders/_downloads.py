"""Fetching the web URLs that manifests name. Each is kept in the cache, under a name made from its hash."""

import os
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from polycorpus._digest import digest_bytes
from polycorpus._errors import BadRecord, PassingFailure
from polycorpus.builders._file import MAX_FILE_BYTES, File
from polycorpus.builders._options import WebOptions

_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)


def is_web_url(reference: str) -> bool:
    return reference.strip().lower().startswith(("http://", "https://"))


def shown_url(url: str) -> str:
    """`url` without the password and the query, which may hold a token."""
    parts = urlsplit(url.strip())
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def download(url: str, scratch: Path, options: WebOptions) -> File:
    """The file at `url`, fetched unless the cache has it. The caller has checked that the user allows this."""
    name = shown_url(url)
    target = scratch / "downloads" / digest_bytes(url.encode())
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            _fetch(url.strip(), target, options, name)
        except requests.RequestException as error:
            raise PassingFailure("download failed", f"{type(error).__name__}; load again to retry", name) from error
    return File(name, name, target.stat().st_size, "downloaded", str(target))


def _fetch(url: str, target: Path, options: WebOptions, name: str) -> None:
    retry = Retry(options.retry_attempts - 1, backoff_factor=0.5, status_forcelist=_PASSING_STATUSES)
    with requests.Session() as session, tempfile.TemporaryDirectory(dir=target.parent) as folder:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        partial = Path(folder, "partial")
        with session.get(url, stream=True, timeout=options.download_timeout) as response, partial.open("wb") as copy:
            if not response.ok:
                raise BadRecord("download refused", f"HTTP {response.status_code}", name)
            for block in response.iter_content(2**20):
                if copy.tell() + copy.write(block) > MAX_FILE_BYTES:
                    raise BadRecord("file too large", f"over the limit of {MAX_FILE_BYTES:,} bytes", name)
        os.replace(partial, target)
