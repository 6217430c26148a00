"""Stopping where input is unclear: at open questions, and where most records fail validation."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.options import Options
from polycorpus.errors import CorpusError, OptionError
from polycorpus.reports import Invalid, Question, Skip

FIRST_ENTRIES = 1000  # that stand for a corpus which is not read to its end


class Questions:
    """Collects the questions that readers ask, and raises one error that lists them all."""

    def __init__(self, options: Options) -> None:
        kept = [options.keep_columns] if isinstance(options.keep_columns, str) else options.keep_columns
        self._kept = {column_name(name) for name in kept} if isinstance(kept, list) else set()
        self._roles = {column_name(role) for role in options.columns} if isinstance(options.columns, dict) else set()
        self._open: dict[str, Question] = {}  # the first for each reason
        self._read: Callable[[], Iterator[object]] | None = None  # set once a new question must stop the load
        self._is_stream = False
        self.closing = ""  # a last line for the error, where the caller itself takes no options

    @property
    def are_open(self) -> bool:
        return bool(self._open)

    def add(self, question: Question) -> None:
        """Note a question, unless the options answer it. After `check`, stop at once."""
        is_kept = bool(question.columns) and self._kept.issuperset(map(column_name, question.columns))
        if is_kept or question.role in self._roles:
            return
        self._open.setdefault(question.reason, question)
        if self._read is not None:
            self._stop(self._read)

    def check(self, read: Callable[[], Iterator[object]], *, is_stream: bool) -> None:
        """Stop if any question is open, and from now on at any new one.

        Args:
            read: Passes over the source records, whose readers then ask their questions.
            is_stream: Whether that pass may never end.
        """
        self._read, self._is_stream = None, is_stream
        if self._open:
            self._stop(read)
        self._read = read

    def _stop(self, read: Callable[[], Iterator[object]]) -> None:
        """Read on for the other questions, so that the user can answer them all at once."""
        armed, self._read = self._read, None
        try:
            with suppress(CorpusError):  # it may only follow from the reading that is in question
                for _ in islice(read(), FIRST_ENTRIES if self._is_stream else None):
                    pass
        finally:
            self._read = armed
        lines = [f"{number}. {question}" for number, question in enumerate(self._open.values(), 1)]
        heading = "The corpus can be read in more than one way, and the rows would differ. Answer each of these:"
        raise OptionError("\n".join(filter(None, [heading, *lines, self.closing])))


@dataclass
class ValidationTally:
    """Counts the records that fail validation. A few are skipped, but most of them mean that the layout was misread."""

    passed: int = 0
    failed: int = 0
    example: Skip | None = None

    def add(self, rows: int, skips: list[Skip]) -> None:
        """Count one record. Where nearly all of the first ones fail, stop without waiting for the end."""
        invalid = next((skip for skip in skips if isinstance(skip, Invalid)), None)
        if rows or (invalid is None and any(skip.fault for skip in skips)):
            self.passed += 1
        elif invalid is not None:
            self.failed += 1
            self.example = self.example or invalid
        if self.passed + self.failed == FIRST_ENTRIES and self.failed > 0.9 * FIRST_ENTRIES:
            self.check()

    def check(self) -> None:
        """Stop if most of the records have failed."""
        if self.failed > self.passed:
            count = f"{self.failed} of {self.passed + self.failed} records fail validation"
            raise CorpusError(f"{count}, so the layout was probably misread. One of them: {self.example}")
