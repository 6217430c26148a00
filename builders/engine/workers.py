"""Converting chunks in order: in this process, in `num_proc` forked workers, or on GPUs."""

import gc
import multiprocessing
import os
import pickle
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import partial

from polycorpus.builders.engine.convert import Converted, Job
from polycorpus.builders.engine.plan import SplitAssignment
from polycorpus.builders.engine.shared_memory import Slot, pack
from polycorpus.errors import CorpusError, OptionError

Conversions = Generator[Converted, None, None]  # a table's memory may be overwritten once the next is asked for
Executor = Callable[[Job, Iterable[list[SplitAssignment]]], Conversions]
_CHUNKS_AHEAD = 3  # for each worker: enough to keep it busy, few enough to bound memory
_NO_FORKED_GPU = (
    "The processor uses a GPU, but none of its models() is on one, so its workers were forked and cannot. Leave out "
    "num_proc, so that this process uses the GPU, or move the processor's models to the CPU."
)
_job: Job  # these two are set in a worker only, when it starts
_slots: list[Slot]


def local_executor(num_proc: int | None) -> Executor:
    if num_proc is not None and num_proc < 0:
        raise OptionError(f"num_proc cannot be {num_proc}.")
    return partial(_locally, num_proc=num_proc or None)


def _locally(job: Job, chunks: Iterable[list[SplitAssignment]], num_proc: int | None) -> Conversions:
    if num_proc != 1 and job.on_accelerator():
        from polycorpus.builders.engine.devices.pool import on_devices  # which needs torch

        return on_devices(job, chunks, num_proc)
    return _in_workers(job, chunks, num_proc) if num_proc and num_proc > 1 else (job(chunk) for chunk in chunks)


def _in_workers(job: Job, chunks: Iterable[list[SplitAssignment]], num_proc: int) -> Conversions:
    forks, ahead = sys.platform == "linux", _CHUNKS_AHEAD * num_proc
    slots = [Slot() for _ in range(ahead)] if forks else []
    context = multiprocessing.get_context("fork" if forks else "spawn")
    pool = ProcessPoolExecutor(num_proc, context, initializer=_start, initargs=(job, slots))
    pending: deque[Future[tuple[Converted, int, bool]]] = deque()

    def oldest() -> Converted:
        converted, slot, filled = pending.popleft().result()
        return replace(converted, table=slots[slot].view()) if filled else converted

    try:
        for number, chunk in enumerate(chunks):
            slot = number % ahead
            pending.append(pool.submit(_convert, slots[slot].send(chunk) if slots else pack(chunk), slot))
            if len(pending) >= ahead:
                yield oldest()
        while pending:
            yield oldest()
    except BrokenProcessPool as error:
        raise CorpusError("A build worker died, most likely for lack of memory: lower num_proc.") from error
    except RuntimeError as error:
        # An offloaded model, or a codec that is no torch module, shows only now that it runs on a GPU.
        if "CUDA in forked subprocess" in str(error) or "CUDA error: initialization error" in str(error):
            raise OptionError(_NO_FORKED_GPU) from error
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start(job: Job, slots: list[Slot]) -> None:
    global _job, _slots
    _job, _slots = job, slots
    gc.freeze()  # a full collection would walk all of torch, and so copy it into each worker
    torch = sys.modules.get("torch")
    if torch is not None:
        torch.set_num_threads(1)  # a thread pool that the parent has used deadlocks after a fork
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    # An orphan would hold the cache's lock for ever.
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)


def _convert(packed_chunk: bytes | None, slot: int) -> tuple[Converted, int, bool]:
    converted = _job(_slots[slot].receive(packed_chunk) if _slots else pickle.loads(packed_chunk or b""))
    filled = bool(_slots) and _slots[slot].put(converted.table)
    return replace(converted, table=None) if filled else converted, slot, filled
