"""`polycorpus cache`: what polycorpus keeps under the `datasets` cache folder, and pruning or clearing it."""

import argparse
import json
import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from uuid import uuid4

import datasets
from filelock import FileLock, Timeout
from tqdm import tqdm

from polycorpus.builders.engine.cache import prune
from polycorpus.errors import CorpusError
from polycorpus.registry import KINDS
from polycorpus.scripts.flags import add_flag
from polycorpus.store import FOLDER

_PARTS = {
    "builds": "the Arrow files of built datasets",
    FOLDER: "codec codes, latents, and the hashes of large files",
    "downloads": "files fetched from the web",
    "unpacked": "the contents of tar archives",
    "genomes": "copies of reference genomes",
    "exports": "Arrow copies of exported rows that a recipe trained on",
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="polycorpus cache", description="Show the cache's size, prune or clear it.")
    add_flag(parser, "cache_dir", help="the folder that builds were given (default: the datasets cache)")
    described = f"delete these parts, or all of them: {', '.join(_PARTS)}"
    add_flag(parser, "clear", nargs="*", choices=list(_PARTS), metavar="PART", help=described)
    add_flag(parser, "prune", action="store_true", help="delete the builds that are superseded or damaged")
    add_flag(parser, "json", action="store_true", help="print the result as one JSON object")
    flags = parser.parse_args(argv)
    root = Path(os.path.abspath(os.path.expanduser(flags.cache_dir or datasets.config.HF_DATASETS_CACHE)))
    sizes = before = _sizes(root)
    if flags.clear is not None:
        _clear(root, flags.clear or list(_PARTS))
    for folder in _folders(root, "builds") if flags.prune else []:
        prune(folder)
    if deletes := flags.prune or flags.clear is not None:
        sizes = _sizes(root)
    total = sum(sizes.values())
    freed = sum(before.values()) - total
    if flags.json:
        print(json.dumps({"cache_dir": str(root), "bytes": sizes, "total_bytes": total, "freed_bytes": freed}))
        return
    print(f"{root}: freed {_shown(freed)}" if deletes else root)
    for part, size in {**sizes, "total": total}.items():
        print(f"  {part:<10}{_shown(size):>9}  {_PARTS.get(part, '')}".rstrip())


def _folders(root: Path, part: str) -> list[Path]:
    folders = [root / f"polycorpus_{kind}" for kind in KINDS] if part == "builds" else [root / "polycorpus" / part]
    return [folder for folder in folders if folder.is_dir()]


def _sizes(root: Path) -> dict[str, int]:
    sizes = dict.fromkeys(_PARTS, 0)
    for part in _PARTS:
        for folder, _, names in (step for top in _folders(root, part) for step in os.walk(top)):
            for name in names:
                with suppress(FileNotFoundError):  # a build may be running
                    sizes[part] += os.lstat(os.path.join(folder, name)).st_size
    return sizes


def _shown(size: int) -> str:
    return f"{size} B" if size < 1000 else tqdm.format_sizeof(size, "B")


def _clear(root: Path, parts: list[str]) -> None:
    try:
        with ExitStack() as held:
            for folder in _folders(root, "builds"):
                for unfinished in folder.glob("*/*/*.incomplete"):
                    held.enter_context(FileLock(f"{unfinished.with_suffix('')}_builder.lock", timeout=0))
            for folder in (folder for part in parts for folder in _folders(root, part)):
                _delete(folder)
    except Timeout as error:
        raise CorpusError(f"A build is running in {root}: clear the cache when it has ended.") from error
    except OSError as error:
        raise CorpusError(f"Cannot clear {root}: {error}") from error


def _delete(folder: Path) -> None:
    """Each entry first gets a name that no build looks for, so that one half deleted is never served."""
    for entry in list(folder.iterdir()):
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry.rename(folder / f".{uuid4().hex}"))
        else:
            entry.unlink()
    if not folder.is_symlink():
        folder.rmdir()
