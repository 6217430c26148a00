"""A process with its own copy of a build's job, and the processor's models on one device.

A forked process cannot use a GPU, and `multiprocessing`'s spawn runs the user's script again unless that has a
`__main__` guard. So this is a plain subprocess, to which cloudpickle takes the classes and functions of that script.
"""

import io
import os
import pickle
import signal
import subprocess
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, Any, NamedTuple

import cloudpickle
import torch

from polycorpus.builders.engine.convert import Converted, Job
from polycorpus.errors import CorpusError

# Replies get the pipe to themselves before anything is imported that might print.
_PROGRAM = f"import os; pipe = os.dup(1); os.dup2(2, 1); from {__name__} import serve; serve(pipe)"


class Reply(NamedTuple):
    """What a worker made of one request. `result` repeats its warnings and its error in the caller."""

    value: Any
    error: Exception | None
    warned: list[tuple[str, type[Warning]]]

    def result(self) -> Any:
        for message, category in self.warned:
            warnings.warn(message, category, stacklevel=1)
        if self.error is not None:
            raise self.error
        return self.value


def packed_job(job: Job) -> bytes:
    with io.BytesIO() as file:
        torch.save(job, file, pickle_module=cloudpickle, pickle_protocol=pickle.HIGHEST_PROTOCOL)
        return file.getvalue()


class Worker:
    """The caller's end. It serves one request at a time."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        path = {"PYTHONPATH": os.pathsep.join(os.path.abspath(each) for each in sys.path)}
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | path
        )

    def load(self, job: bytes, threads: int) -> Reply:
        return self._ask(self.device, job, threads, [each.fp32_precision for each in _rounding_switches()])

    def convert(self, chunk: bytes) -> Reply:
        return self._ask(chunk)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.stdout.close()

    def _ask(self, *request: Any) -> Reply:
        try:
            _send(self._process.stdin, request)
            return pickle.loads(pickle.load(self._process.stdout))
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            fix = "lower num_proc, or show the build fewer GPUs with CUDA_VISIBLE_DEVICES"
            died = CorpusError(f"The build worker on {self.device} died, most likely for lack of memory: {fix}.")
            return Reply(None, died, [])


def serve(pipe: int) -> None:
    """Answer requests until the caller closes the pipe, or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller gets it too, and ends us
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), os.fdopen(pipe, "wb") as replies:
        loaded = _attempt(partial(_load, *pickle.load(requests)))
        _send(replies, _packed(loaded._replace(value=None)))
        while True:
            _send(replies, _packed(_attempt(partial(_convert, loaded.value, *pickle.load(requests)))))


def _load(device: torch.device, job: bytes, threads: int, precisions: list[str]) -> Job:
    torch.set_num_threads(threads)
    for switch, precision in zip(_rounding_switches(), precisions, strict=True):
        switch.fp32_precision = precision
    if device.type != "cpu":
        torch.accelerator.set_device_index(device.index)

    def place(storage: Any, location: str) -> Any:
        return storage if location == "cpu" else storage.to(device=device)

    return torch.load(io.BytesIO(job), map_location=place, weights_only=False)


def _convert(job: Job, chunk: bytes) -> Converted:
    return job(pickle.loads(chunk))


def _rounding_switches() -> list[Any]:
    """Return the settings that say whether a GPU may round float32 to TF32."""
    return [torch.backends, torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn]  # type: ignore[attr-defined]


def _attempt(work: Callable[[], Any]) -> Reply:
    value = failure = None
    with warnings.catch_warnings(record=True) as caught:
        try:
            value = work()
        except Exception as error:  # the caller raises it
            failure = error
            if not isinstance(error, CorpusError):
                error.add_note(f"In a build worker:\n{traceback.format_exc()}")
    return Reply(value, failure, [(str(each.message), each.category) for each in caught])


def _packed(reply: Reply) -> bytes:
    if reply.error is not None:
        try:
            pickle.loads(cloudpickle.dumps(reply.error))
        except Exception:  # one with a constructor of its own may not come back
            reply = reply._replace(error=RuntimeError("".join(traceback.format_exception(reply.error))))
    return cloudpickle.dumps(reply)


def _send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
