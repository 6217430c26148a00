"""What one pass over the records tells: the speakers, the optional columns, and what is unclear."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from polycorpus.builders.corpus.records import Record
from polycorpus.builders.speech.speakers import Speakers, folder_of, is_like_a_speaker, name_key
from polycorpus.builders.speech.turns import Conversation, Turn
from polycorpus.reports import Invalid, Question
from polycorpus.rows.speech import speaker_number

_ONE_NUMBER = "voices that get one number"
_DIARIZED = re.compile(r"SPEAKER_\d\d")
_LOCAL_NUMBERS = 100  # a corpus that counts its own speakers begins at 0 or 1
_TIMES = re.compile(
    r"\d:\d\d[.,]\d+\s*-->|<\|\d+\.\d+\|>|[\[<]\d+:\d\d(?::\d\d)?(?:[.,]\d+)?[\]>]|\[\d+\.\d+s? ?-+>? ?\d"
    r"|^\d+:\d\d:\d\d|^\d+ \d{4,} \D|^\d+\.\d+\s\d+\.\d+\s\D"
)
_TAGS = re.compile(
    r"\[[^\[\]]{1,40}\]:|<v [^<>]{1,40}>|\b(?i:speaker)(?:[ _]?\d+|[ _][A-Z])[:\])]|\[S\d\]|^[A-Z]{2,20}: .{0,9}[a-z]"
    r"|^[A-Z]\w{0,20}: [^:]{1,1000} [A-Z]\w{0,20}: "
)


def validate_turn(turn: Turn, place: str) -> Invalid | None:
    """Return why the turn's text may not be what its clip says, if there is a sign of that."""
    if turn.clip is None:
        return None
    if turn.clip.is_half_range:
        fix = 'name the other column, as in columns={"end": "its name"}, or read to the edge of the file'
        return Invalid(place, "half of a time range", f"{fix} with validate_clips=False")
    for pattern, what in ((_TIMES, "times"), (_TAGS, "speaker tags")):
        if match := pattern.search(turn.text[:2000]):
            fix = "remove it, give SRT, VTT or a table with start and end, or keep it with validate_clips=False"
            return Invalid(place, f"transcript that holds {what}", f"it has {match[0][:40]!r}; {fix}")
    return None


def has_times(talk: Conversation) -> bool:
    """Return whether the conversation's row needs the columns `starts` and `durations`."""
    if len(talk.turns) > 1 and talk.is_one_recording:
        return True
    return any(turn.clip and turn.clip.origin is not None for turn in talk.turns if not turn.skip)


@dataclass
class Survey:
    trusts_manifests: bool = False  # whether the clips of manifests that name no speaker need no question
    names: dict[str, int | None] = field(default_factory=dict)  # each with the number that its source gives it
    has_language: bool = False
    has_times: bool = False
    _questions: dict[str, Question] = field(default_factory=dict)
    _first: dict[tuple[str, ...], str] = field(default_factory=dict)  # the first value seen of whatever must have one

    def observe(self, source: int, record: Record[Conversation]) -> None:
        talk = record.content
        self.has_language |= bool(talk.language)
        self.has_times |= has_times(talk)
        for turn in (turn for turn in talk.turns if not turn.skip):
            self.names.setdefault(turn.speaker, turn.number)
            self._observe_voice(str(source), turn, record)

    def speaker_questions(self, speakers: Speakers, *, is_settled: bool) -> Iterator[Question]:
        """`is_settled` where `speakers_per` is given."""
        if not is_settled:
            yield from (question for name, question in self._questions.items() if name or speakers.given("") is None)
        first: dict[int | None, str] = {}
        for name, stated in self.names.items():
            other = first.setdefault(number := speakers.number(name, stated), name)
            is_meant = None not in (speakers.given(name), speakers.given(other))
            are_numbers = None not in (speaker_number(name), speaker_number(other))
            if number is not None and name_key(other) != name_key(name) and not (is_meant or are_numbers):
                cure = f"{other!r} and {name!r} are both {number}; give each its number in speakers="
                yield Question(name or other, f"{_ONE_NUMBER}, by name", cure)

    def _observe_voice(self, source: str, turn: Turn, record: Record[Conversation]) -> None:
        name, place = turn.speaker, turn.place or record.source
        one_voice = 'if they are one voice, speakers_per="corpus"'
        if not name:
            cells = record.rows[0].cells.items() if record.rows else ()
            for key, cell in ((key, cell) for key, cell in cells if key != "speaker" and is_like_a_speaker(key)):
                if self._differs(("column", source, key), str(cell)):
                    column = record.rows[0].header[key]
                    cure = f'pass columns={{"speaker": "{column}"}} or, {one_voice}'
                    self._ask("", place, f"the column {column!r} is not read; {cure}")
            folder, is_trusted = folder_of(turn, record), self.trusts_manifests and record.content.manifest
            if not is_trusted and (other := self._differs(("unnamed",), folder)) is not None:
                cure = f'pass speakers_per="folder" or, {one_voice}'
                self._ask("", place, f"the clips in {other or '.'}/ and {folder or '.'}/ name no speaker; {cure}")
        elif (number := speaker_number(name)) is not None and number < _LOCAL_NUMBERS and record.content.manifest:
            folder, clip = folder_of(turn, record), turn.clip
            if name not in folder.split("/") and (other := self._differs(("number", str(number)), folder)) is not None:
                cure = f'pass speakers_per="folder" or, {one_voice}'
                self._ask(name, place, f"{other or '.'}/ and {folder or '.'}/ both have a speaker {name}; {cure}")
            elif clip and clip.is_segment and _DIARIZED.fullmatch(name) and self._differs(("label", name), clip.name):
                self._ask(
                    name, place, f'several recordings have a {name}; pass speakers_per="recording" or, {one_voice}'
                )
        scope = source if record.content.manifest else record.source
        if (record.content.manifest or len(record.content.turns) > 1) and self._differs(
            ("named", scope), str(bool(name))
        ):
            self._ask("", place, 'some turns name no speaker; name them, or accept it with speakers_per="corpus"')

    def _differs(self, key: tuple[str, ...], value: str) -> str | None:
        """The first value, if this one is another."""
        first = self._first.setdefault(key, value)
        return None if first == value else first or "."

    def _ask(self, name: str, place: str, cure: str) -> None:
        self._questions.setdefault(name, Question(place, _ONE_NUMBER if name else f"unnamed {_ONE_NUMBER}", cure))
