"""A diarizer's RTTM file, which tells who speaks when, for a transcript that has times but no speakers."""

import posixpath
from bisect import bisect_left
from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.formats.cue import SEVERAL_SPEAKERS, Cue
from polycorpus.errors import BadRecord

_SLACK_SECONDS = 0.5  # by which a diarizer and a recogniser may disagree about a change of speaker


class SpeakerSpan(NamedTuple):
    start: float
    end: float
    speaker: str


def name_speakers(cues: list[Cue], rttm: File) -> None:
    """Give each cue the speaker who talks in its time. Leave out a cue in which another talks too, or nobody."""
    spans = _read_spans(rttm)
    latest_ends = list(accumulate((span.end for span in spans), max))
    for cue in cues:
        if cue.skip or not spans:
            continue
        seconds: dict[str, float] = defaultdict(float)
        for number in range(bisect_left(latest_ends, cue.start), len(spans)):
            start, end, speaker = spans[number]
            if not start < cue.end:
                break
            seconds[speaker] += max(min(end, cue.end) - max(start, cue.start), 0)
        if not any(seconds.values()):
            cue.leave_out("cue without speech", f"{rttm.name} has no speaker at its time")
            continue
        cue.speaker = max(seconds, key=seconds.__getitem__)
        own = seconds.pop(cue.speaker)
        others = sum(seconds.values())
        if others > min(_SLACK_SECONDS, own / 2):
            cue.leave_out(SEVERAL_SPEAKERS, f"{rttm.name} gives {others:.1f} s of it to another speaker")


def _read_spans(rttm: File) -> list[SpeakerSpan]:
    """Return the spans in time order. Of several recordings, take the one that has the file's name."""
    by_recording: dict[str, list[SpeakerSpan]] = {}
    for number, line in enumerate(rttm.lines(), 1):
        fields = line.split()
        if fields[:1] != ["SPEAKER"]:
            continue
        try:
            start, length, speaker = float(fields[3]), float(fields[4]), fields[7]
        except (ValueError, IndexError):
            detail = "a line needs a start, a length and a speaker in its 4th, 5th and 8th fields"
            raise BadRecord("malformed RTTM", detail, f"{rttm.name}:{number}") from None
        by_recording.setdefault(fields[1], []).append(SpeakerSpan(start, start + length, speaker))
    if len(by_recording) == 1:
        return sorted(*by_recording.values())
    return sorted(by_recording.get(stem(posixpath.basename(rttm.name)), []))
