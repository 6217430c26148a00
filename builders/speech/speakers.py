"""Speakers' names: how far each one holds, and its number."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from itertools import count

from polycorpus.builders.corpus.file import stem
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.speech.clips import telling_folder
from polycorpus.builders.speech.turns import Conversation, SpeechTurn, clips_of, with_cells
from polycorpus.errors import OptionError
from polycorpus.rows.speech import speaker_number

_VOICES = "speakers?|spkr?|voice|talker|reader|narrator|actor|character|person|participant|subject|client|user|role"
_LIKE_A_SPEAKER = re.compile(
    rf"(?:{_VOICES}|sprecher(?:in)?|locuteur|hablante|说话人|話者)_?(?:id|name|no|label)?|sid|who"
)


class Speakers:
    """The speakers' numbers, as the user gave them or as a survey found them."""

    def __init__(self, given: dict[str, int] | list[str]) -> None:
        self.numbers = given if isinstance(given, dict) else dict(zip(given, count()))
        if len(self.numbers) < len(given) or min(self.numbers.values(), default=0) < 0:
            raise OptionError("speakers must name each speaker once, with a number from 0 up.")
        self._by_key = {name_key(name): number for name, number in self.numbers.items()}
        self._is_given = True

    @classmethod
    def found(cls, names: Mapping[str, int | None]) -> "Speakers":
        """Number the speakers. Numbers stay as they are. Names without one get the free numbers, in order."""
        stated = {name: speaker_number(name) if number is None else number for name, number in names.items()}
        taken = set(stated.values())
        keys = dict.fromkeys(name_key(name) for name, number in stated.items() if number is None)
        free = dict(zip(keys, (number for number in count() if number not in taken), strict=False))
        self = cls({name: free[name_key(name)] if number is None else number for name, number in stated.items()})
        self._is_given = False
        return self

    def given(self, name: str) -> int | None:
        """Return the number that the user gave this name. `Ann` stands for `talk/Ann` too."""
        if not self._is_given:
            return None
        if name in self.numbers:
            return self.numbers[name]
        bare = name.rpartition("/")[2]
        return self._by_key.get(name_key(name), self._by_key.get(name_key(bare)))

    def is_taken_by_name(self, number: int) -> bool:
        """Return whether a speaker who is not called by a number has this one."""
        return any(own == number and speaker_number(name) is None for name, own in self.numbers.items())

    def number(self, name: str, stated: int | None = None) -> int | None:
        numbers = self.given(name), stated, self.numbers.get(name), speaker_number(name or 0)
        return next((number for number in numbers if number is not None), None)


def name_key(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


@lru_cache(maxsize=1024)
def is_like_a_speaker(column: str) -> bool:
    return bool(_LIKE_A_SPEAKER.fullmatch(column))


def folder_of(turn: SpeechTurn, record: Record[Conversation]) -> str:
    """Return the folder in which a speaker is one voice: the manifest's for a name, or else the clip's."""
    manifest = record.content.manifest
    if turn.clip and turn.clip.file and not (turn.speaker and manifest):
        return telling_folder(turn.clip.name)
    return telling_folder(manifest.name if manifest else record.source)


def qualify_speakers(record: Record[Conversation], per: str | None) -> None:
    """Put the folder or the recording before each name that holds only there."""
    talk, rows = record.content, list(record.rows)
    if per == "corpus" or not (per or talk.has_own_speakers):
        return
    names = {clip.name for clip in clips_of(record)}
    recording = stem(names.pop()) if len(names) == 1 else record.id
    for number, turn in enumerate(talk.turns):
        if per or (turn.speaker and not turn.is_renamed):
            name = "/".join(filter(None, (folder_of(turn, record) if per == "folder" else recording, turn.speaker)))
            for each in (turn, *turn.fragments):
                each.speaker, each.number = name, None
            rows[number] = with_cells(rows[number], speaker=name)
    record.rows = rows
