"""The one loop that tries a request again, for downloads and for the Hub."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

Answer = TypeVar("Answer")


def with_retries(
    request: Callable[[], Answer], waits: Iterable[float], wait_after: Callable[[Exception, float], float | None]
) -> Answer:
    """Return what `request` returns, or raise its last error.

    Args:
        request: It must be safe to repeat.
        waits: The usual seconds to wait before each further try.
        wait_after: Takes an error and the usual wait. Returns the seconds to wait, or None to give up.
    """
    for usual in waits:
        try:
            return request()
        except Exception as error:
            wait = wait_after(error, usual)
            if wait is None:
                raise
        time.sleep(wait)
    return request()
