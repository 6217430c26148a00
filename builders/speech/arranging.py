"""`max_speaker_hours` and `join_clips`, which look at several records, once their splits are known."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

from polycorpus.builders.corpus.records import Record, as_skip
from polycorpus.builders.engine.plan import SplitAssignment
from polycorpus.builders.speech.cleaning import unfit
from polycorpus.builders.speech.sounds import Sounds
from polycorpus.builders.speech.speakers import name_key
from polycorpus.builders.speech.turns import Conversation, SpeechTurn
from polycorpus.digest import digest
from polycorpus.errors import BadRecord, TransientError
from polycorpus.reports import Skip

_WAITING_BYTES = 2**27  # of the clips that wait for more of their speaker


@dataclass
class Arranger:
    """Caps and joins records. It decides when it first sees each, in the corpus's order, and then repeats itself."""

    sounds: Sounds
    _seconds: dict[tuple[str, int, int], list[float | None]] = field(default_factory=dict)  # None: over the cap
    _spoken: dict[str, float] = field(default_factory=partial(defaultdict, float))
    _listed_in: dict[tuple[str, str], int] = field(default_factory=dict)

    def __call__(self, every: Iterator[SplitAssignment]) -> Iterator[SplitAssignment]:
        limit = self.sounds.options.join_clips
        for _, of_source in groupby(every, key=lambda placed: placed.source_number):
            capped = (self._capped(placed, number) for number, placed in enumerate(of_source))
            if limit:
                yield from _joined(capped, limit)
            else:
                yield from (placed for placed, _ in capped)

    def _capped(self, placed: SplitAssignment, number: int) -> tuple[SplitAssignment, float]:
        """Return the record, with the turns over `max_speaker_hours` left out, and the seconds that it keeps."""
        record, given, source = placed.entry, placed.given_split, placed.source_number
        if not isinstance(record, Record):
            return placed, 0.0
        # The engine could not tell a clip for a duplicate once it is joined to others.
        if record.identity and self._listed_in.setdefault((given, record.identity), source) != source:
            return placed._replace(entry=Skip(record.source, "duplicate", "another manifest lists it", False)), 0.0
        talk: Conversation = record.content
        if (given, source, number) not in self._seconds:
            self._seconds[given, source, number] = [self._admit(turn, talk, placed.split) for turn in talk.turns]
        seconds = self._seconds[given, source, number]
        for turn, own in zip(talk.turns, seconds, strict=True):
            if own is None and turn.clip:
                over = BadRecord("over max_speaker_hours", f"of the speaker {turn.speaker!r}")
                turn.skip = replace(as_skip(over, turn.clip.name, turn.place), fault=False)
        return placed, sum(filter(None, seconds))

    def _admit(self, turn: SpeechTurn, talk: Conversation, split: str) -> float | None:
        """Return a turn's seconds, or None if it is over the cap. A broken or unfit clip counts for nothing."""
        options, speaker = self.sounds.options, name_key(turn.speaker)
        cap = 3600 * options.max_speaker_hours if options.max_speaker_hours and split == "train" else float("inf")
        if turn.skip or turn.clip is None:
            return 0.0
        if self._spoken[speaker] >= cap:
            return None
        try:
            seconds = self.sounds.seconds(turn.clip, talk.manifest)
        except TransientError:
            raise
        except BadRecord:
            return 0.0
        if seconds > options.longest_clip or unfit(turn.text, seconds, options):
            return 0.0
        if split == "train":
            self._spoken[speaker] += seconds
        return seconds if self._spoken[speaker] <= cap + 1e-6 else None


def _joined(every: Iterator[tuple[SplitAssignment, float]], limit: float) -> Iterator[SplitAssignment]:
    """Yield the records, with each speaker's single clips joined into conversations of up to `limit` seconds."""
    waiting: dict[str, tuple[list[SplitAssignment], float]] = {}
    weight = 0

    def flushed(key: str) -> SplitAssignment:
        nonlocal weight
        joined = _as_one(waiting.pop(key)[0])
        weight -= joined.entry.weight if isinstance(joined.entry, Record) else 0
        return joined

    for placed, seconds in every:
        record = placed.entry
        if not (isinstance(record, Record) and seconds and len(record.content.turns) == 1):
            yield placed
            continue
        (turn,) = record.content.turns
        is_alone = record.group == turn.clip.name and not turn.clip.is_segment
        key = digest(
            placed.split, name_key(turn.speaker), record.content.language, record.kept, is_alone or record.group
        )
        if key in waiting and waiting[key][1] + seconds > limit:
            yield flushed(key)
        members, total = waiting.get(key, ([], 0.0))
        members.append(placed)
        waiting[key], weight = (members, total + seconds), weight + record.weight
        while weight > _WAITING_BYTES:
            yield flushed(next(iter(waiting)))
    yield from map(flushed, list(waiting))


def _as_one(members: list[SplitAssignment]) -> SplitAssignment:
    first, *others = records = [placed.entry for placed in members if isinstance(placed.entry, Record)]
    if not others:
        return members[0]
    talk = replace(first.content, turns=[record.content.turns[0] for record in records], is_joined=True)
    weight = sum(record.weight for record in records)
    return members[0]._replace(
        entry=replace(first, id=f"{first.id}+{len(others)}", content=talk, identity=None, weight=weight)
    )
