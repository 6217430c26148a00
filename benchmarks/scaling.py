"""How each builder grows: `python benchmarks/scaling.py [speech ...]`. Linux only.

Each builder makes a synthetic corpus (scaling_corpora.py) with its processor, one thread and an empty cache: at its
usual size, at ten times that, and at ten times with `num_proc=2`, the median of three each. Models are tiny, with
random weights, which leaves more of the time to the builder. Every build runs in a new fork of a process that has
done its imports and built a few records, so no time is spent on either. Memory is that fork's peak resident size,
the libraries included; "before" is its size at the start.

Growth is in CPU time, which holds on a busy machine. The gain of `num_proc=2` is in wall-clock time, which needs two
idle cores. Beside it stands the most that the CPU times allow: one process's, over the greater of the parent's and
half of the total. The exit status is 1 if time grows over 12-fold, memory over 1.5-fold, or the gain is under 1.5.
"""

import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import datasets
from scaling_corpora import CORPORA
from timing import one_thread

import polycorpus

HEADER = (
    "| builder | usual size | CPU s | at 10 x | growth | MB before | peak MB | at 10 x | growth "
    "| wall s at 10 x | num_proc=2 | gain | most by CPU time |\n|---|---|" + "--:|" * 11
)
_processor: Any = None  # reaches each fork without being pickled


class Cost(NamedTuple):
    cpu: float
    workers_cpu: float
    wall: float
    before_mb: float
    peak_mb: float
    rows: int


def in_a_fork(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def build(kind: str, folder: Path, options: dict[str, Any]) -> Cost:
    cache = folder.with_name("cache")
    os.sync()  # or this build waits for the disk to catch up with the last one
    before, cpu, wall = resource.getrusage(resource.RUSAGE_SELF), time.process_time(), time.perf_counter()
    where = {"data_dir": str(folder), "cache_dir": str(cache)}
    data = datasets.load_dataset(f"./builders/{kind}", processor=_processor, **where, **options)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    own, workers = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
    shutil.rmtree(cache)
    sizes = before.ru_maxrss / 1024, own.ru_maxrss / 1024
    return Cost(cpu, workers.ru_utime + workers.ru_stime, wall, *sizes, polycorpus.report(data).kept)


def measure(kind: str) -> bool:
    """Print its line, and tell whether it meets the targets."""
    global _processor
    corpus = CORPORA[kind]
    _processor = corpus.processor()
    with tempfile.TemporaryDirectory() as scratch:

        def written(size: int) -> tuple[str, Path, dict[str, Any]]:
            (folder := Path(scratch, str(size))).mkdir()
            return kind, folder, in_a_fork(corpus.write, folder, size) or {}

        build(*written(1))
        usual, (_, folder, options) = written(corpus.size), written(10 * corpus.size)
        small = sorted(in_a_fork(build, *usual) for _ in range(3))[1]
        turns = [[in_a_fork(build, kind, folder, {**options, "num_proc": count}) for count in (1, 2)] for _ in range(3)]
        large, two = (sorted(costs, key=lambda cost: cost.wall)[1] for costs in zip(*turns, strict=True))
    assert two.rows == large.rows >= 9.9 * small.rows >= 9.9 * corpus.size
    slower, larger, gain = large.cpu / small.cpu, large.peak_mb / small.peak_mb, large.wall / two.wall
    most = large.cpu / max(two.cpu, (two.cpu + two.workers_cpu) / 2)
    print(
        f"| {kind} | {corpus.size:,} {corpus.unit} | {small.cpu:.2f} | {large.cpu:.2f} | {slower:.1f} "
        f"| {small.before_mb:.0f} | {small.peak_mb:.0f} | {large.peak_mb:.0f} | {larger:.2f} "
        f"| {large.wall:.2f} | {two.wall:.2f} | {gain:.2f} | {most:.2f} |",
        flush=True,
    )
    return slower <= 12 and larger <= 1.5 and gain >= 1.5


def main(kinds: list[str]) -> None:
    one_thread()
    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    print(HEADER, flush=True)
    if missed := [kind for kind in kinds or CORPORA if not in_a_fork(measure, kind)]:
        sys.exit(f"Short of a target: {', '.join(missed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
