"""A two-node Ray cluster on loopback that contacts nothing else.

As of Ray 2.61, a head would ask cloud metadata addresses unless ~/ray_bootstrap_config.yaml exists, and would post
a last report even with usage statistics off. Every process would find its address by connecting to a public DNS
server. TPU metadata is asked for only where a node counts TPUs. `environment` and `two_nodes` prevent each of these,
and `ISOLATED` runs a command where there is no network but loopback.
"""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

# Its own process ids too: whatever the cluster leaves running ends with the command.
_NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
ISOLATED = [*_NAMESPACES, "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"]


def can_isolate():
    return sys.platform == "linux" and not subprocess.run(["env", *ISOLATED, "true"], capture_output=True).returncode


def environment(home):
    (home / "ray_bootstrap_config.yaml").write_text("cluster_name: test\nmax_workers: 1\nprovider:\n  type: local\n")
    inherited = {name: value for name, value in os.environ.items() if not name.upper().endswith("_PROXY")}
    return {name: value for name, value in inherited.items() if not name.startswith("RAY_")} | {
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # not a URL, so no socket is opened
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: the node's address is 127.0.0.1
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_ENABLE_AUTO_CONNECT": "0",
        "HF_HUB_OFFLINE": "1",
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }


@contextmanager
def two_nodes():
    """The cluster and its second node, with one CPU each. It ends the processes that it started, and no others."""
    assert os.environ["RAY_USAGE_STATS_REPORT_URL"] == "nowhere", "run this in `environment`"
    assert (Path.home() / "ray_bootstrap_config.yaml").exists()
    from ray.cluster_utils import Cluster

    node = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "num_gpus": 0, "resources": {"TPU": 0}}
    settings = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000, "worker_niceness": 0}
    cluster = Cluster()
    try:
        cluster.add_node(**node, include_dashboard=False, no_monitor=True, _system_config=settings)
        yield cluster, cluster.add_node(**node)
    finally:
        cluster.shutdown()
