"""`./builders/regions`: labelled windows around the peaks and features of a genome."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from datasets import ClassLabel, List, Value
from datasets.features.features import FeatureType

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import Layout
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.dna.classes import BACKGROUND
from polycorpus.builders.dna.conventions import REGION_COLUMNS
from polycorpus.builders.dna.deduplicator import sequence_deduplicator
from polycorpus.builders.dna.labels import Labels, label_key
from polycorpus.builders.dna.layouts.base import ReadRows, RecordIds, first_row, has_transform, until_broken
from polycorpus.builders.dna.layouts.bed import BED_SUFFIXES
from polycorpus.builders.dna.layouts.gff import GFF_SUFFIXES
from polycorpus.builders.dna.spans import Span, span_of
from polycorpus.builders.dna.survey import has_split_column
from polycorpus.builders.dna.windows import too_many_n
from polycorpus.builders.engine.near.sketches import Deduplicator, PlainRows, Sketch, as_dicts, number_of
from polycorpus.builders.engine.scan import Scan
from polycorpus.builders.engine.selection import Selection
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, TableRow, map_rows
from polycorpus.builders.regions.features import label_names, strand_of, window_span
from polycorpus.builders.regions.index import Genomes, RegionIndex
from polycorpus.builders.regions.layouts.annotation import (
    TEXT_SUFFIXES,
    AnnotationFile,
    AnnotationSavedAsTable,
    Blacklists,
    RepeatedPeaks,
)
from polycorpus.builders.regions.layouts.table import RegionTable, read_region_table
from polycorpus.builders.regions.negatives import TOLERANCE
from polycorpus.builders.regions.options import RegionOptions
from polycorpus.builders.regions.signal import Track
from polycorpus.builders.regions.summits import SUMMIT_COLUMNS, Counting, summit_counting, summit_of
from polycorpus.builders.variants.reference import Window
from polycorpus.errors import BadRecord, CorpusError, OptionError
from polycorpus.protocol import Row
from polycorpus.reports import Skip
from polycorpus.rows.classes import target_feature
from polycorpus.rows.dna import checked_letters, plain_number, reverse_complement

_PAST_THE_END = "region past the chromosome's end"
_LABEL_NAMES = {"class", "target", "y"}
_POSSIBLE_LABELS = {*_LABEL_NAMES, "name", "score", "bound", "is_peak", "active"}
_YES_AND_NO = [
    set(pair.split()) for pair in ("0 1", "0.0 1.0", "-1 1", "false true", "no yes", "neg pos", "negative positive")
]


class Region(NamedTuple):
    path: str  # of its file
    span: Span
    window: Window
    label: TableRow | None  # the label cells


@dataclass
class FileSummary:
    """What the survey has seen of one file of regions."""

    columns: str = ""  # of its first row, for a message
    has_labels: bool = False
    types: set[str] = field(default_factory=set)  # of a GFF file's features
    values: dict[str, set[str]] = field(default_factory=dict)  # the first three of each column that may hold labels

    def observe_kept(self, row: TableRow) -> None:
        """Note a row that `where` keeps."""
        if "phase" in row.cells:
            self.types.add(row.text("type"))
        for column in _POSSIBLE_LABELS.intersection(row.cells):
            values = self.values.setdefault(column, set())
            if len(values) < 3:
                values.add(str(row.get(column)).lower())

    def possible_labels(self) -> Iterator[tuple[str, list[str]]]:
        """Yield each column whose values look like labels, with some of them."""
        for column, values in sorted(self.values.items()):
            is_signal = column == "name" and any("." in each for each in values) and all(map(_is_number, values))
            if values in _YES_AND_NO or (len(values) > 1 and (column in _LABEL_NAMES or is_signal)):
                yield column, sorted(values)


class Regions(CorpusBuilder):
    KIND = "regions"
    READS = "BED, narrowPeak, GFF and GTF files, and tables with the columns chrom, start and end"
    SUFFIXES = (*BED_SUFFIXES, *GFF_SUFFIXES, *TABLE_SUFFIXES, *TEXT_SUFFIXES)
    COLUMNS = {**REGION_COLUMNS, "strand": ("strand",), **SUMMIT_COLUMNS, "label": ("label",)}
    PLAIN_COLUMNS = ("chrom", "start", "end", "strand", "seq")
    OPTIONS = RegionOptions
    options: RegionOptions
    CHUNK_RECORDS = 256
    SCANS_FOR_QUESTIONS = False

    @classmethod
    def reads_row(cls, row: Mapping[str, Any]) -> bool:
        return "seq" not in row

    def configure(self) -> None:
        options = self.options
        self.genomes = Genomes(options, self.files)
        bigwigs = [options.signal] if isinstance(options.signal, str) else options.signal or []
        self.bigwigs = [self.files.named_by_option("signal", location) for location in bigwigs]
        self.negative_label = options.negative_label
        if self.negative_label is None:
            self.negative_label = (options.label_values or {}).get(BACKGROUND)
        has_background = bool(options.negatives) and options.negative_label is None
        self.labels = Labels(options.label_column, options.label_values, options.label_type, background=has_background)
        self.region_sources: list[Source] = []
        self.region_files: dict[str, File] = {}  # by path, as are the next three
        self.indexes: dict[str, RegionIndex] = {}
        self.summaries: dict[str, FileSummary] = defaultdict(FileSummary)
        self.label_numbers: dict[str, int] = {}  # the place of the file's label among `file_labels`
        self.file_labels: list[str] = []  # where each file stands for a label

    def named_splits(self) -> tuple[str, ...]:
        return self.options.held_out_splits()

    @property
    def has_label_column(self) -> bool:
        return self.labels.is_asked_for or self.labels.is_present

    # From files to records.

    def layouts(self) -> Sequence[Layout]:
        annotations = AnnotationFile(self._source, are_named=self.splits_named_by in ("list", "user"))
        left_out: list[Layout] = (
            [RepeatedPeaks()] if self.splits_named_by in ("list", "user") else [RepeatedPeaks(), Blacklists()]
        )
        return [*left_out, RegionTable(self._source), annotations, AnnotationSavedAsTable(self._source)]

    def _source(self, file: File, read_rows: ReadRows) -> Source:
        self.region_files[file.path] = file
        self.indexes[file.path] = self.genomes.index_for(file)
        roles = {**self.COLUMNS, "label": ()}
        if not self.bigwigs:
            roles |= self.labels.roles
        named = (*self.genomes.files.values(), *self.bigwigs)
        read = partial(self._read, file, read_rows)
        source = Source(
            file.name, read, roles, named, joins_tables=has_transform(file) or _tells_splits(file, read_rows)
        )
        self.region_sources.append(source)
        return source

    def _read(self, file: File, read_rows: ReadRows) -> Iterator[Record | Skip]:
        counting, rows = summit_counting(until_broken(file, read_rows))
        return map_rows(rows, partial(self._record, file, RecordIds(file), counting))

    def _record(self, file: File, ids: RecordIds, counting: Counting | None, row: TableRow) -> Record[Region]:
        index, size = self.indexes[file.path], self.options.window_size
        span, strand = span_of(row), strand_of(row)
        chrom = index.genome.own_name(row.text(*REGION_COLUMNS["chrom"]))
        length = index.genome.length(chrom)
        if span[1] > length:
            raise BadRecord(_PAST_THE_END, f"{chrom} has {length} bases; are the regions from another assembly?")
        window = Window(chrom, *window_span(span, summit_of(row, span, counting), strand, size), strand)
        label = None if self.bigwigs else self.labels.cells(row)
        return Record(
            id=ids.of(row),
            source=row.place,
            group=index.group(window),
            content=Region(file.path, span, window, label),
            split=index.split(chrom),
            identity=f"{index.genome.bases.parent.name} {window} {label_key(label)}",
            weight=int(size * (1 + self.options.negatives) * (1 + len(self.bigwigs))),
        )

    # The survey.

    def survey(self, records: Scan) -> None:
        self.genomes.check()
        indexes = list(self.genomes.indexes.values())
        self.tracks = [Track(file, indexes[0].genome) for file in self.bigwigs]
        # The scan ends at `limit`, but labels, splits and negatives depend on the later regions too.
        regions = self._observe(self._all_records() if self.options.limit else records)
        self.labels.finish()
        self._ask_questions()
        if not self.has_label_column and not self.bigwigs:
            self._label_files()
        for index, own in self._by_index(regions).items():
            index.add((self.label_numbers.get(each.path, 0), each.span, each.window) for each in own)
        if self.options.negatives:
            self._check_negative_label(regions)
            if self.options.limit:
                regions = [record.content for record in records]
            for index, own in self._by_index(filter(self._can_be_cut, regions)).items():
                self._draw_negatives(index, own)

    def _all_records(self) -> Iterator[Record]:
        return (entry for source in self.region_sources for entry in source.read() if isinstance(entry, Record))

    def _observe(self, records: Iterable[Record[Region]]) -> list[Region]:
        """Learn the labels from all the records, and return the regions that `where` keeps."""
        selection = Selection(self.options, self.COLUMNS, own_where=False)
        kept = []
        for record in records:
            region, row = record.content, record.rows[0]
            summary = self.summaries[region.path]
            summary.columns = summary.columns or ", ".join(row.header.values())
            if region.label is not None and not summary.has_labels:
                summary.has_labels = True
                self.labels.observe_table(self.region_files[region.path], row)
            self.labels.observe(region.label)
            if not self.options.where or isinstance(selection.apply(record), Record):
                summary.observe_kept(row)
                kept.append(region)
        return kept

    def _ask_questions(self) -> None:
        for question in self.labels.questions():
            self.ask(*question)
        has_chosen_types = self.options.where or self.options.transform or "type" in self.labels.named
        for path, summary in self.summaries.items():
            name = self.region_files[path].name
            unread = () if self.has_label_column or self.bigwigs else summary.possible_labels()
            for column, values in unread:
                fix = f'pass label_column="{column}" if they are labels, or else keep_columns=["{column}"]'
                detail = f"it has {' and '.join(values)}; {fix}"
                self.ask(name, f"values of `{column}` that look like labels", detail, columns=(column,))
            if len(summary.types) > 1 and not has_chosen_types:
                types = sorted(summary.types)
                fix = f'it has {", ".join(types[:8])}; choose one or a list, as in where={{"type": "{types[0]}"}}'
                self.ask(name, "several types of feature", fix)

    def _check_negative_label(self, regions: list[Region]) -> None:
        """Ask for the negatives' label where 0 is already a class of the regions."""
        given, feature = self.negative_label, self._label_feature()
        if not self.has_label_column or isinstance(feature, List):
            if self.options.negative_label is not None:
                raise OptionError("negative_label applies only where a column gives each region one label.")
            return
        if isinstance(feature, ClassLabel) and given is not None and given not in range(feature.num_classes):
            raise OptionError(f"negative_label must be a class from 0 to {feature.num_classes - 1}, not {given:g}.")
        if given is not None or (isinstance(feature, ClassLabel) and feature.names[0].lower() == BACKGROUND):
            return
        labels = set()
        for region in regions:
            with suppress(BadRecord):
                labels.add(self.labels.read(region.label))
        numbers = [label for label in labels if isinstance(label, int | float)]
        if 0 in numbers and all(number % 1 == 0 for number in numbers):
            fix = f"pass negative_label={max(numbers) + 1:g} to give them a class of their own, or negative_label=0"
            self.ask("negatives", "0 is the label of some regions, and would be that of the negatives too", fix)

    def _label_files(self) -> None:
        """Give each file its label, where a split has several files on one genome."""
        groups: list[list[File]] = []
        for files in self.files_by_split.values():
            for index in self.genomes.indexes.values():
                groups.append([file for file in files if self.indexes.get(file.path) is index])
        names = label_names([group for group in groups if group])
        self.file_labels = list(dict.fromkeys(names.values()))
        numbers = {name: number for number, name in enumerate(self.file_labels)}
        self.label_numbers = {path: numbers[name] for path, name in names.items()}

    def _by_index(self, regions: Iterable[Region]) -> dict[RegionIndex, list[Region]]:
        by_index = defaultdict(list)
        for region in regions:
            by_index[self.indexes[region.path]].append(region)
        return by_index

    def _can_be_cut(self, region: Region) -> bool:
        with suppress(BadRecord):
            if self.has_label_column:
                self._column_label(region)
            return self._fits(region)
        return False

    def _draw_negatives(self, index: RegionIndex, regions: list[Region]) -> None:
        matches = index.draw((region.window for region in regions), self.options.negatives, self.options.seed)
        gap = fmean([match.gap for match in matches if match] or [0])
        if gap > TOLERANCE:
            fix = f"they differ by {gap:.3f} on average: the genome has too few such windows. Ask for fewer"
            self.doubt(index.genome.name, "negatives that do not match the regions' GC content", fix)

    # From records to rows.

    def columns(self) -> dict[str, FeatureType]:
        types = {"chrom": "string", "start": "int32", "end": "int32", "strand": "string", "seq": "string"}
        return {name: Value(dtype) for name, dtype in types.items()} | {"label": self._label_feature()}

    def _label_feature(self) -> ClassLabel | Value | List:
        if self.has_label_column:
            feature = self.labels.feature()
            if isinstance(feature, ClassLabel) and self.options.negative_label == feature.num_classes:
                return ClassLabel(names=[*feature.names, BACKGROUND])
            return feature
        if self.bigwigs:
            tracks = [file.name for file in self.bigwigs]
            return target_feature("float32", tracks, several=len(tracks) > 1, bins=self.options.signal_bins or 0)
        if self.file_labels and self.options.multi_label:
            return target_feature("int8", self.file_labels, several=True)
        nothing = "no region" if BACKGROUND in self.file_labels else BACKGROUND
        return ClassLabel(names=[nothing, *(self.file_labels or ["region"])])

    def metadata(self) -> dict[str, Any]:
        if self.file_labels and not self.options.multi_label:
            return {"labels": [BACKGROUND, *self.file_labels]}
        return {"labels": [file.name for file in self.bigwigs] or self.labels.named or self.file_labels}

    def convert(self, record: Record[Region]) -> Iterator[Row | Skip]:
        region = record.content
        index = self.indexes[region.path]
        if not self._fits(region):
            yield Skip(record.source, "window past the chromosome's end", "a smaller window_size may fit", fault=False)
            return
        row = self._row(index, region.window, self._label(region))
        skip = too_many_n(row["seq"], self.options.max_n_fraction, record.source)
        if skip:
            yield skip
            return
        yield row
        background = self._background(row["label"]) if self.options.negatives else None
        for number, match in enumerate(index.negatives.get(region.window, ()), 1):
            try:
                if match is None:
                    raise BadRecord("no room for a negative", "the regions cover too much of the genome; ask for fewer")
                yield {"id": f"{record.id}:negative{number}", **self._row(index, match.window, background)}
            except BadRecord as error:
                yield as_skip(error, record.source)

    def _background(self, label: Any) -> Any:
        """Return the label of the negatives of a region with this label."""
        if isinstance(label, list | str):
            return _zeros_like(label)
        if label is None and isinstance(self._label_feature(), List):  # there is no shape to follow
            return None
        number = self.negative_label or 0
        return int(number) if number % 1 == 0 else number

    def review(self, kept: int, reasons: Mapping[str, int]) -> None:
        if (wrong := reasons.get(_PAST_THE_END, 0)) > kept:
            raise CorpusError(f"{wrong} regions lie past their chromosome's end: is genome= another assembly?")

    def deduplicator(self) -> Deduplicator:
        """Return one for which windows that mostly overlap are the same content."""
        plain = super().deduplicator()
        genomes = {path: index.genome.bases.parent.name for path, index in self.indexes.items()}
        return plain._replace(sketch=partial(_located_sketches, plain, genomes), overlap_is_leak=True)

    @classmethod
    def _row_deduplicator(cls, near: bool) -> Deduplicator:
        return sequence_deduplicator(near)

    def _fits(self, region: Region) -> bool:
        chrom, start, end, _ = region.window
        return start >= 0 and end <= self.indexes[region.path].genome.length(chrom)

    def _label(self, region: Region) -> Any:
        if self.has_label_column:
            return self._column_label(region)
        if not self.file_labels:
            return 1
        index, own = self.indexes[region.path], self.label_numbers[region.path]
        flags = [int(number == own or index.overlaps(number, region.window)) for number in range(len(self.file_labels))]
        if self.options.multi_label:
            return flags
        if sum(flags) > 1 and self.options.unlabelled:
            return None
        if sum(flags) > 1:
            both = " and ".join(name for name, flag in zip(self.file_labels, flags, strict=True) if flag)
            raise BadRecord("window of several classes", f"it overlaps {both}; multi_label=True keeps it")
        return own + 1

    def _column_label(self, region: Region) -> Any:
        summary = self.summaries[region.path]
        if not (summary.has_labels or self.options.unlabelled):
            raise BadRecord("no label column", f"it has {summary.columns}; choose the labels with label_column")
        return self.labels.read(region.label)

    def _signal(self, window: Window) -> Any:
        means = [track.means(window, self.options.signal_bins or 1) for track in self.tracks]
        if self.options.signal_bins:
            return means
        by_track = [mean for (mean,) in means]
        return by_track if len(by_track) > 1 else by_track[0]

    def _row(self, index: RegionIndex, window: Window, label: Any) -> Row:
        letters = checked_letters(index.genome.letters(window).decode())
        if self.tracks:
            label = self._signal(window)
        sequence = reverse_complement(letters) if window.strand == "-" else letters
        return {**window._asdict(), "seq": sequence.decode(), "label": label}


def _located_sketches(
    plain: Deduplicator, genomes: Mapping[str, str], record: Record[Region], rows: PlainRows
) -> Iterator[Sketch]:
    """Yield the rows' sketches with their places. `genomes` tells apart the genomes of the files, by their paths."""
    for sketch, row in zip(plain.sketch(record, rows), as_dicts(rows), strict=True):
        locus = number_of(f"{genomes[record.content.path]} {row['chrom']}")
        yield sketch._replace(locus=locus, start=row["start"], end=row["end"])


def _tells_splits(file: File, read_rows: ReadRows) -> bool:
    """Return whether a file that is no table has a column of splits, which only its records can show."""
    if read_rows is read_region_table:
        return False
    row = first_row(until_broken(file, read_rows))
    return row is not None and has_split_column(row)


def _is_number(text: str) -> bool:
    return plain_number(text) is not None


def _zeros_like(label: Any) -> Any:
    if isinstance(label, list):
        return [_zeros_like(each) for each in label]
    return BACKGROUND if isinstance(label, str) else 0
