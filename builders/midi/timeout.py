"""A time limit for work in Python, in any thread of any process."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from polycorpus.errors import TransientError


class _TimedOut(BaseException):
    """Not an `Exception`, which a tokenizer might catch."""


@contextmanager
def time_limit(seconds: float | None, *, may_hang: bool) -> Iterator[None]:
    """Stop work that may hang: by an alarm, or off the main thread by a look at the clock at each call.

    Setting an alarm is costly beside a small file's tokenizing, so other work is only timed.
    """
    deadline = time.monotonic() + (seconds or float("inf"))

    def check(*event: Any) -> None:
        if time.monotonic() >= deadline:
            raise _TimedOut

    is_main = threading.current_thread() is threading.main_thread() and hasattr(signal, "setitimer")
    try:
        with ExitStack() as restore:
            if may_hang and seconds and is_main and not signal.getitimer(signal.ITIMER_REAL)[0]:
                restore.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, check) or signal.SIG_DFL)
                restore.callback(signal.setitimer, signal.ITIMER_REAL, 0)
                signal.setitimer(signal.ITIMER_REAL, min(seconds + 0.01, 2**30))
            elif may_hang and seconds and not sys.getprofile():
                restore.callback(sys.setprofile, None)
                sys.setprofile(check)  # which Python removes once it has raised
            yield
        check()
    except _TimedOut:
        raise TransientError("timed out", f"not done after {seconds:g} s; raise timeout to keep it") from None
