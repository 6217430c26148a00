"""Builds on the two-node cluster, for tests/builders/engine/test_ray.py: `python -m support.ray_builds FOLDER`."""

import contextlib
import io
import json
import os
import sys
import threading
import time
import traceback
from pathlib import Path
from unittest import mock

import datasets
import ray

from polycorpus import CorpusError
from polycorpus.builders.engine.ray import on_cluster
from polycorpus.scripts.commands.build import main
from support.cluster import two_nodes


def wait_for(path, seconds=600):
    deadline = time.monotonic() + seconds
    while not path.exists():
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.05)


def lose_a_node(folder, cluster, second):
    """The second node is killed in the middle of its second chunk. Until then the head's actor stands still."""
    from support.speech import ToyCodec, toy_processor

    doomed = second.node_id

    class Codec(ToyCodec):
        def encode(self, samples):
            on_second = ray.get_runtime_context().get_node_id() == doomed
            with (folder / "encoded").open("a") as log:
                log.write(f"{'second' if on_second else 'head'} {os.getpid()}\n")
            if on_second and self.calls == 5:
                (folder / "midway").touch()
                time.sleep(600)
            elif not on_second:
                wait_for(folder / "midway")
            return super().encode(samples)

    def kill():
        wait_for(folder / "midway")
        cluster.remove_node(second, allow_graceful=False)

    processor = toy_processor()
    processor.audio_tokenizer = Codec()
    threading.Thread(target=kill, daemon=True).start()
    with on_cluster(cluster.address) as executor:
        options = {"data_dir": str(folder / "speech"), "cache_dir": str(folder / "cache"), "validation_fraction": 0.3}
        options["_executor"] = executor
        datasets.load_dataset("./builders/speech", processor=processor, **options).save_to_disk(folder / "out")


def run_commands(folder, cluster, second):
    """Each of commands.json with --ray. The driver has Ray's default way to find its address, which is made to fail."""
    results = {}
    probe = mock.patch("ray._private.services.node_ip_address_from_perspective", side_effect=AssertionError)
    shutdown, left = ray.shutdown, []

    def noting_threads():
        frames = [frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top)]
        left.extend(frame.f_code.co_qualname for frame in frames if "/ray/data/" in frame.f_code.co_filename)
        shutdown()

    noting = mock.patch("ray.shutdown", noting_threads)
    with probe, noting, mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", True):
        for name, command in json.loads((folder / "commands.json").read_text()).items():
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                try:
                    main([*command, "--ray", cluster.address])
                except CorpusError as error:
                    print(error)
            results[name] = printed.getvalue()
    (folder / "results.json").write_text(json.dumps(results | {"still running": left}))


if __name__ == "__main__":
    with two_nodes() as nodes:
        for scene in (run_commands, lose_a_node):
            scene(Path(sys.argv[1]), *nodes)
