"""What a build has read.

Files that are not listed, such as media outside the corpus folder, only a build can discover. So it notes them, along
with the records that failed for a reason that may pass.
"""

import json
import os
import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Self

from polycorpus.builders.corpus.file import is_url
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.paths import is_within, parents
from polycorpus.builders.corpus.stamps import SeenFiles
from polycorpus.builders.engine.convert import Converted, Job, Outcome

Stamps = dict[str, str | None]  # by path; None where there was no file

_READS = "reads.json"
CHANGED = "changed"  # the stamp of a file that was seen in two states


@dataclass
class Reads:
    files: Stamps = field(default_factory=dict)
    failures: list[tuple[int, list[list[str]]]] = field(default_factory=list)  # a record's number, and its skips
    records: int = 0
    seen: SeenFiles = field(default_factory=dict)

    def add(self, converted: Converted) -> None:
        self.add_files(converted.probed)
        self.seen |= converted.seen
        for number, outcome in enumerate(converted.outcomes, self.records):
            failures = _passing(outcome) if outcome.skips else []
            if failures:
                self.failures.append((number, failures))
        self.records += len(converted.outcomes)

    def add_files(self, probed: Stamps) -> None:
        for path, stamp in probed.items():
            if self.files.setdefault(path, stamp) not in (stamp, None):
                self.files[path] = CHANGED

    def save(self, folder: Path) -> None:
        """Write the failures. `Contents` records the files."""
        (folder / _READS).write_text(json.dumps({"failures": self.failures}))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / _READS).read_bytes()))

    def still_fail(self, job: Job) -> bool:
        """Try the failed records alone, so that one dead URL does not cost a whole build at each load."""
        expected, trial = dict(self.failures), job.without_steps()
        records = enumerate(islice(job.plan.everything(), max(expected) + 1))
        found: list[list[list[str]]] = []
        probed: Stamps = {}
        for converted in map(trial, trial.chunks(placed for number, placed in records if number in expected)):
            found += map(_passing, converted.outcomes)
            probed |= converted.probed
        job.files.probed |= probed  # a build may follow, which would not look again at what the survey saw
        return found == list(expected.values())


def _passing(outcome: Outcome) -> list[list[str]]:
    return [[skip.source, skip.reason] for skip in outcome.skips if skip._passing]


def local_stamps(files: Corpus, probed: Mapping[str, str | None]) -> Stamps:
    """Return the stamps of the listed and the probed files on this machine. An archive stands for its members."""

    @cache
    def archive_of(folder: str) -> str:
        return next(filter(os.path.isfile, (folder, *parents(folder))), folder)

    stamps: Stamps = {}
    for path, file in files.listed.items():
        if not is_url(path):
            stamp, is_member, _ = file.stamp.partition("/")
            stamps[archive_of(posixpath.dirname(path)) if is_member else path] = None if stamp == "broken" else stamp
    return {path: stamp for path, stamp in probed.items() if not is_url(path)} | stamps


def outside(paths: Iterable[str], folders: Iterable[str]) -> list[str]:
    """Return where those of `paths` really lie that are in none of `folders`, once links are followed."""
    real_folder, homes = cache(os.path.realpath), {Path(os.path.realpath(folder)).as_posix() for folder in folders}

    @cache
    def is_home(folder: str) -> bool:
        return any(is_within(Path(folder).as_posix(), home) for home in homes)

    found = set()
    for path in paths:
        folder, name = os.path.split(os.path.realpath(path) if os.path.islink(path) else path)
        folder = real_folder(folder)
        real = os.path.join(folder, name)
        if not is_home(folder) and real not in homes:  # the corpus may be one archive
            found.add(real)
    return sorted(found)
