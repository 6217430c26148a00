"""What ruins runs, in plain words."""

from typing import Any

_LISTED_ROWS = 50

# code: (title, what it does to a run and what to do), the gravest first
WARNINGS = {
    "refused": (
        "Rows that the collator refuses",
        "They give no labels, and a batch with one of them may stop the run.",
    ),
    "no_labels": (
        "Rows with no labels",
        "They cost compute and teach nothing, and a batch of only such rows has a NaN loss. "
        "Check their training masks, and that max_length leaves the trained part in; for DNA, lower max_n_fraction.",
    ),
    "no_end_token": (
        "No end token among the labels",
        "The model does not learn to stop from these rows. Raise max_length if it cuts their end off, "
        "or use a tokenizer or chat template that has an end token.",
    ),
    "duplicates": (
        "Duplicates across splits",
        "The model is evaluated on what it was trained on, so its scores flatter it. Remove one of each pair.",
    ),
    "silent_audio": (
        "Silent audio",
        "The model learns to answer these texts with silence. Check the channel and the segment's times.",
    ),
    "clipped_audio": (
        "Clipped audio",
        "The model learns the distortion. Leave these out, or export them again with less gain.",
    ),
    "long_transcript": (
        "Transcript far too long for its clip",
        "Nobody speaks this fast: the clip is cut short, or the text is another's. The model learns to skip words.",
    ),
    "cut_songs": (
        "Songs that fill the processor's max_duration",
        "What came after it was cut before the collator, so it is not in the truncation figure. "
        "Their lyrics may run on past their audio.",
    ),
}

_TELL_NEAR_DUPLICATES = ("vision", "midi", "dna")  # kinds of collator, whose builders take the option
_NEAR_FIX = ' Loading with near_duplicates="group" (--near-duplicates group) keeps copies on one side, near ones too.'


class Findings:
    """Counts the rows with each kind of fault, and lists the first of them."""

    def __init__(self, kind: str = "") -> None:
        self._by_code: dict[str, dict[str, Any]] = {
            code: {"code": code, "title": title, "advice": advice, "count": 0, "rows": []}
            for code, (title, advice) in WARNINGS.items()
        }
        if kind in _TELL_NEAR_DUPLICATES:
            self._by_code["duplicates"]["advice"] += _NEAR_FIX

    def add(self, code: str, split: str, row: str, detail: str) -> None:
        finding = self._by_code[code]
        finding["count"] += 1
        if finding["count"] <= _LISTED_ROWS:
            finding["rows"].append({"split": split, "id": row, "detail": detail})

    def as_dicts(self) -> list[dict[str, Any]]:
        return [finding for finding in self._by_code.values() if finding["count"]]
