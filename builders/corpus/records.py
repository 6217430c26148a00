"""What a builder hands to the engine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from polycorpus.builders.corpus.file import File
from polycorpus.errors import BadRecord, InvalidRecord, TransientError
from polycorpus.reports import Invalid, Skip

if TYPE_CHECKING:
    from polycorpus.builders.formats.tables.table import TableRow

Content = TypeVar("Content")
CHUNK_BYTES = 2**24  # a chunk of records ends at this weight


@dataclass(slots=True)
class Record(Generic[Content]):
    """One unit of input. It is cheap to make and to pickle: the costly work happens in `convert`, in a worker."""

    id: str
    source: str  # relative: its media file, or its place in a manifest
    group: str  # records of one group land in one split
    content: Content
    place: str = ""  # the manifest line that names it, where `source` is a media file
    split: str | None = None  # one of the builder's `named_splits`, instead of the hash of `group`
    identity: str | None = None  # a record with the identity of one already kept is reported as its duplicate
    weight: int = 0  # about how many bytes it holds or will yield, where that is large
    continued: bool = False  # more of its source record follows, as blocks of a chromosome do: `limit` counts the last
    rows: Sequence["TableRow"] = ()  # the source rows that it was made from, for the user's options and the report
    files: Sequence[File] = ()  # those that it reads, beyond `source` and its manifest
    kept: dict[str, Any] | None = None  # set by the engine: its cells of `keep_columns=`


@dataclass(frozen=True)
class Source:
    """A manifest, a genome, a set of loose files: something that yields records in a fixed order.

    `read` must pickle (a `functools.partial` of a method does), and may be called more than once.
    It yields a `Skip` for one bad record; whatever it raises stops the load.
    """

    name: str  # the file's relative name; "" for loose files from anywhere in the corpus
    read: Callable[[], Iterable[Record | Skip]]
    columns: Mapping[str, Sequence[str]] | None = None  # those that it reads, if not the builder's `COLUMNS`
    files: Sequence[File] = ()  # those that it reads, beyond `name` and its records' own
    joins_tables: bool = False  # its records have rows that are not those of the table `name`, and may tell a split
    may_have_split_column: bool = True  # False spares a pass over its records
    skim: Callable[[], Iterable[Record | Skip]] | None = None  # quicker than `read`, and tells the survey as much
    content_bytes: int | None = None  # about what its records hold; if given, the scan may keep them for the build
    is_kept_for_streams: bool = False  # whether it may keep them for a stream's first pass too


def as_skip(error: BadRecord, source: str, place: str = "") -> Skip:
    """Name the file at fault, and the record that led to it."""
    culprit, place = error.source or source, place or source
    detail = error.detail if place == culprit else f"{error.detail} (in {place})".lstrip()
    if isinstance(error, InvalidRecord):
        return Invalid(culprit, error.reason, detail)
    return Skip(culprit, error.reason, detail, _passing=isinstance(error, TransientError))
