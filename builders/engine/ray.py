"""Converting a build's records on a Ray cluster.

The driver lists the corpus and writes the rows, in the order of a local build. A pool of Ray Data actors, each with
its own copy of the builder and the processor, opens the media and encodes it.
"""

import logging
import os
import pickle
import socket
import threading
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, MutableMapping
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa

from polycorpus.builders.corpus.file import is_url
from polycorpus.builders.engine.convert import Converted, Job
from polycorpus.builders.engine.plan import SplitAssignment
from polycorpus.builders.engine.shared_memory import pack
from polycorpus.builders.engine.workers import Conversions, Executor
from polycorpus.errors import CorpusError, OptionError

logger = logging.getLogger("polycorpus")

# Ray Data takes its input whole, so a large corpus goes in waves. Each starts the actors anew.
_WAVE_BYTES = 2**30
_WAVE_CHUNKS = 50_000
_ATTEMPTS = 4  # on one chunk: a record that kills every worker must not stall the build for ever
_CONNECT_SECONDS, _JOIN_SECONDS = 10, 30
_DATA_THREADS = ("StreamingExecutor", "iter_threaded", "Prefetcher")  # Ray Data's, in the driver
_ONLY_THIS_CLUSTER = {
    "RAY_DATA_USAGE_DISABLED": "1",  # or Ray Data gathers usage statistics, and asks localhost:9090 for metrics
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a call that comes after the shutdown starts a cluster
}
_FILES_CHECKED = 100
_SAME_EVERYWHERE = "Every node needs the same packages, the corpus and the cache at the same paths, and room to write."


@contextmanager
def on_cluster(address: str) -> Iterator[Executor]:
    """Yield a builder's `_executor` for the running cluster at `address`: HOST:PORT, or "auto"."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if address != "auto":  # which joins the cluster that this machine is in
        _check_address(address)
    with _overridden(os.environ, _ONLY_THIS_CLUSTER), warnings.catch_warnings(), _connected(address):
        yield _convert_on_cluster


@contextmanager
def _overridden(settings: MutableMapping[str, Any], values: Mapping[str, Any]) -> Iterator[None]:
    before = {name: settings[name] for name in values if name in settings}
    settings.update(values)
    try:
        yield
    finally:
        for name in values:
            settings.pop(name, None)
        settings.update(before)


def _check_address(address: str) -> None:
    """Refuse a bad address. Ray would start its own cluster for "local", and waits minutes for a dead one."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or parts.netloc != address:
        raise OptionError(
            f"--ray takes the HOST:PORT of a running cluster's head, as `ray start --address` does, not {address!r}. "
            "Run the command on one of the cluster's machines."
        )
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise CorpusError(f"No Ray cluster answers at {address} ({error}). Check the address of its head.") from error


@contextmanager
def _connected(address: str) -> Iterator[None]:
    try:
        import ray
        import ray.data
    except ImportError as error:
        raise CorpusError("--ray needs Ray Data: install polycorpus with the extra [ray].") from error
    try:
        # With this on, Ray swaps a loopback address for the one that it finds by connecting to a public DNS server.
        with _overridden(vars(ray._private.ray_constants), {"ENABLE_RAY_CLUSTER": False}):
            ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError) as error:
        raise CorpusError(
            f"Cannot join the Ray cluster at {address}: {error.__cause__ or error} Run the command on one of its "
            "machines, with its versions of Ray and Python."
        ) from error
    earlier = set(threading.enumerate())
    log = logging.getLogger("ray.data")
    level = log.level
    try:
        log.setLevel(logging.CRITICAL)  # or a lost worker prints pages of traceback
        yield
    finally:
        # A build that stops early only signals these to end. If one calls Ray after the shutdown, Ray ends the process.
        for thread in set(threading.enumerate()) - earlier:
            if thread.name.startswith(_DATA_THREADS):
                thread.join(_JOIN_SECONDS)
        log.setLevel(level)
        ray.shutdown()


