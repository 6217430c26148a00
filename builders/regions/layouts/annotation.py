"""BED, peak, GFF and GTF files."""

import re
from collections.abc import Iterator

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout, Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.dna.layouts.base import MakeSource, Rows, first_row, with_user_columns
from polycorpus.builders.dna.layouts.bed import read_bed
from polycorpus.builders.dna.layouts.gff import is_gff
from polycorpus.builders.dna.spans import read_features
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES
from polycorpus.builders.regions.layouts.table import RegionTable, read_region_table
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip

TEXT_SUFFIXES = (".txt", ".xls")  # of HOMER's and MACS's tables, and of much else
_MACS_OUTPUTS = ("_peaks.narrowpeak", "_peaks.broadpeak", "_summits.bed", "_peaks.xls", "_peaks.bed")  # best first
_MACS_OUTPUT = re.compile(f"(.+)({'|'.join(map(re.escape, _MACS_OUTPUTS))})(\\.gz)?")
# Only a genome's name may come first: peaks.noblacklist.bed and ctcf_blacklist_filtered.bed hold peaks.
_BLACKLIST = re.compile(r"(?:[a-z]{2,6}\d{1,2}[._-])?(?:black|exclusion_?)list(?:[._-]v\d)?\.bed(?:\.gz)?")


class RepeatedPeaks:
    """Takes the files in which MACS has written a run's peaks again, which would each become a label."""

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        outputs = [(match, file) for file in files if (match := _MACS_OUTPUT.fullmatch(file.path.lower()))]
        best: dict[str, File] = {}  # by the run's name
        for match, file in sorted(outputs, key=lambda each: _MACS_OUTPUTS.index(each[0][2])):
            original = best.setdefault(match[1], file)
            if original is not file:
                files.take([file])
                files.report(Skip(file.name, "another copy of peaks", f"{original.name} is read in its place", False))
        return iter(())


class Blacklists:
    """Takes the lists of regions to avoid that lie among peaks, such as ENCODE's, which would each become a label."""

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        lists = [file for file in files if _BLACKLIST.fullmatch(file.name.rpartition("/")[2].lower())]
        if len(lists) < len(files):
            for file in files.take(lists):
                files.report(Skip(file.name, "a list of regions to avoid", "to read it, name it in data_files", False))
        return iter(())


class AnnotationFile(ManifestLayout):
    """A file of features. One of an unknown suffix, which the user has named, is told by its lines.

    Args:
        make_source: Makes the source of a file.
        are_named: Whether the user has named the files one by one, so that a .txt file is surely meant.
    """

    def __init__(self, make_source: MakeSource, *, are_named: bool) -> None:
        self._make_source = make_source
        self._left_to_others = TABLE_SUFFIXES if are_named else (*TABLE_SUFFIXES, *TEXT_SUFFIXES)

    def candidates(self, files: Unclaimed) -> list[File]:
        return [file for file in files if file.suffix not in self._left_to_others and not _is_text_note(file)]

    def source(self, corpus: Corpus, file: File) -> Source:
        return self._make_source(file, read_annotation)


class AnnotationSavedAsTable:
    """BED or GFF lines in a .tsv, .csv, .txt or .xls file. It is tried only where there are no other regions."""

    def __init__(self, make_source: MakeSource) -> None:
        self._make_source = make_source

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        if files.sources:
            return
        for file in files:
            try:
                may_be_lines = file.suffix in (".tsv", ".csv", *TEXT_SUFFIXES) and not _is_text_note(file)
                if may_be_lines and (is_gff(file) or first_row(read_bed(file))):
                    yield self._make_source(file, read_annotation)
                else:
                    first_row(read_region_table(file))  # raises, and says which columns it has
            except BadRecord as error:
                files.reject(file, error, RegionTable.NEEDS)


def _is_text_note(file: File) -> bool:
    return file.suffix in TEXT_SUFFIXES and is_note(file)


def read_annotation(file: File) -> Rows:
    return with_user_columns(read_features(file), file)
