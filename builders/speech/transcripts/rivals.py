"""Finding the files that one manifest gives several different transcripts, and no times."""

import re
from collections.abc import Iterable, Iterator

from polycorpus.builders.speech.turns import Conversation, SpeechTurn
from polycorpus.errors import InvalidRecord

_NOT_WORDS = re.compile(r"\W+")


class RivalTranscripts:
    """Collects the whole clips whose transcripts differ in their words. At most one of those can be right."""

    def __init__(self) -> None:
        self._first_texts: dict[str, str] = {}
        self._rivals: set[str] = set()

    def observe(self, talk: Conversation) -> None:
        for key, turn in _whole_clips(talk):
            first = self._first_texts.setdefault(key, turn.text)
            if first != turn.text and _letters(first) != _letters(turn.text):
                self._rivals.add(key)

    def finish(self) -> None:
        """Forget all but the rivals, since workers get a copy of this object."""
        self._first_texts = {}

    def check(self, talk: Conversation) -> None:
        """Raise `InvalidRecord` if one of the conversation's clips has rival transcripts."""
        clips: Iterable[tuple[str, SpeechTurn]] = _whole_clips(talk) if self._rivals else ()
        for key, turn in clips:
            if key in self._rivals:
                fix = "give each text its start and end, keep the right one, or keep all with validate_clips=False"
                raise InvalidRecord("clip with several transcripts", f"one is {turn.text[:60]!r}; {fix}")


def _whole_clips(talk: Conversation) -> Iterator[tuple[str, SpeechTurn]]:
    """Yield the trained turns that have all of their record's only file, each with the key of its rivals."""
    if talk.manifest is None:
        return
    if len(talk.turns) > 1 and len({turn.clip.name for turn in talk.turns if turn.clip}) > 1:
        return  # such a conversation was cut into clips, and may share some with others
    for turn in talk.turns:
        clip = turn.clip
        if clip and clip.file and not clip.is_segment and turn.text and turn.trained and not turn.skip:
            yield f"{talk.manifest.name}|{clip.file.path}|{clip.channels}|{talk.language}", turn


def _letters(text: str) -> str:
    return _NOT_WORDS.sub("", text).casefold()
