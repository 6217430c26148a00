"""What a check finds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from polycorpus.errors import CorpusError


class Problem(str):
    """The text of a fault and then of its fix. `code` names the kind of fault, and `cure` is the fix alone."""

    code: str
    cure: str

    @classmethod
    def _of(cls, code: str, fault: str, cure: str) -> Self:
        found = cls(f"{fault.rstrip('.')}. {cure}")
        found.code = code
        found.cure = cure
        return found


problem = Problem._of
Finding = Problem | str  # plain text is a note


@dataclass(repr=False)
class Checkup:
    """What `check` returns. `problems` is empty when the set-up is sound, and `notes` says what was not tried."""

    problems: list[Problem]
    notes: list[str]

    def __repr__(self) -> str:
        count = len(self.problems)
        headings = {0: "No problems found.", 1: "1 problem found:"}
        lines = [headings.get(count, f"{count} problems found:")]
        lines += [f"  [{found.code}] {found}" for found in self.problems]
        lines += [f"  Note: {note}" for note in self.notes]
        return "\n".join(lines)


def checkup_of(findings: Iterable[Finding]) -> Checkup:
    """Sort findings into problems and notes. Keep the first problem of each code, and each note once."""
    problems: dict[str, Problem] = {}
    notes = []
    for finding in findings:
        if isinstance(finding, Problem):
            problems.setdefault(finding.code, finding)
        else:
            notes.append(finding)
    return Checkup(list(problems.values()), list(dict.fromkeys(notes)))


def as_json(checkup: Checkup) -> dict[str, Any]:
    """Return the checkup as `--json` prints it."""
    problems = [
        {"code": found.code, "problem": found.removesuffix(found.cure).strip(), "cure": found.cure}
        for found in checkup.problems
    ]
    return {"problems": problems, "notes": checkup.notes}


def describe_error(error: BaseException) -> str:
    """Return our own error's message whole, and another library's cut short enough for a sentence."""
    if isinstance(error, CorpusError):
        return str(error)
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
