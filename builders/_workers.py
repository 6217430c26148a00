"""Converting chunks in order, in this process or in `num_proc` workers."""

import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TYPE_CHECKING

from polycorpus._errors import CorpusError, OptionError
from polycorpus.builders._convert import Converted, convert_chunk
from polycorpus.builders._splits import Placed

if TYPE_CHECKING:
    from polycorpus.builders._base import CorpusBuilder

_CHUNKS_AHEAD = 3  # for each worker: enough to keep it busy, few enough to bound memory
_builder: "CorpusBuilder"


def convert_in_order(
    builder: "CorpusBuilder", chunks: Iterable[list[Placed]], num_proc: int | None
) -> Generator[Converted, None, None]:
    if num_proc is not None and num_proc < 0:
        raise OptionError(f"num_proc cannot be {num_proc}.")
    if not num_proc or num_proc == 1:
        yield from (convert_chunk(builder, chunk) for chunk in chunks)
        return
    if builder.processor is not None and builder.processor._on_accelerator():
        raise OptionError("Workers cannot share a processor on a GPU: leave out num_proc, or move it to the CPU.")
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(num_proc, context, initializer=_start, initargs=(builder,))
    pending: deque[Future[Converted]] = deque()
    try:
        for chunk in chunks:
            pending.append(pool.submit(_convert, chunk))
            if len(pending) >= _CHUNKS_AHEAD * num_proc:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool as error:
        raise CorpusError("A build worker died, most likely for lack of memory: lower num_proc.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start(builder: "CorpusBuilder") -> None:
    global _builder
    _builder = builder
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # a thread pool that the parent has used deadlocks after a fork
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    # An orphan would hold the cache's lock for ever.
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _convert(chunk: list[Placed]) -> Converted:
    return convert_chunk(_builder, chunk)
