"""The one cleaning and validation of transcripts, which the records of every layout go through."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice

from polycorpus.builders.corpus.file import stem
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.speech.cells import only_text
from polycorpus.builders.speech.speakers import name_key
from polycorpus.builders.speech.transcripts import labels
from polycorpus.builders.speech.transcripts.markup import KEEP_AS_WRITTEN, TranscriptCleaner, is_path
from polycorpus.builders.speech.transcripts.named_files import names_transcript_file, with_named_transcripts
from polycorpus.builders.speech.turns import Clip, Conversation, SpeechTurn, with_cells
from polycorpus.errors import BadRecord
from polycorpus.reports import Invalid, Skip

Entries = Iterable[Record | Skip]

_TURNS_COMPARED = 20  # to tell whether a source opens its transcripts with names
_PLAIN_ROW = frozenset({"messages", "speakers", "training_mask", "audios"})
_TIMESTAMP = re.compile(r"<\|(\d{1,4}\.\d{1,3})\|>")
_LANGUAGE_TOKEN = re.compile(r"<\|([a-z]{2}|yue|haw)\|>")
_ID = re.compile(r"(?=.*\d)(?=.*[A-Za-z_-])[\w.-]{5,}", re.ASCII)


def survey_key(text: object) -> str:
    """Return the part of a transcript that may give its record a speaker, a language or times."""
    if not isinstance(text, str) or TranscriptCleaner.is_plain(text):
        return ""
    if "<|" in text or is_path(text):
        return text
    cleaned = TranscriptCleaner().clean(text.strip())
    label = labels.sure_label(cleaned) or labels.name_label(cleaned)
    return label.name if label else ""


@dataclass
class TranscriptValidator:
    """Validates the turns of one source. A turn that fails stays in its record, with its `skip`.

    Attributes:
        cleaner: Removes markup, and finds what is left.
        corpus: Has the transcript files that a manifest may name.
        read: Yields all the entries of the source.
    """

    cleaner: TranscriptCleaner
    corpus: Corpus
    read: Callable[[], Entries]

    def validated(self, source: Source) -> Source:
        """Return the source, with only what is said in its transcripts."""
        skim = source.skim and partial(self._entries, source.skim)
        return replace(source, read=partial(self._entries, source.read), skim=skim)

    def _entries(self, read: Callable[[], Entries]) -> Iterator[Record | Skip]:
        opens_with_names = cache(partial(_opens_with_names, self.read, self.cleaner))
        for entry in read():
            for each in self._with_files(entry):
                if isinstance(each, Record):
                    self._validate_record(each, opens_with_names)
                yield each

    def _with_files(self, entry: Record | Skip) -> Entries:
        if not (isinstance(entry, Record) and any(map(names_transcript_file, entry.content.turns))):
            return (entry,)
        try:
            return list(with_named_transcripts(entry, self.corpus, self.cleaner))
        except BadRecord as error:
            return (as_skip(error, entry.source, entry.place),)

    def _validate_record(self, record: Record[Conversation], opens_with_names: Callable[[], bool]) -> None:
        talk = record.content
        # A builder's own row was validated with the options of its build, which a collator does not know.
        is_validated = bool(record.rows) and record.rows[0].cells.keys() >= _PLAIN_ROW
        if is_validated and not self.cleaner.for_recognition:
            return
        if len(talk.turns) == 1 and "<|" in talk.turns[0].text:
            _read_whisper_tokens(record)
        for number, turn in enumerate(talk.turns):
            if turn.skip or turn.clip is None:
                continue
            speaker = turn.speaker
            turn.skip = self._validate_turn(turn, turn.clip, turn.place or record.source, opens_with_names)
            turn.fails_validation = turn.skip is not None
            if turn.speaker != speaker:
                record.rows = list(record.rows)
                record.rows[number] = with_cells(record.rows[number], speaker=turn.speaker)

    def _validate_turn(
        self, turn: SpeechTurn, clip: Clip, place: str, opens_with_names: Callable[[], bool]
    ) -> Skip | None:
        """Clean the turn's text, and return why it is to be left out, if it is."""
        if clip.is_half_range:
            fix = 'name the other column, as in columns={"end": "its name"}, or read to the edge of the file'
            return Invalid(place, "half of a time range", f"{fix} with validate_clips=False")
        try:
            written = only_text(turn.text, place) if turn.text[:1] in "[{(b" else turn.text
        except BadRecord as error:
            return as_skip(error, place)
        if turn.text and not written:
            return Skip(place, "no transcript", f"it is {turn.text!r}")
        turn.text = _without_id(written, clip)
        if written and not turn.text:
            detail = f"it is {written!r}; name the column with the words in columns=, {KEEP_AS_WRITTEN}"
            return Invalid(place, "transcript that is its clip's name", detail)
        if self.cleaner.is_plain(turn.text):
            return None
        turn.text = self.cleaner.clean(turn.text)
        self._take_label(turn, opens_with_names)
        if turn.text != written and not re.search(r"[\w<\[({♪♫♬♩]", turn.text):
            return Skip(place, "clip without speech", f"its transcript is {written[:60]!r}", fault=False)
        problem = self.cleaner.problem(turn.text)
        return problem.as_skip(place) if problem else None

    def _take_label(self, turn: SpeechTurn, opens_with_names: Callable[[], bool]) -> None:
        """Move the label of the turn's only speaker from its text to its `speaker`."""
        label = labels.sure_label(turn.text)
        if label is None:
            label = labels.opening(turn.text)
            is_own = label is not None and name_key(label.name) == name_key(turn.speaker)
            if not (label and (is_own or (labels.is_like_a_name(label.name) and opens_with_names()))):
                return
        written = turn.text[: label.end].strip()
        words = " ".join(re.sub(rf"(?<!\S){re.escape(written)}", " ", turn.text).split())
        if not (self.cleaner.keeps(written) or labels.has_later_label(words)):
            turn.text, turn.speaker = words, turn.speaker or label.name


