"""The options of `load_dataset`. Each is declared once, here or in a builder, and the command line reads them too."""

import codecs
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from polycorpus.errors import OptionError
from polycorpus.options import option


@dataclass(frozen=True, kw_only=True)
class Options:
    """What every builder takes. Values are checked against their annotations; `__post_init__` checks the rest."""

    validation_fraction: float = option(0.0, "share of the groups that go to a validation split", minimum=0)
    seed: int = option(42, "decides which groups those are")
    limit: int | None = option(None, "read only the first N source records of each given split", minimum=1)
    on_error: Literal["skip", "raise"] = option("skip", "report a bad record and go on, or stop at it")
    official_splits: bool = option(True, "follow the splits that the corpus names; if false, all of it is train")
    check_leaks: bool | None = option(
        None, "keep held-out content out of train (default: in builds and small streams; if true, in any stream)"
    )
    columns: dict[str, str] | list[str | None] | None = option(
        None, "the table's name for each of ours, or the columns in order where it has no header"
    )
    keep_columns: bool | list[str] | str | None = option(None, "carry these source columns, or all, into the rows")
    where: dict[str, Any] | Callable[[Mapping[str, Any]], Any] | None = option(
        None, "keep the records whose columns have these values (one, or a list)"
    )
    group_by: str | None = option(None, "the column whose values validation_fraction keeps together")
    transform: Callable[[dict[str, Any]], Any] | None = option(
        None, "a function from a source record to one with our column names, a list of them, or None"
    )
    path_pattern: str | None = option(None, "make columns from each file's path, as in {composer}/*")
    exclude: list[str | int] | str | None = option(
        None, "the ids to leave out, or a file that lists them", is_path=True
    )
    encoding: str | None = option(None, "the encoding of the text files, such as cp1252 (default: UTF-8)")

    @property
    def near_mode(self) -> Literal["group", "drop"] | None:
        """What the user has asked for near-duplicates, in all the splits."""
        return None

    @property
    def compares_near(self) -> bool:
        """Whether near-duplicates are sought, and not only identical content."""
        return False

    def __post_init__(self) -> None:
        if self.encoding is not None:
            try:
                codecs.lookup(self.encoding)
            except LookupError:
                raise OptionError(f"encoding={self.encoding!r} is unknown. Give a name such as cp1252.") from None
        if not self.validation_fraction < 1:
            raise OptionError(f"validation_fraction must be below 1, not {self.validation_fraction}.")


@dataclass(frozen=True, kw_only=True)
class NearOptions(Options):
    """For builders that can tell near-duplicates, by their `deduplicator`."""

    near_duplicates: Literal["group", "drop", False] | None = option(
        None,
        "keep near-copies on one side of every split (group), also keep only one of them (drop), or do not seek "
        "them (false); by default they stay on one side of the split that validation_fraction draws",
    )

    @property
    def near_mode(self) -> Literal["group", "drop"] | None:
        return self.near_duplicates or None

    @property
    def compares_near(self) -> bool:
        if self.near_duplicates is None:
            return self.validation_fraction > 0
        return bool(self.near_duplicates)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.near_duplicates == "group" and self.check_leaks is False:
            raise OptionError('near_duplicates="group" seeks leaks, which check_leaks=False forbids: leave one out.')


@dataclass(frozen=True, kw_only=True)
class WebOptions(Options):
    """For builders whose manifests may point to the web."""

    allow_urls: bool = option(False, "fetch the http(s) URLs that manifests name")
    download_timeout: float = option(30.0, "seconds to wait for a server", minimum=0.001)
    retry_attempts: int = option(3, "tries for each download", minimum=1)
