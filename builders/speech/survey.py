"""What one pass over the records tells: the speakers, the optional columns, and what is unclear."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from polycorpus.builders.corpus.records import Record
from polycorpus.builders.formats.tables.rows import TableRow
from polycorpus.builders.speech.columns import LANGUAGE_COLUMNS
from polycorpus.builders.speech.speakers import Speakers, folder_of, is_like_a_speaker, name_key
from polycorpus.builders.speech.turns import Conversation, SpeechTurn
from polycorpus.reports import Question
from polycorpus.rows.speech import speaker_number

_ONE_NUMBER = "voices that get one number"
_ONE_VOICE = 'if they are one voice, speakers_per="corpus"'
_BY_FOLDER = f'pass speakers_per="folder" or, {_ONE_VOICE}'
_DIARIZED = re.compile(r"SPEAKER_\d\d")
_LOCAL_NUMBERS = 100  # a corpus that counts its own speakers begins at 0 or 1


def has_times(talk: Conversation) -> bool:
    """Return whether the conversation's row needs the columns `starts` and `durations`."""
    if len(talk.turns) > 1 and talk.is_one_recording:
        return True
    kept = (turn for turn in talk.turns if turn.fails_validation or not turn.skip)
    return any(turn.clip and turn.clip.origin is not None for turn in kept)


@dataclass
class SpeechSurvey:
    """Collects what the records tell, one at a time."""

    trusts_manifests: bool = False  # whether the clips of manifests that name no speaker need no question
    has_language: bool = False
    has_times: bool = False
    _turns_seen: int = 0
    _positions: dict[str, tuple[int, int]] = field(default_factory=dict)  # each speaker's first source and row
    _stated: dict[str, int | None] = field(default_factory=dict)
    _questions: dict[str, Question] = field(default_factory=dict)
    _first: dict[tuple[str, ...], str] = field(default_factory=dict)  # the first value seen of whatever must have one

    @property
    def names(self) -> dict[str, int | None]:
        """The speakers in the order in which they first appear, each with the number that its source gives it."""
        return {name: self._stated[name] for name in sorted(self._positions, key=self._positions.__getitem__)}

    def observe(self, source: int, record: Record[Conversation]) -> None:
        """Note the speakers and the optional columns of a record from the source with this number."""
        talk = record.content
        self.has_language |= bool(talk.language)
        self.has_times |= has_times(talk)
        for turn in talk.turns:
            self._turns_seen += 1
            if turn.skip and not turn.fails_validation:
                continue
            position = source, self._turns_seen if turn.row_number is None else turn.row_number
            self._positions[turn.speaker] = min(position, self._positions.get(turn.speaker, position))
            self._stated.setdefault(turn.speaker, turn.number)
            self._observe_voice(str(source), turn, record)

    def observe_header(self, row: TableRow) -> None:
        """Note the optional columns that later rows may fill, where only the first rows are surveyed."""
        self.has_times |= "starts" in row.header
        self.has_language |= any(name in row.header for name in LANGUAGE_COLUMNS)

    def speaker_questions(self, speakers: Speakers, *, is_settled: bool) -> Iterator[Question]:
        """Yield a question wherever two voices may get one number. `is_settled` where `speakers_per` is given."""
        if not is_settled:
            yield from (question for name, question in self._questions.items() if name or speakers.given("") is None)
        first_names: dict[int | None, str] = {}
        for name, stated in self._stated.items():
            number = speakers.number(name, stated)
            other = first_names.setdefault(number, name)
            is_meant = None not in (speakers.given(name), speakers.given(other))
            are_numbers = None not in (speaker_number(name), speaker_number(other))
            if number is not None and name_key(other) != name_key(name) and not (is_meant or are_numbers):
                fix = f"{other!r} and {name!r} are both {number}; give each its number in speakers="
                yield Question(name or other, f"{_ONE_NUMBER}, by name", fix)

    def _observe_voice(self, source: str, turn: SpeechTurn, record: Record[Conversation]) -> None:
        talk, place = record.content, turn.place or record.source
        if not turn.speaker:
            self._observe_unnamed(source, turn, record, place)
        elif talk.manifest:
            self._observe_numbered(turn, record, place)
        scope = source if talk.manifest else record.source
        if (talk.manifest or len(talk.turns) > 1) and self._differs(("named", scope), str(bool(turn.speaker))):
            self._ask("", place, 'some turns name no speaker; name them, or accept it with speakers_per="corpus"')

    def _observe_unnamed(self, source: str, turn: SpeechTurn, record: Record[Conversation], place: str) -> None:
        """Ask if an unread column or the folders may tell apart clips that name no speaker."""
        for row in record.rows[:1]:
            for key, cell in row.cells.items():
                if key != "speaker" and is_like_a_speaker(key) and self._differs(("column", source, key), str(cell)):
                    column = row.header[key]
                    fix = f'pass columns={{"speaker": "{column}"}} or, {_ONE_VOICE}'
                    self._ask("", place, f"the column {column!r} is not read; {fix}")
        if self.trusts_manifests and record.content.manifest:
            return
        folder = folder_of(turn, record)
        other = self._differs(("unnamed",), folder)
        if other:
            self._ask("", place, f"the clips in {other}/ and {folder or '.'}/ name no speaker; {_BY_FOLDER}")

    def _observe_numbered(self, turn: SpeechTurn, record: Record[Conversation], place: str) -> None:
        """Ask if a small number may stand for one voice here and for another elsewhere."""
        name, clip = turn.speaker, turn.clip
        number = speaker_number(name)
        if number is None or number >= _LOCAL_NUMBERS or turn.is_renamed:
            return
        folder = folder_of(turn, record)
        other = None if name in folder.split("/") else self._differs(("number", str(number)), folder)
        if other:
            self._ask(name, place, f"{other}/ and {folder or '.'}/ both have a speaker {name}; {_BY_FOLDER}")
        elif clip and clip.is_segment and _DIARIZED.fullmatch(name) and self._differs(("label", name), clip.name):
            self._ask(name, place, f'several recordings have a {name}; pass speakers_per="recording" or, {_ONE_VOICE}')

    def _differs(self, key: tuple[str, ...], value: str) -> str | None:
        """Return the first value that was seen for `key`, if this one is another."""
        first = self._first.setdefault(key, value)
        return None if first == value else first or "."

    def _ask(self, name: str, place: str, fix: str) -> None:
        self._questions.setdefault(name, Question(place, _ONE_NUMBER if name else f"unnamed {_ONE_NUMBER}", fix))