def _opens_with_names(read: Callable[[], Entries], cleaner: TranscriptCleaner) -> bool:
    """Return whether most of a source's first transcripts open like `Ann:`, which one alone may do by chance."""
    records = (entry for entry in read() if isinstance(entry, Record))
    turns = list(islice((turn for record in records for turn in record.content.turns), _TURNS_COMPARED))
    named = sum(labels.name_label(cleaner.clean(turn.text)) is not None for turn in turns)
    return named > max(1, len(turns) / 2)


def _without_id(text: str, clip: Clip) -> str:
    """Return a text without its clip's id, which Kaldi writes before the words and Sphinx after them."""
    first = text[:200].partition(" ")[0]
    if not (text.endswith(")") or "\t" in first or "|" in first or (len(first) > 4 and first in clip.name)):
        return text
    name = posixpath.basename(clip.name)
    if text.startswith((f"{name}|", f"{name}\t")) and text.count("|") + text.count("\t") == 1:
        return text[len(name) + 1 :].strip()
    id = stem(name)
    if not _ID.fullmatch(id):
        return text
    if text.startswith(id) and text[len(id) : len(id) + 1] in ("", " ", "\t", "|") and text.count("|") < 2:
        return text[len(id) + 1 :].strip()
    return text.removesuffix(f"({id})").strip()


def _read_whisper_tokens(record: Record[Conversation]) -> None:
    """Take the language from a token such as `<|de|>`, and cut a whole clip into turns at Whisper's timestamps."""
    talk = record.content
    (turn,) = talk.turns
    text = turn.text.rpartition("<|startoftranscript|>")[2]
    language = _LANGUAGE_TOKEN.search(text)
    if language and not talk.language:
        talk.language = language[1]
        record.rows = [with_cells(row, language=talk.language) for row in record.rows]
    clip = turn.clip
    if turn.skip or clip is None or clip.is_segment or clip.origin is not None:
        return
    before, *parts = _TIMESTAMP.split(text)
    times = [float(time) for time in parts[::2]]
    spans = zip(times, [*times[1:], None], parts[1::2], strict=False)
    spoken = [(start, end, words.strip()) for start, end, words in spans if _has_words(words)]
    if _has_words(before) or not spoken or any(end is not None and end <= start for start, end, _ in spoken):
        return
    talk.turns = [
        replace(turn, text=words, clip=replace(clip, start=start, end=end, stated=None)) for start, end, words in spoken
    ]
    record.rows = [row for row in record.rows for _ in spoken]


def _has_words(text: str) -> bool:
    return bool(re.sub(r"<\|[^<>]{1,40}\|>", "", text).strip())
