"""A fingerprint of a stream's local files, by which a resumed run notices a change beyond the first rows."""

import glob
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from polycorpus.digest import digest
from polycorpus.recipes.running.saved_run import is_saved_run


def files_fingerprint(paths: Sequence[str], others: Collection[str | Path | None]) -> str:
    """Return a hash of the names and sizes of the files at `paths`, which stays the same when they are moved.

    Args:
        paths: Files, folders or globs. A URL adds nothing.
        others: Folders that may lie among them and hold no corpus, such as the cache.
    """
    skipped = {Path(each).resolve() for each in others if each}
    matches: list[str] = []
    for path in paths:
        matches += [path] if os.path.exists(path) else glob.glob(path, recursive=True)
    return digest(sorted(size for match in matches for size in _sizes(Path(match), "", skipped)))


def _sizes(path: Path, name: str, visited: set[Path]) -> Iterator[tuple[str, int]]:
    if path.is_file():
        yield name, path.stat().st_size
    elif path.is_dir() and path.resolve() not in visited and not is_saved_run(path):
        visited.add(path.resolve())
        for child in sorted(path.glob("[!.]*")):
            yield from _sizes(child, f"{name}/{child.name}", visited)
