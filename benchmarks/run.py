"""Run benchmarks beside their peers and print a table: `python benchmarks/run.py [speech ...]`.

Each bench_<name>.py has `compare(scratch)`, which yields `Comparison`s. Each runs in a process of its own.
"""

import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from timing import HEADER, one_thread


def main(names: list[str]) -> None:
    if names[:1] == ["--rows"]:
        one_thread()
        with tempfile.TemporaryDirectory() as scratch:
            for comparison in import_module(f"bench_{names[1]}").compare(Path(scratch)):
                print(comparison, flush=True)
        return
    print(HEADER, flush=True)
    for name in names or [
        path.stem.removeprefix("bench_") for path in sorted(Path(__file__).parent.glob("bench_*.py"))
    ]:
        subprocess.run([sys.executable, __file__, "--rows", name], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
