"""Launching two ranks under torchrun with gloo, on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import torch


def launch_two_ranks(module, folder, timeout=None):
    """Run the module's scenarios, and return `results`: `results(name)` is that scenario's result on each rank."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = ["--master-addr", "127.0.0.1", "--master-port", str(port), "--local-addr", "127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    settings = {
        "GLOO_SOCKET_IFNAME": loopback,
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "HF_HUB_OFFLINE": "1",
    }
    log = folder / "launch.log"
    with log.open("w") as output:
        command += ["-m", module, str(folder)]
        launch = subprocess.Popen(command, cwd=folder, env={**os.environ, **settings}, stdout=output, stderr=output)
        try:
            launch.wait(timeout)
        except subprocess.TimeoutExpired:
            launch.terminate()  # and not `kill`, so that torchrun ends its ranks
            launch.wait()
    ranks = [json.loads(path.read_text()) for path in sorted(folder.glob("rank?.json"))]

    def results(name):
        assert [name in rank for rank in ranks] == [True, True], results.log
        return [rank[name] for rank in ranks]

    results.returncode = launch.returncode
    results.log = log.read_text()[-6000:]
    return results


def record_results(folder, scenarios, after_each):
    """On a rank: write down each (name, result) for `launch_two_ranks`, and then leave the process group."""
    results = {}
    for name, result in scenarios:
        after_each()
        results[name] = result
        (folder / f"rank{os.environ['RANK']}.json").write_text(json.dumps(results))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
