"""What the user's options say about reading a corpus's tables, and how `columns=` renames their columns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from polycorpus.builders.formats.kept_content import KeptFiles
from polycorpus.builders.formats.tables.delimited import SEPARATORS, Header, column_name, parse_cells
from polycorpus.builders.formats.tables.path_pattern import PathPattern
from polycorpus.builders.formats.tables.transform import Transform, TransformFunction
from polycorpus.errors import OptionError

if TYPE_CHECKING:
    from polycorpus.builders.corpus.file import File

Roles = Mapping[str, Sequence[str]]  # for each of our names, the columns that may hold it; the first one there counts
# The split of a row whose cell is true, and of one whose cell is false.
SPLIT_FLAGS = {
    **dict.fromkeys(("is_train", "is_training", "is_training_image"), ("train", "test")),
    **dict.fromkeys(("is_val", "is_validation", "is_valid"), ("validation", "train")),
    "is_test": ("test", "train"),
}
# These often mean something else, as `is_valid` may mean "is sound". They count only where their cells show splits.
POSSIBLE_SPLIT_COLUMNS = ("is_valid", "phase", "usage", "mode", "stage", "dataset")
SPLIT_COLUMNS = (
    *("split", "set", "subset", "partition", "data_split", "dataset_split", "split_name", "split_type", "set_type"),
    *("train_test", "train_test_split", "fold", "metadata.split", "meta.split", "metadata_split"),
    *(flag for flag in SPLIT_FLAGS if flag not in POSSIBLE_SPLIT_COLUMNS),
)
METADATA_COLUMNS = ("metadata", "meta", "meta_data", "meta_info", "extra_info", "extra", "info")  # may hold a `split`
SPLIT_HINTS = frozenset((*SPLIT_COLUMNS, *POSSIBLE_SPLIT_COLUMNS, *METADATA_COLUMNS))
_TRUE, _FALSE = ("true", "1", "1.0", "yes"), ("false", "0", "0.0", "no")
_REMEMBERED_HEADERS = 1024
_MEDIA_ROLES = ("audio", "audios", "image", "images", "video", "videos", "midi")


@dataclass
class Columns:
    """What the user's options say of every table in a corpus."""

    roles: Roles = field(default_factory=dict)
    given: Mapping[str, str] | Sequence[str | None] | None = None  # `columns=`
    wanted: frozenset[str] | None = frozenset()  # by other options, beyond what a layout reads; None for all
    transform: TransformFunction | None = None
    path_pattern: str | None = None
    encoding: str | None = None  # of every text file; None for UTF-8
    _headers: dict[tuple[str, ...], dict[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.transformer = None if self.transform is None else Transform(self.transform)
        self.pattern = None if self.path_pattern is None else PathPattern(self.path_pattern)
        self.kept = KeptFiles()
        # The columns that may name a row's media file, and the corpus's way to tell that file's name.
        roles = [role for role in self.roles if role in _MEDIA_ROLES] or list(self.roles)[:1]
        self.media_columns = tuple(name for role in roles for name in self.roles[role])
        self.media_name: Callable[[str, File], str | None] | None = None
        if self.given:
            self._check_given()

    def __getstate__(self) -> dict[str, Any]:
        """Files take this to workers with every chunk, so the corpus stays behind. `transformer` has the function."""
        return vars(self) | {"transform": None, "media_name": None}

    def _check_given(self) -> None:
        known = {*self.roles, *(name for names in self.roles.values() for name in names), *SPLIT_COLUMNS}
        ours = [column_name(name) for name in self.given] if isinstance(self.given, Mapping) else []
        unknown = [name for name in ours if name not in known]
        if self.roles and unknown:
            names = ", ".join([*self.roles, "split"])
            raise OptionError(f"columns= maps our names to the table's, and {unknown[0]!r} is none of ours: {names}.")
        listed = [column_name(name) for name in self.given or () if name]
        if len(set(listed)) < len(listed):
            raise OptionError(f"columns= has a name twice: {list(self.given or ())}.")

    def spelling(self, header: tuple[str, ...]) -> dict[str, str]:
        """Return the key of each of these columns in a row's cells, with its own name, in their order."""
        if header not in self._headers:
            if len(self._headers) >= _REMEMBERED_HEADERS:
                self._headers.clear()
            spelling: dict[str, str] = {}
            for number, (key, name) in enumerate(zip(self.keys(map(column_name, header)), header, strict=True), 1):
                if not key or key in spelling:
                    key = f"column_{number}"
                spelling[key] = name.strip() or f"column {number}"
            self._headers[header] = spelling
        return self._headers[header]

    def keys(self, names: Iterable[str]) -> list[str]:
        """Return the names after `columns=`. A column that would be read in place of a renamed one steps aside."""
        names = list(names)
        pairs = self.given.items() if isinstance(self.given, Mapping) else ()
        renamed = {column_name(theirs): column_name(ours) for ours, theirs in pairs if column_name(theirs) in names}
        aliases = [(role, *each) for role, each in {**self.roles, "split": SPLIT_COLUMNS}.items()]
        rivals = {name for ours in renamed.values() for each in [(ours,), *aliases] if ours in each for name in each}
        return [renamed.get(name) or (f"source_{name}" if name in rivals else name) for name in names]

    def listed_header(self, lines: Sequence[str]) -> Header | None:
        """Return the header that a list in `columns=` stands for, if a separator cuts most lines to its length."""
        if self.given is None or isinstance(self.given, Mapping):
            return None
        lines, names = [line.strip("\n") for line in lines if line.strip(" \n,;|\t")], [*self.given]

        def fitting(separator: str) -> int:
            rows = (parse_cells(line, separator) or line.split(separator) for line in lines)
            return sum(len(cells) >= len(names) and not any(map(str.strip, cells[len(names) :])) for cells in rows)

        separator = max(reversed(SEPARATORS), key=fitting)
        fits = 2 * fitting(separator) >= len(lines) > 0
        return Header(0, separator, [name or "" for name in names], False) if fits else None


def flagged_split(flag: str, cell: object) -> str:
    """Return the split that a cell of one of `SPLIT_FLAGS` stands for, or ""."""
    word = str(cell).strip().lower()
    if_true, if_false = SPLIT_FLAGS[flag]
    if word in _TRUE:
        return if_true
    return if_false if word in _FALSE else ""


def has_possible_split(keys: Iterable[str]) -> bool:
    """Return whether any of these columns may tell a record's split, so that its cells are worth a pass."""
    return any(key in SPLIT_COLUMNS or key in POSSIBLE_SPLIT_COLUMNS for key in keys)


def first_present(names: Iterable[str], header: Mapping[str, object]) -> str | None:
    return next((name for name in names if name in header), None)
