"""Each stated limit, at its real value: input past it is refused by name, in little time and memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.limits import CASES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")

TESTS = Path(__file__).parents[2]
SECONDS_EACH = 20  # of CPU time; the slowest takes a tenth of it
MEGABYTES_EACH = 350  # on top of the 150 that the imports take


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    command = [sys.executable, "-m", "support.limits", str(tmp_path_factory.mktemp("limits"))]
    # Each thread's stack and buffers count against the cap, and their number follows the machine's cores.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=TESTS, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    return {name: outcome for name, *outcome in map(json.loads, done.stdout.splitlines())}


@pytest.mark.slow
def test_input_past_each_limit_is_refused(outcomes):
    for name, (_, _, refusal, _, _) in CASES.items():
        message, seconds, megabytes = outcomes[name]
        assert refusal in message, name
        assert seconds < SECONDS_EACH, name
        assert megabytes < MEGABYTES_EACH, name


@pytest.mark.parametrize("name", CASES)
def test_the_manual_states_the_limit(name):
    *_, page, words = CASES[name]
    assert words in " ".join((TESTS.parent / f"docs/{page}.md").read_text(encoding="utf-8").split())
