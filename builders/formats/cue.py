"""A stretch of timed text: a cue of subtitles, or a recogniser's segment."""

import sys
from dataclasses import dataclass, field

from polycorpus.reports import Skip

TO_THE_END = sys.float_info.max  # the end of a cue that lasts as long as its recording
SEVERAL_SPEAKERS = "several speakers in one cue"


@dataclass(slots=True)
class Cue:
    place: str
    start: float  # NaN where it cannot be read
    end: float
    lines: list[str] = field(default_factory=list)
    speaker: str = ""
    skip: Skip | None = None
    changes_speaker: bool = False

    def leave_out(self, reason: str, detail: str, *, fault: bool = False) -> None:
        self.skip = self.skip or Skip(self.place, reason, detail, fault)


def clock_seconds(hours: str | None, minutes: str, seconds: str) -> float:
    """Return the seconds for the parts of a time such as 01:02:03,500."""
    return round(3600 * int(hours or 0) + 60 * int(minutes) + float(seconds.replace(",", ".")), 6)
