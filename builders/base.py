"""The base of every builder: the hooks that its author may define. The engine calls them, and does the rest."""

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from typing import Any, ClassVar

from datasets.features.features import FeatureType

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.inputs import Inputs
from polycorpus.builders.corpus.layouts import Layout, claim_sources
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.engine.encode import Output
from polycorpus.builders.engine.near.row_content import whole_row_deduplicator
from polycorpus.builders.engine.near.sketches import Deduplicator
from polycorpus.builders.engine.plan import SplitAssignment
from polycorpus.builders.engine.scan import Scan
from polycorpus.builders.engine.steps import Result, Step
from polycorpus.builders.engine.usage import UsageTracker
from polycorpus.builders.formats.tables.columns import Roles
from polycorpus.builders.options import Options
from polycorpus.errors import CorpusError, OptionError
from polycorpus.protocol import Row, RowProcessor, holds_numbers
from polycorpus.reports import Doubt, Question, Skip

Arranger = Callable[[Iterator[SplitAssignment]], Iterator[SplitAssignment]]


class CorpusBuilder(abc.ABC):
    """The base of every builder. A subclass sets `KIND` and `SUFFIXES`, and defines `columns` and `read` or `layouts`.

    Attributes:
        options: The user's options, as an instance of `OPTIONS`.
        processor: The user's processor, or None.
        files: The corpus, which finds files.
        files_by_split: The files of each split that was given.
        splits_named_by: Who gave those splits: "user", "card", "nobody", or "list" for a plain list of files.
        is_stream: Whether the rows are made as they are asked for, so that a survey should be brief.
        is_sample: Whether the survey is shown only the first records, however far it reads.
        is_batch: Whether a collator is asking, so that nothing is known beyond one row.
    """

    KIND: ClassVar[str]
    SUFFIXES: ClassVar[tuple[str, ...]]  # of every file it may read, in lower case, without ".gz"
    READS: ClassVar[str] = "files of its own suffixes"  # completes "This builder reads ..."
    COLUMNS: ClassVar[Roles] = {}  # the names for `columns=`, the media's first, each with the columns that hold it
    _IDLE_MEDIA_COLUMNS: ClassVar[tuple[str, ...]] = ()  # those whose media no row needs, so they raise no question
    PLAIN_COLUMNS: ClassVar[tuple[str, ...]] = ()  # those by which its own plain rows are known
    PROCESSORS_READ_TABLES: ClassVar[bool] = False  # with the layouts' own parser, so a collator need not run those
    OPTIONS: ClassVar[type[Options]] = Options
    FORMAT_VERSION: ClassVar[int] = 1  # of its rows
    CHUNK_RECORDS: ClassVar[int] = 16  # sent to a worker at a time
    CHUNK_GROWTH: ClassVar[int] = 1  # how many times larger a chunk may grow; above 1 only if records give a `weight`
    DUPLICATES_WITHIN_SOURCE: ClassVar[bool] = True  # False: one manifest may repeat a record on purpose
    SCANS_FOR_QUESTIONS: ClassVar[bool] = True  # before a processor runs; False where reading is the costly part

    options: Any  # a subclass annotates it with its `OPTIONS`

    def __init__(self, options: Options, processor: RowProcessor | None, inputs: Inputs) -> None:
        self.options, self.processor = options, processor
        self.files, self.files_by_split, self.splits_named_by = inputs
        self.is_stream = self.is_sample = self.is_batch = False
        self._usage = UsageTracker(self.files, self.COLUMNS, options, self._IDLE_MEDIA_COLUMNS)
        self._has_changed_processor = False

    # From files to records.

    def configure(self) -> None:  # noqa: B027
        """Check the options against the processor, and list the files that options name. Runs at every load."""

    def layouts(self) -> Sequence[Layout]:
        """Return the layouts that the builder reads, in the order in which they may claim files."""
        return ()

    def read(self, file: File) -> Iterable[Record | Skip]:
        """Yield the records of one file in a fixed order, for a builder without layouts. Keep costly work out of it."""
        raise OptionError(f"{type(self).__name__} must define read or layouts.")

    def sources(self, files: list[File]) -> Iterable[Source]:
        """Return the sources among one split's files. Not called on a cache hit."""
        layouts = self.layouts()
        if layouts:
            return claim_sources(self.files, files, layouts)
        return [Source(file.name, partial(self.read, file)) for file in files]

    def survey(self, records: Scan) -> None:  # noqa: B027
        """Learn what `columns` and `convert` need to know of the whole corpus. It is read as far as `records` is."""

    def _survey_changed_records(self) -> bool:
        """Return whether the sources may now yield other records than the survey saw. If not, those can be reused."""
        return True

    def named_splits(self) -> tuple[str, ...]:
        """Return the splits that records may name themselves."""
        return ()

    def arranger(self) -> Arranger | None:
        """Return what joins or leaves out records once their splits are known. It first sees them all, in order."""
        return None

    def deduplicator(self) -> Deduplicator:
        """Return how to tell copies among the rows of `convert`. Called only if some could lie in two splits."""
        return self._row_deduplicator(self.options.compares_near)

    @classmethod
    def _row_deduplicator(cls, near: bool) -> Deduplicator:
        """Return how to tell copies by the rows alone, plain or processed. With `near`, near-duplicates too."""
        return whole_row_deduplicator()

    # From records to rows.

    @abc.abstractmethod
    def columns(self) -> dict[str, FeatureType]:
        """Return the features of the plain rows, without `id`, `source` and `split`."""

    def prefetch(self, records: list[Record]) -> None:  # noqa: B027
        """Start on a chunk as a whole, before `convert` gets its records one by one."""

    def convert(self, record: Record) -> Iterable[Result]:
        """Return the record's plain rows, and skips for any part left out. Raising `BadRecord` skips all of it."""
        return [record.content]

    def steps(self) -> Sequence[Step]:
        """Return the steps that plain rows go through before the processor. Called once, after `configure`."""
        return ()

    def encode(self, rows: Sequence[Row]) -> Sequence[Output]:
        """Run the processor on a batch of plain rows."""
        assert self.processor
        return self.processor.encode_rows(rows)

    def finish(self, record: Record, row: Row) -> Iterable[Row | Skip]:
        """Return what to store for a row that has been through the processor. Cut or filter by `length` here."""
        return [row]

    def array_columns(self) -> list[str]:
        """Return the columns to serve as NumPy arrays, which are far quicker to fetch than lists."""
        if self.processor is None:
            return []
        return [name for name, feature in self.processor.features().items() if holds_numbers(feature)]

    def review(self, kept: int, reasons: Mapping[str, int]) -> None:  # noqa: B027
        """Raise where the counts of a finished build show that something is wrong with all of it."""

    def metadata(self) -> dict[str, Any]:
        """Return small JSON facts to keep with the dataset, as `report(dataset).metadata`."""
        return {}

    # Rows in memory, which reach the layouts as a Parquet file would.

    @classmethod
    def reads_row(cls, row: Mapping[str, Any]) -> bool:
        """Return whether the layouts can read a table that begins with this row. If not, its rows count as plain."""
        return ".parquet" in cls.SUFFIXES

    @classmethod
    def reads_rows_alone(cls, columns: Set[str], options: Any, processor: RowProcessor | None) -> bool:
        """Return whether each row of such a table can be read without the others, so that a stream needs one pass."""
        return False

    # For a builder to call.

    def doubt(self, source: str, reason: str, cure: str) -> None:
        """Have every load warn of something that cannot change a row."""
        self._usage.doubt(Doubt(source, reason, cure))

    def ask(self, source: str, reason: str, fix: str, columns: tuple[str, ...] = (), role: str = "") -> None:
        """Stop the load, with all other open questions, where two readings give different rows.

        Naming all of `columns` in `keep_columns` answers the question, and so does naming `role` in `columns=`.
        """
        self._usage.doubt(Question(source, reason, fix, columns=columns, role=role))

    def misfit(self, place: str, what: str, fix: str = "") -> CorpusError:
        """Return the error to raise for a record that does not fit what a partial survey found.

        Args:
            place: Where the record is.
            what: What it has that the first records had not, such as "the class 'enhancer'".
            fix: The option that declares it beforehand, such as "pass label_values=".
        """
        whole = "use a Dataset instead of a stream, so that all the records are read first"
        return CorpusError(
            f"{place} has {what}, which the first records did not have, and a stream takes its columns and classes "
            f"from those. To go on, {f'{fix}, or ' if fix else ''}{whole}."
        )

    def processor_changed(self) -> None:
        """Say that `configure` has completed the processor from the corpus, which changes the cache key."""
        self._has_changed_processor = True
