"""Talking to the Hub: trying again where that can help, and saying plainly what went wrong."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import datasets
from huggingface_hub import HfApi
from huggingface_hub.errors import (
    HfHubHTTPError,
    HFValidationError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import httpx, parse_ratelimit_headers

from polycorpus.errors import CorpusError
from polycorpus.retry import with_retries

Answer = TypeVar("Answer")

logger = logging.getLogger("polycorpus")
_WAITS = (1, 2, 4, 8)  # seconds
_LONGEST_WAIT = 3601  # the Hub counts requests in windows of five minutes, and commits by the hour
# 409 and 412 tell of another commit, at the same time or just before.
_TRANSIENT = (408, 409, 412, 429, 500, 502, 503, 504)
# The client parses some answers before it looks at their status, and so trips over a proxy's error page.
_FAILURES = (httpx.HTTPError, json.JSONDecodeError)


def hub_api(token: str | bool | None = None) -> HfApi:
    return HfApi(datasets.config.HF_ENDPOINT, token=token, library_name="polycorpus")


def retried(request: Callable[[], Answer]) -> Answer:
    """Send a request, and again after a transient failure. `request` must be safe to repeat."""
    return with_retries(request, _WAITS, _wait_after)


def _wait_after(error: Exception, wait: float) -> float | None:
    if not isinstance(error, _FAILURES):
        return None
    if isinstance(error, HfHubHTTPError):
        if error.response.status_code not in _TRANSIENT or _asked_wait(error) > _LONGEST_WAIT:
            return None
        wait = max(wait, _asked_wait(error))
    logger.warning("%s Trying again in %d s.", _cause(error), wait)
    return wait


def _asked_wait(error: HfHubHTTPError) -> int:
    """Return the seconds that the Hub asks for. `RateLimit` counts only when no request is left."""
    limit, after = parse_ratelimit_headers(error.response.headers), error.response.headers.get("Retry-After", "")
    spent = limit.reset_in_seconds + 1 if limit and not limit.remaining else 0  # its seconds are rounded
    return max(spent, int(after) if after.isdecimal() else 0)


@contextmanager
def hub_errors(failure: str) -> Iterator[None]:
    """Turn the client's errors into a `CorpusError` that starts with `failure`."""
    try:
        yield
    except CorpusError:
        raise
    except Exception as error:
        # Uploads wrap the error in a RuntimeError, and `HfFileSystem` in a FileNotFoundError.
        for each in (error, error.__cause__):
            if isinstance(each, (*_FAILURES, HFValidationError, OfflineModeIsEnabled)):
                raise CorpusError(f"{failure}. {_cause(each)}") from error
        raise


def _cause(error: BaseException) -> str:
    if isinstance(error, HFValidationError | OfflineModeIsEnabled):
        return str(error)
    if isinstance(error, json.JSONDecodeError):
        return "The Hub's answer was not JSON."
    if not isinstance(error, HfHubHTTPError):
        return f"No answer came from {datasets.config.HF_ENDPOINT}: {error}."
    status = error.response.status_code
    message = error.server_message or ""
    if not message or message.lstrip().startswith("<"):  # a proxy's whole page
        message = error.response.reason_phrase
    said = " ".join(f"{status} {message}".split()).rstrip(".")
    log_in = "Log in with `hf auth login`, or set HF_TOKEN"
    if isinstance(error, RevisionNotFoundError):
        return "It has no such revision."
    if isinstance(error, RepositoryNotFoundError):
        return f"There is no such dataset, or your token gives no access to it ({said}). {log_in}."
    if status in (401, 403):
        return f"The Hub refused your token ({said}). {log_in}; a push needs write access."
    if status == 429:
        asked = _asked_wait(error)
        wait = f", and asks for a wait of {asked} s" if asked else ""
        return f"The Hub is limiting your requests ({said}){wait}."
    return f"The Hub answered {said}."
