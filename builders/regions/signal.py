"""Targets from bigWig files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from polycorpus.builders.corpus.file import File
from polycorpus.builders.variants.reference import Reference, Window
from polycorpus.errors import BadRecord, CorpusError, OptionError
from polycorpus.rows.dna import chromosome_key


class Track:
    """One bigWig file, whose chromosomes are checked against the genome's."""

    def __init__(self, file: File, genome: Reference) -> None:
        if file.local_path is None:
            raise OptionError(f"signal: {file.name} must be a file on disk. Download or unpack it.")
        self.file = file
        self._opened: tuple[int, Any] | None = None  # by which process: a forked one must not share the position
        with self._reader() as reader:
            if not reader.is_bigwig:
                raise OptionError(f"signal: {file.name} is a bigBed file, not a bigWig.")
            lengths: dict[str, int] = reader.chroms()
        by_key = {chromosome_key(name): name for name in lengths}
        theirs = {name: name if name in lengths else by_key.get(chromosome_key(name)) for name in genome.places}
        self.names = {name: other for name, other in theirs.items() if other}
        self.lengths = {name: (lengths[other], genome.length(name)) for name, other in self.names.items()}
        if not self.names:
            some = ", ".join(list(lengths)[:5])
            raise OptionError(f"signal: {file.name} has none of the chromosomes of {genome.name}, but {some}.")

    def means(self, window: Window, bins: int) -> list[float]:
        """Return each bin's mean, along the window's strand. A base without a value counts as 0."""
        if window.chrom not in self.names:
            raise BadRecord("chromosome without signal", f"{self.file.name} has no {window.chrom}")
        lengths = self.lengths[window.chrom]
        if lengths[0] != lengths[1]:
            detail = f"{window.chrom} has {lengths[0]} bases in {self.file.name}, and {lengths[1]} in the genome"
            raise BadRecord("signal of another assembly", detail)
        with self._reader() as reader:
            values = reader.values(self.names[window.chrom], window.start, window.end, fillna=0)
        if not np.isfinite(values).all():
            raise BadRecord("signal that is not finite", f"in {self.file.name}")
        return values.reshape(bins, -1).mean(1)[:: -1 if window.strand == "-" else 1].tolist()

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        library = _pybigtools()
        try:
            if self._opened is None or self._opened[0] != os.getpid():
                # Given a path, it would judge the format by the suffix.
                self._opened = os.getpid(), library.open(open(str(self.file.local_path), "rb"))  # noqa: SIM115
            yield self._opened[1]
        except (library.BBIReadError, OSError, ValueError) as error:
            raise CorpusError(f"signal: {self.file.name} is not a bigWig file, or is damaged: {error}") from error

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opened": None}


def _pybigtools() -> ModuleType:
    try:
        import pybigtools
    except ImportError as error:
        raise CorpusError("signal= needs pybigtools: install polycorpus with the extra [bigwig].") from error
    return pybigtools
