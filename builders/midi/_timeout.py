"""A time limit that works in any thread of any process, which one made of signals does not."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from polycorpus._errors import PassingFailure

Result = TypeVar("Result")


def within(seconds: float | None, work: Callable[[], Result]) -> Result:
    """What `work` returns or raises. It runs in a thread of its own, which is stopped if it takes too long."""
    if seconds is None:
        return work()
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        thread.join(min(seconds, threading.TIMEOUT_MAX))
    finally:
        if late := not outcome.done():
            # Raised at the thread's next Python instruction. One that is blocked stays behind, and costs nothing.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
    if late:
        raise PassingFailure("timed out", f"not done after {seconds:g} s; raise timeout to keep it")
    return outcome.result()
