"""`polycorpus cache`: what polycorpus keeps under the `datasets` cache folder, and pruning or clearing it."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from uuid import uuid4

import datasets
from filelock import FileLock, Timeout
from tqdm import tqdm

from polycorpus.builders.engine.cache import prune
from polycorpus.errors import CorpusError
from polycorpus.options import option
from polycorpus.registry import KINDS
from polycorpus.scripts.common import command_parser
from polycorpus.scripts.flags import Form
from polycorpus.store import FOLDER

_PARTS = {
    "builds": "the Arrow files of built datasets",
    FOLDER: "codec codes, latents, and the hashes of large files",
    "downloads": "files fetched from the web",
    "unpacked": "the contents of tar archives",
    "genomes": "copies of reference genomes",
    "exports": "Arrow copies of exported rows that a recipe trained on",
}


Part = Literal["builds", "results", "downloads", "unpacked", "genomes", "exports"]


@dataclass(kw_only=True)
class CacheOptions:
    cache_dir: str | None = option(None, "the folder that builds were given (default: the datasets cache)")
    clear: list[Part] | None = option(None, "delete these parts, or with none named all of them")
    prune: bool = option(False, "delete the builds that are superseded or damaged")


def main(argv: Sequence[str] | None = None) -> None:
    parser = command_parser("cache", "Show the cache's size, prune or clear it.", argv)
    parser.add_options(CacheOptions, "the cache", list_form=Form.SEVERAL)
    parser.parse()
    options = parser.options(CacheOptions)
    root = Path(os.path.abspath(os.path.expanduser(options.cache_dir or datasets.config.HF_DATASETS_CACHE)))
    before = _sizes(root)
    if options.clear is not None:
        _clear(root, list(options.clear or _PARTS))
    if options.prune:
        for folder in _folders(root, "builds"):
            prune(folder)
    deletes = options.prune or options.clear is not None
    sizes = _sizes(root) if deletes else before
    total = sum(sizes.values())
    freed = sum(before.values()) - total
    if parser.value("json"):
        print(json.dumps({"cache_dir": str(root), "bytes": sizes, "total_bytes": total, "freed_bytes": freed}))
        return
    print(f"{root}: freed {_shown(freed)}" if deletes else root)
    for part, size in {**sizes, "total": total}.items():
        print(f"  {part:<10}{_shown(size):>9}  {_PARTS.get(part, '')}".rstrip())


def _folders(root: Path, part: str) -> list[Path]:
    folders = [root / f"polycorpus_{kind}" for kind in KINDS] if part == "builds" else [root / "polycorpus" / part]
    return [folder for folder in folders if folder.is_dir()]


def _sizes(root: Path) -> dict[str, int]:
    return {part: sum(map(_folder_size, _folders(root, part))) for part in _PARTS}


def _folder_size(top: Path) -> int:
    size = 0
    for folder, _, names in os.walk(top):
        for name in names:
            with suppress(FileNotFoundError):  # a build may be running
                size += os.lstat(os.path.join(folder, name)).st_size
    return size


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
    """Delete a folder. Each entry first gets a name that no build looks for, so that none is used half deleted."""
    for entry in list(folder.iterdir()):
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry.rename(folder / f".{uuid4().hex}"))
        else:
            entry.unlink()
    if not folder.is_symlink():
        folder.rmdir()
