"""Converting chunks in order, on every device that a processor's models can be copied to."""

import time
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain, cycle, islice
from queue import SimpleQueue
from typing import Any

import cloudpickle
import torch

from polycorpus.builders.engine.convert import Converted, Job
from polycorpus.builders.engine.devices.worker import Reply, Worker, packed_job
from polycorpus.builders.engine.plan import SplitAssignment
from polycorpus.errors import CorpusWarning

_ALONE_SECONDS = 30.0  # a shorter build would spend more on starting workers than it gains
_CHUNKS_AHEAD = 3  # for each worker


def visible_devices(models: Sequence[Any]) -> list[torch.device]:
    """Return the devices of the models' type, theirs first; or none if a copy would not compute as they do."""
    modules = [each for each in models if isinstance(each, torch.nn.Module)]
    used = {each.device for module in modules for each in chain(module.parameters(), module.buffers())}
    match list(used - {torch.device("cpu")}):  # several if a model is spread over GPUs; "meta" if it is offloaded
        case [own] if own.type != "meta" and not torch.is_autocast_enabled(own.type):
            every = (torch.device(own.type, index) for index in range(torch.accelerator.device_count()))
            return sorted(every, key=lambda device: device != own)
    return []


def on_devices(
    job: Job, chunks: Iterable[list[SplitAssignment]], num_proc: int | None
) -> Generator[Converted, None, None]:
    """Convert in `num_proc` workers, which take the devices in turn. By default, a long build gets one for each."""
    devices = visible_devices(job.models())
    chunks = iter(chunks)
    if num_proc and not devices:
        _warn("num_proc has no effect on models that are spread over devices, offloaded or under autocast")
    if len(devices) < (1 if num_proc else 2):
        yield from map(job, chunks)
        return
    deadline = time.monotonic() + (0 if num_proc else _ALONE_SECONDS)
    for chunk in chunks:
        if time.monotonic() < deadline:
            yield job(chunk)
        else:
            worker_devices = list(islice(cycle(devices), num_proc or len(devices)))
            yield from _in_workers(job, chain([chunk], chunks), worker_devices)


def _in_workers(job: Job, chunks: Iterator[list[SplitAssignment]], devices: list[torch.device]) -> Iterator[Converted]:
    idle: SimpleQueue[Worker] = SimpleQueue()

    def convert(chunk: bytes) -> Reply:
        worker = idle.get()
        try:
            return worker.convert(chunk)
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        workers: list[Worker] = []
        threads = ThreadPoolExecutor(len(devices))
        stack.callback(_stop, workers, threads)
        workers.extend(map(Worker, devices))
        ready = _loaded(job, workers, threads)
        if not ready:
            yield from map(job, chunks)
            return
        for worker in ready:
            idle.put(worker)
        pending: deque[Future[Reply]] = deque()
        for chunk in chunks:
            pending.append(threads.submit(convert, cloudpickle.dumps(chunk)))
            if len(pending) >= _CHUNKS_AHEAD * len(ready):
                yield pending.popleft().result().result()
        while pending:
            yield pending.popleft().result().result()


def _loaded(job: Job, workers: list[Worker], threads: ThreadPoolExecutor) -> list[Worker]:
    """Return the workers that have taken the job. A full device costs only its share of the speed."""
    try:
        packed = packed_job(job)
    except Exception as error:  # a user's processor may hold anything
        _warn(f"The builder and its processor cannot be copied to workers ({error!r})")
        return []
    threads_each = max(1, torch.get_num_threads() // len(workers))
    ready = []
    replies = threads.map(lambda worker: worker.load(packed, threads_each), workers)
    for worker, reply in zip(workers, replies, strict=True):
        if reply.error is None:
            ready.append(worker)
        else:
            worker.kill()
            _warn(f"A build worker could not start on {worker.device} ({reply.error!r})", "goes on without it")
    return ready


def _stop(workers: list[Worker], threads: ThreadPoolExecutor) -> None:
    for worker in workers:
        worker.kill()  # which frees the thread that waits for it
    threads.shutdown(cancel_futures=True)
    for worker in workers:
        worker.close()


def _warn(problem: str, result: str = "stays in this process") -> None:
    warnings.warn(f"{problem}, so the build {result}.", CorpusWarning, stacklevel=1)
