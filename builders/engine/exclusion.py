"""`exclude=`: leaving out rows by the ids that they show."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from polycorpus.builders.corpus.file import File, format_suffix
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.engine.steps import Result
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, NotThisTable, read_table
from polycorpus.errors import BadRecord, OptionError
from polycorpus.reports import Skip
from polycorpus.rows.marks import read_flag

EXCLUDED = "left out by exclude"


@dataclass(frozen=True)
class Exclusion:
    ids: frozenset[str] = frozenset()
    file: File | None = None  # that lists them

    @classmethod
    def from_option(cls, exclude: list[str | int] | str | None, files: Corpus) -> "Exclusion":
        """Read the option. Its file joins the corpus's listing, which puts the file's content in the cache key."""
        if not isinstance(exclude, str):
            return cls(frozenset(map(str, exclude or ())))
        try:
            file = files.named_by_option("exclude", exclude)
        except OptionError:
            if format_suffix(exclude) in (".txt", *TABLE_SUFFIXES):
                raise
            return cls(frozenset([exclude]))
        return cls(frozenset(_listed_ids(replace(file, columns=None))), file)

    def matches(self, row_id: str) -> bool:
        """Return whether this id is listed, or the id that it is a numbered part of.

        >>> [Exclusion(frozenset({"a", "b#1"})).matches(each) for each in ("a#0", "b", "b#1", "b#1#0", "b#10")]
        [True, False, True, True, False]
        """
        while row_id not in self.ids:
            row_id, mark, part = row_id.rpartition("#")
            if not (mark and part.isdecimal()):
                return False
        return True

    def apply(self, results: list[Result], source: str) -> Iterator[Result]:
        """Yield one record's results, with a skip in place of each row that is listed."""
        for result in results:
            if isinstance(result, Skip):
                yield result
            elif isinstance(result, dict):
                yield excluded(source, result["id"]) if self.matches(str(result["id"])) else result
            else:
                ids = result["id"].to_pylist()
                kept = [not self.matches(row_id) for row_id in ids]
                if any(kept):
                    yield result.filter(kept)
                yield from (excluded(source, row_id) for row_id, is_kept in zip(ids, kept, strict=True) if not is_kept)


def excluded(source: str, row_id: str) -> Skip:
    return Skip(source, EXCLUDED, f"id {row_id}", fault=False)


def _listed_ids(file: File) -> Iterator[str]:
    if file.suffix not in TABLE_SUFFIXES:
        yield from filter(None, map(str.strip, file.lines()))
        return
    try:
        for row in read_table(file, lambda names: "id" in names, columns={"id", "suspect"}):
            if isinstance(row, Skip):
                raise BadRecord(row.reason, f"{row.detail} (in the file of exclude=)", row.source)
            if "suspect" not in row.header or read_flag(row.get("suspect"), "suspect"):
                yield row.text("id")
    except NotThisTable as error:
        raise OptionError(
            f"exclude={file.name!r} needs an `id` column, but {error.detail}. Or give a .txt file with one id a line."
        ) from None