def _convert_on_cluster(job: Job, chunks: Iterable[list[SplitAssignment]]) -> Conversions:
    import ray

    packed_job = ray.put(ray.cloudpickle.dumps(job))
    has_models = bool(job.models())
    for wave in _waves(chunks):
        failures = 0
        while wave:
            try:
                with closing(_run(packed_job, list(wave), has_models)) as results:
                    for result in results:
                        if isinstance(result, Exception):
                            raise result
                        wave.popleft()
                        failures = 0
                        yield result
            except ray.exceptions.RayError as error:
                # Ray's own restarts would wait for ever for the room of a node that is gone. A new pool fits the rest.
                failures += 1
                if failures == _ATTEMPTS:
                    first = pickle.loads(wave[0])[0].entry.source
                    raise CorpusError(f"Ray's workers failed {failures} times at or after {first}: {error}") from error
                logger.warning(
                    "Lost a Ray worker (%s). Going on with the records not yet written.", type(error).__name__
                )


def _waves(chunks: Iterable[list[SplitAssignment]]) -> Iterator[deque[bytes]]:
    wave: deque[bytes] = deque()
    size = 0
    for chunk in chunks:
        wave.append(pack(chunk))
        size += len(wave[-1])
        if size >= _WAVE_BYTES or len(wave) >= _WAVE_CHUNKS:
            yield wave
            wave, size = deque(), 0
    yield wave


def _run(packed_job: Any, chunks: list[bytes], has_models: bool) -> Generator[Converted | Exception, None, None]:
    """Yield each chunk's `Converted`, or the error that it raised, in order."""
    import ray

    resources = ray.cluster_resources()
    on_gpus = has_models and resources.get("GPU", 0) >= 1
    size = min(int(resources.get("GPU" if on_gpus else "CPU", 0)), len(chunks))
    if not size:
        raise CorpusError("The Ray cluster has no CPUs to work with: add a node.")
    dataset = ray.data.from_blocks([_block(chunk) for chunk in chunks])
    dataset.context.execution_options.preserve_order = True
    dataset.context.enable_progress_bars = False
    dataset.context.max_consecutive_actor_init_deaths = size  # some may be sent to a node not yet known to be dead
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # the one way to give max_restarts
    dataset = dataset.map_batches(
        _Actor,
        fn_constructor_args=([packed_job], on_gpus),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=size, initial_size=size),
        max_restarts=0,
        **{"num_gpus" if on_gpus else "num_cpus": 1},
    )
    with closing(iter(dataset.iter_batches(batch_size=None, batch_format="pyarrow"))) as blocks:
        for block in blocks:
            yield from (pickle.loads(cell.as_buffer()) for cell in block["pickled"])


def _block(pickled: bytes) -> pa.Table:
    return pa.table({"pickled": pa.array([pickled], pa.large_binary())})


class _Actor:
    """Converts pickled chunks on one node. It unpacks the job at its first call, where an error can be sent back."""

    def __init__(self, packed_job: list[Any], on_gpu: bool) -> None:
        self.packed_job, self.on_gpu = packed_job[0], on_gpu
        self.job: Job | None = None

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        for cell in block["pickled"]:
            try:
                self.job = self.job or self._unpack()
                result: Converted | CorpusError = self.job(pickle.loads(cell.as_buffer()))
            except CorpusError as error:
                result = error
            except (OSError, ImportError) as error:
                result = CorpusError(f"On the Ray node {socket.gethostname()}: {error}. {_SAME_EVERYWHERE}")
            yield _block(pickle.dumps(result))

    def _unpack(self) -> Job:
        import ray

        job: Job = pickle.loads(ray.get(self.packed_job))
        for file in islice(job.files.listed.values(), _FILES_CHECKED):
            if not is_url(file.stored) and file.stamp != "broken":
                os.stat(file.stored)  # or this node would report every file as missing
        if self.on_gpu:
            for model in job.models():
                if hasattr(model, "to"):
                    model.to("cuda")
        return job
