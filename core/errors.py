"""The errors. None derives from `OSError`, which `datasets` rewords, and all survive pickling."""

from typing import Self


class CorpusError(Exception):
    """Base of every error that polycorpus raises about data or options."""


class OptionError(CorpusError, ValueError):
    """An unknown or impossible option or argument."""


class BadRecord(CorpusError):
    """Input that cannot be used. A builder reports the record as skipped, or raises with `on_error="raise"`.

    `reason` is the same for every case of its kind, so that reports can count by it; `detail` says the rest.
    `source` names the file at fault, where the raiser knows it.
    """

    def __init__(self, reason: str, detail: str = "", source: str = "") -> None:
        super().__init__(reason, detail, source)
        self.reason, self.detail, self.source = reason, detail, source

    def __str__(self) -> str:
        return ": ".join(part for part in (self.source, self.reason, self.detail) if part)

    def at(self, source: str) -> Self:
        """Return the same fault, laid to this file or row."""
        return type(self)(self.reason, self.detail, source)


class InvalidRecord(BadRecord):
    """A record that was read, but would give a wrong row. If most records are invalid, the load stops."""


class TransientError(BadRecord):
    """A failure that may not happen again, such as a timeout: the next load tries the record anew."""


class CorpusWarning(UserWarning):
    """Something was left out or looks wrong, and the work went on."""
