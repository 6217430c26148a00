"""`./builders/regions`: labelled windows around the peaks and features of a genome."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from statistics import fmean
from typing import Any, NamedTuple

from datasets import ClassLabel, List, Value

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.dna.classes import BACKGROUND
from polycorpus.builders.dna.labels import Labels
from polycorpus.builders.dna.layouts.bed import BED_SUFFIXES
from polycorpus.builders.dna.layouts.gff import GFF_SUFFIXES
from polycorpus.builders.dna.layouts.table import CHROMOSOME_COLUMNS
from polycorpus.builders.dna.likeness import sequence_likeness
from polycorpus.builders.dna.spans import Span, span_of
from polycorpus.builders.dna.windows import too_many_n
from polycorpus.builders.engine.near.sketches import Deduplicator
from polycorpus.builders.engine.selection import Selection
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, TableRow, map_rows
from polycorpus.builders.regions.atlas import Atlas, Genomes
from polycorpus.builders.regions.features import is_table, label_names, read_rows, strand_of, window_span
from polycorpus.builders.regions.negatives import TOLERANCE
from polycorpus.builders.regions.options import RegionOptions
from polycorpus.builders.regions.signal import Track
from polycorpus.builders.variants.reference import Window
from polycorpus.errors import BadRecord, CorpusError
from polycorpus.protocol import Row
from polycorpus.reports import Skip
from polycorpus.rows.classes import target_feature
from polycorpus.rows.dna import checked_letters, reverse_complement

_FIRST_ROWS = 100
_PAST_THE_END = "region past the chromosome's end"


class Feature(NamedTuple):
    path: str  # of its file
    span: Span
    window: Window
    label: Any  # from `label_column`


class Regions(CorpusBuilder):
    KIND = "regions"
    READS = "BED, narrowPeak, GFF and GTF files, and tables with the columns chrom, start and end"
    SUFFIXES = (*BED_SUFFIXES, *GFF_SUFFIXES, *TABLE_SUFFIXES)
    COLUMNS = {"chrom": CHROMOSOME_COLUMNS} | {name: (name,) for name in ("start", "end", "strand", "peak", "label")}
    PLAIN_COLUMNS = ("chrom", "start", "end", "strand", "seq")
    OPTIONS = RegionOptions
    options: RegionOptions
    CHUNK_RECORDS = 256
    SCANS_FOR_QUESTIONS = False

    @classmethod
    def reads_row(cls, row: Mapping[str, Any]) -> bool:
        return "seq" not in row

    def configure(self) -> None:
        self.genomes, signal = Genomes(self.options, self.files), self.options.signal
        bigwigs = [signal] if isinstance(signal, str) else signal or []
        self.bigwigs = [self.files.named_by_option("signal", at) for at in bigwigs]
        self.labels = Labels(
            self.options.label_column, self.options.label_values, background=bool(self.options.negatives)
        )
        self.has_column = bool(self.labels.named or self.labels.numbers)
        self.given: list[list[File]] = []  # by split
        self.atlases: dict[str, Atlas] = {}  # by the path of a file of regions
        self.numbers: dict[str, int] = {}  # the same, for its label among `names`
        self.names: list[str] = []

    def named_splits(self) -> tuple[str, ...]:
        return self.options.held_out_splits()

    def sources(self, files: list[File]) -> Iterable[Source]:
        # A table of anything else, such as ENCODE's metadata.tsv, is no label.
        files = [file for file in files if file.suffix not in TABLE_SUFFIXES or is_table(file)] or files
        self.given.append(files)
        self.atlases |= {file.path: self.genomes.atlas_for(file) for file in files}
        for file in () if self.bigwigs else files:
            for row in islice(read_rows(file), _FIRST_ROWS):
                if isinstance(row, TableRow) and self.labels.is_in(row):
                    self.labels.learn(row, file)
                    self.has_column = True
        read = {**self.COLUMNS, "label": (), **({} if self.bigwigs else self.labels.roles)}
        named = (*self.genomes.files.values(), *self.bigwigs)
        return [Source(file.name, partial(self.read, file), read, named) for file in files]

    def survey(self, records: Iterator[Record]) -> None:
        self.genomes.check()
        for question in self.labels.questions():
            self.ask(*question)
        atlases = list(self.genomes.atlases.values())
        self.tracks = [Track(file, atlases[0].genome) for file in self.bigwigs]
        groups = [[file for file in files if file in atlas.files] for files in self.given for atlas in atlases]
        names = {} if self.has_column or self.bigwigs else label_names([group for group in groups if group])
        self.names = list(dict.fromkeys(names.values()))
        self.numbers = {path: self.names.index(name) for path, name in names.items()}
        labels = []
        for atlas in atlases:
            features = [feature for file in atlas.files for feature in self._surveyed(file)]
            labels += [each.label for each in features]
            atlas.add((self.numbers.get(each.path, 0), each.span, each.window) for each in features)
        if self.labels.are_words:
            self.labels.number_words(labels)
        if self.options.negatives:
            features = [record.content for record in records if self._fits(record.content)]
            for atlas in atlases:
                windows = (each.window for each in features if self.atlases[each.path] is atlas)
                matches = atlas.draw(windows, self.options.negatives, self.options.seed)
                if (gap := fmean([match.gap for match in matches if match] or [0])) > TOLERANCE:
                    cure = f"they differ by {gap:.3f} on average: the genome has too few such windows. Ask for fewer"
                    self.doubt(atlas.genome.name, "negatives that do not match the regions' GC content", cure)

    def _surveyed(self, file: File) -> Iterator[Feature]:
        """All that `where` keeps, whatever the `limit`."""
        selection, types, names = Selection(self.options, self.COLUMNS, own_where=False), set[str](), set[str]()
        for record in self.read(file):
            if isinstance(record, Record) and isinstance(selection.apply(record), Record):
                row = record.rows[0]
                types.add(row.text("type") if "phase" in row.cells else "")
                names.add(str(row.get("name")) if len(names) < 3 else "")
                yield record.content
        if names == {"0", "1"} and not self.has_column and not self.bigwigs:
            fix = 'they are all 0 or 1; pass label_column="name" if they are labels, or else keep_columns=["name"]'
            self.ask(file.name, "names that look like labels", fix, columns=("name",))
        if len(types) > 1 and not self.options.where and "type" not in self.labels.named:
            found = ", ".join(sorted(types)[:8])
            cure = f'it has {found}; choose one or a list, as in where={{"type": "{min(types)}"}}'
            self.ask(file.name, "several types of feature", cure)

    def columns(self) -> dict[str, Any]:
        types = {"chrom": "string", "start": "int32", "end": "int32", "strand": "string", "seq": "string"}
        return {name: Value(each) for name, each in types.items()} | {"label": self._label_feature()}

    def _label_feature(self) -> ClassLabel | Value | List:
        if self.has_column:
            return self.labels.feature
        if tracks := [file.name for file in self.bigwigs]:
            return target_feature("float32", tracks, several=len(tracks) > 1, bins=self.options.signal_bins or 0)
        if self.names and self.options.multi_label:
            return target_feature("int8", self.names, several=True)
        nothing = "no region" if BACKGROUND in self.names else BACKGROUND
        return ClassLabel(names=[nothing, *(self.names or ["region"])])

    def metadata(self) -> dict[str, Any]:
        names = [file.name for file in self.bigwigs] or self.labels.named or self.names
        return {"labels": names if self.options.multi_label or not self.names else [BACKGROUND, *names]}

    def read(self, file: File) -> Iterator[Record | Skip]:
        return map_rows(read_rows(file), partial(self._record, file))

    def _record(self, file: File, row: TableRow) -> Record[Feature]:
        atlas, span, strand, size = self.atlases[file.path], span_of(row), strand_of(row), self.options.window_size
        chrom = atlas.genome.own_name(row.text(*CHROMOSOME_COLUMNS))
        if span[1] > (length := atlas.genome.length(chrom)):
            raise BadRecord(_PAST_THE_END, f"{chrom} has {length} bases; are the regions from another assembly?")
        if self.has_column and not self.labels.is_in(row):
            known = ", ".join(row.header.values())
            raise BadRecord("no label column", f"it has {known}; choose the labels with label_column")
        window = Window(chrom, *window_span(row, strand, size), strand)
        feature = Feature(file.path, span, window, self.labels.of(row) if self.has_column else None)
        identity = f"{atlas.genome.bases.parent.name} {window} {feature.label}"
        weight = int(size * (1 + self.options.negatives) * (1 + len(self.bigwigs)))
        return Record(row.place, row.place, atlas.group(window), feature, "", atlas.split(chrom), identity, weight)

    def convert(self, record: Record[Feature]) -> Iterator[Row | Skip]:
        feature, atlas = record.content, self.atlases[record.content.path]
        if not self._fits(feature):
            yield Skip(record.source, "window past the chromosome's end", "a smaller window_size may fit", fault=False)
            return
        row = self._row(atlas, feature.window, self._label(feature))
        if skip := too_many_n(row["seq"], self.options.max_n_fraction, record.source):
            yield skip
            return
        yield row
        nothing = [0] * len(row["label"]) if isinstance(row["label"], list) else 0
        for number, match in enumerate(atlas.negatives.get(feature.window, ()), 1):
            try:
                if match is None:
                    raise BadRecord("no room for a negative", "the regions cover too much of the genome; ask for fewer")
                yield {"id": f"{record.id}:negative{number}", **self._row(atlas, match.window, nothing)}
            except BadRecord as error:
                yield as_skip(error, record.source)

    def review(self, kept: int, reasons: Mapping[str, int]) -> None:
        if (wrong := reasons.get(_PAST_THE_END, 0)) > kept:
            raise CorpusError(f"{wrong} regions lie past their chromosome's end: is genome= another assembly?")

    def deduplicator(self) -> Deduplicator:
        return sequence_likeness(self.convert)

    def _fits(self, feature: Feature) -> bool:
        chrom, start, end, _ = feature.window
        return start >= 0 and end <= self.atlases[feature.path].genome.length(chrom)

    def _label(self, feature: Feature) -> Any:
        if not self.names:
            return feature.label if self.has_column else 1
        atlas, own = self.atlases[feature.path], self.numbers[feature.path]
        marks = [int(number == own or atlas.has(number, feature.window)) for number in range(len(self.names))]
        if not self.options.multi_label and sum(marks) > 1:
            both = " and ".join(name for name, mark in zip(self.names, marks, strict=True) if mark)
            raise BadRecord("window of several classes", f"it overlaps {both}; multi_label=True keeps it")
        return marks if self.options.multi_label else own + 1

    def _row(self, atlas: Atlas, window: Window, label: Any) -> Row:
        letters = checked_letters(atlas.genome.letters(window).decode())
        if self.tracks:
            means = [track.means(window, self.options.signal_bins or 1) for track in self.tracks]
            label = (
                means if self.options.signal_bins else [each[0] for each in means] if len(means) > 1 else means[0][0]
            )
        sequence = reverse_complement(letters) if window.strand == "-" else letters
        return {**window._asdict(), "seq": sequence.decode(), "label": label}
