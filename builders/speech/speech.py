"""`./builders/speech`: recordings and their transcripts, as conversations."""

from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from datasets import Audio, List, Value

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.media import Media
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.formats.archives.shards import SHARD_SUFFIX
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES
from polycorpus.builders.speech.arranging import Arranger
from polycorpus.builders.speech.clips import RECORDING_SUFFIXES
from polycorpus.builders.speech.cues import UNNAMED_CHANGE
from polycorpus.builders.speech.layouts.messages import unread_key_reason
from polycorpus.builders.speech.layouts.table import COLUMNS, Table
from polycorpus.builders.speech.options import SpeechOptions
from polycorpus.builders.speech.pairs import SIDECAR_SUFFIXES
from polycorpus.builders.speech.sounds import DecodedTurn, Sounds
from polycorpus.builders.speech.sources import find_sources, layout_of
from polycorpus.builders.speech.speakers import Speakers, qualify_speakers
from polycorpus.builders.speech.subtitle_languages import SubtitleLanguages
from polycorpus.builders.speech.survey import Survey, has_times, validate_turn
from polycorpus.builders.speech.turns import Conversation, Turn, clips_of
from polycorpus.errors import BadRecord, OptionError
from polycorpus.media.levels import Levels
from polycorpus.protocol import Row, RowProcessor, length_limits, speech_task
from polycorpus.reports import Question, Skip
from polycorpus.rows.speech import format_message, speaker_number
from polycorpus.rows.text import check_text_size

_SURVEYED = 1000  # records of each source, where `speakers` spares the pass over all of them


class Speech(CorpusBuilder):
    KIND = "speech"
    READS = "tables and lists of audio and text, the standard corpora, or recordings with a .txt, .srt or .json each"
    SUFFIXES = (*RECORDING_SUFFIXES, *TABLE_SUFFIXES, *SIDECAR_SUFFIXES, SHARD_SUFFIX, ".list", ".scp", "")
    COLUMNS = COLUMNS
    PLAIN_COLUMNS = ("messages", "speakers", "training_mask", "audios")
    OPTIONS = SpeechOptions
    options: SpeechOptions
    CHUNK_RECORDS = 4
    CHUNK_GROWTH = 16
    DUPLICATES_WITHIN_SOURCE = False

    @classmethod
    def reads_rows_alone(cls, columns: Set[str], options: SpeechOptions, processor: RowProcessor | None) -> bool:
        joins_rows = "conversation_id" in columns and "messages" not in columns
        return not (joins_rows or "channel" in columns or options.join_clips or options.max_speaker_hours)

    def configure(self) -> None:
        if self.options.max_length and self.processor is None:
            raise OptionError("max_length counts frames, so it needs a processor.")
        self._speakers = Speakers(self.options.speakers or {})
        self._sounds = Sounds(Media(self.files, self.options), self.options)
        self._arranger = Arranger(self._sounds) if self.options.join_clips or self.options.max_speaker_hours else None
        self._inputs: list[Source] = []
        self._needs_voices = bool(self._arranger) or getattr(self.processor, "reads_speakers", True)
        self._survey = Survey(trusts_manifests=self.processor is None and not self._arranger)

    def sources(self, files: list[File]) -> list[Source]:
        spoken, translates = speech_task(self.processor)
        languages = SubtitleLanguages(
            self.options.language or "", spoken, translates, self.options.transcript_suffix or ""
        )
        found = find_sources(files, self.files, self.options, languages)
        self._inputs += found
        answered = {unread_key_reason(key) for key in self.options.ignore_message_keys or ()}
        if self.options.speakers_per or not self._needs_voices:
            answered.add(UNNAMED_CHANGE)
        return [replace(source, read=partial(_validated, source.read, self.options, answered)) for source in found]

    def survey(self, records: Iterator[Record]) -> None:
        """Of all the sources, so that a speaker's number does not depend on `where` or `limit`."""
        given, per = self.options.speakers, self.options.speakers_per
        for number, source in enumerate(self._inputs):
            read, layout = source.read, layout_of(source)
            if self.is_sample and isinstance(layout, Table):  # later rows may fill these columns
                self._survey.has_times |= "starts" in layout.header
                self._survey.has_language |= not layout.header.keys().isdisjoint(COLUMNS["language"])
            if layout and per in (None, "corpus"):
                if isinstance(layout, Table):
                    layout = replace(layout, is_skimmed=layout.manifest.suffix == ".parquet")
                read = partial(layout.sample, self._survey.names) if given is None else layout.read
            elif given is not None and number and source.name.endswith(SHARD_SUFFIX):
                continue
            for entry in islice(_settled(read, self.options), None if given is None else _SURVEYED):
                if isinstance(entry, Record):
                    self._survey.observe(number, entry)
        if given is None:
            self._speakers = Speakers.found(self._survey.names)
        for question in self._survey.speaker_questions(self._speakers, is_settled=bool(per)):
            if self._needs_voices:
                self.ask(question.source, question.reason, question.detail, question.columns, question.role)

    def arranger(self) -> Arranger | None:
        return self._arranger

    def metadata(self) -> dict[str, Any]:
        return {"speakers": self._speakers.numbers}

    def columns(self) -> dict[str, Any]:
        part, survey = {"type": Value("string"), "text": Value("string")}, getattr(self, "_survey", Survey())
        conversation = {
            "messages": List({"role": Value("string"), "content": List(part)}),
            "speakers": List(Value("string")),
            "training_mask": List(Value("int8")),
            "duration": Value("float32"),
            **({"language": Value("string")} if survey.has_language else {}),
            **({"starts": List(Value("float64")), "durations": List(Value("float32"))} if survey.has_times else {}),
        }
        if self.processor is None:
            return conversation | {"audios": List(Audio(decode=False))}
        # Silence and clipping cannot be seen in codes.
        return conversation | {name: Value("float32") for name in Levels._fields}

    def prefetch(self, records: list[Record]) -> None:
        self._sounds.media.prefetch(clip.reference for record in records for clip in clips_of(record))

    def convert(self, record: Record[Conversation]) -> Iterator[Row | Skip]:
        """A turn that is left out cuts the conversation, or the next would answer something that it never heard."""
        talk = record.content
        if not any(turn.clip for turn in talk.turns):
            raise BadRecord("no audio", "none of its messages has an audio part")
        if self.processor is not None:
            check_text_size(*(turn.text for turn in talk.turns))
        runs: list[list[DecodedTurn]] = [[]]
        skips, survives = [], talk.is_one_recording or talk.is_joined
        for heard in self._sounds.hear(record, self.processor):
            if isinstance(heard, DecodedTurn):
                runs[-1].append(heard)
            elif isinstance(heard, Question):
                yield heard
            elif heard.fault and not survives:
                yield heard
                return
            else:
                skips.append(heard)
                runs += [] if talk.is_joined else [[]]
        rows = [self._row(run, talk) for run in runs if any(heard.measures for heard in run)]
        is_one_fault = not (rows or talk.is_joined) and len({(skip.reason, skip.fault) for skip in skips}) == 1
        yield from skips[:1] if is_one_fault and skips[0].fault else skips  # such as a missing recording
        for number, row in enumerate(rows):
            yield row | {"id": f"{record.id}#{number}"} if len(rows) > 1 else row

    def finish(self, record: Record[Conversation], row: Row) -> Iterator[Row | Skip]:
        asked, limits = self.options.max_length, length_limits(self.processor)
        limit = asked or limits.row
        if self.processor is None or not limit or row["length"] <= limit:
            yield _measured(row)
            return
        pieces = list(self.processor.cut_row(row | {"left_out": []}, limit))
        for number, piece in enumerate(pieces):
            yield from (Skip(record.source, part.reason, part.detail, False) for part in piece.get("left_out", ()))
            # A conversation that a subclass's tokens keep whole can still be cut by the collator.
            most = asked or (limits.turn if len(piece["_measures"]) == 1 else None)
            if most and piece["length"] > most:
                detail = f"{piece['length']} frames in {record.id}; cut the clip, or raise max_length"
                yield Skip(record.source, "turn longer than max_length", detail)
            else:
                yield _measured(piece) | {"id": f"{row['id']}#{number}" if len(pieces) > 1 else row["id"]}

    def _row(self, run: list[DecodedTurn], talk: Conversation) -> Row:
        turns, clips = [heard.turn for heard in run], [heard for heard in run if heard.measures]
        starts, durations = [heard.start for heard in clips], [heard.measures[0] for heard in clips]
        if self.is_sample and talk.language and not self._survey.has_language:
            raise self.misfit(turns[0].place, "a language", "pass language=")
        if self.is_sample and not self._survey.has_times and has_times(talk):
            raise self.misfit(turns[0].place, "the times of its turns")
        return {
            "messages": [self._message(turn) for turn in turns],
            "speakers": [turn.speaker for turn in turns],
            "training_mask": [int(turn.trained) for turn in turns],
            "duration": sum(durations),
            "language": talk.language or None,
            "starts": None if None in starts else starts,
            "durations": durations,
            "audios": [heard.audio for heard in clips],
            "_measures": [heard.measures for heard in clips],
        }

    def _message(self, turn: Turn) -> Row:
        """Only the whole corpus can number a name. A processor that needs a number raises if it gets the name."""
        is_name = bool(turn.speaker) and turn.number is None and speaker_number(turn.speaker) is None
        is_new = self.is_sample and self.options.speakers is None and self._speakers.number(turn.speaker) is None
        if is_name and is_new and getattr(self.processor, "reads_speakers", True):
            raise self.misfit(turn.place, f"the speaker {turn.speaker!r}", "number all the speakers with speakers=")
        if is_name and (is_new or self.is_batch):
            return format_message(0, turn.text, turn.clip is not None) | {"role": turn.speaker}
        return format_message(self._number(turn), turn.text, turn.clip is not None)

    def _number(self, turn: Turn) -> int:
        number = self._speakers.number(turn.speaker, turn.number)
        if number is None:
            raise OptionError(f"{turn.place}: the speaker {turn.speaker!r} is not in `speakers`. Add a number for it.")
        return number


def _settled(read: Callable[[], Iterable[Record | Skip]], options: SpeechOptions) -> Iterator[Record | Skip]:
    """A layout's records, with what the options say of their speakers and language."""
    for entry in read():
        if isinstance(entry, Record):
            qualify_speakers(entry, options.speakers_per)
            entry.content.language = entry.content.language or options.language or ""
        yield entry


def _validated(
    read: Callable[[], Iterable[Record | Skip]], options: SpeechOptions, answered: set[str]
) -> Iterator[Record | Skip]:
    """Mark the turns that fail validation, and drop the questions whose reasons are `answered`."""
    for entry in _settled(read, options):
        if isinstance(entry, Record) and options.validate_clips:
            for turn in entry.content.turns:
                turn.skip = turn.skip or validate_turn(turn, turn.place or entry.source)
        if not (isinstance(entry, Question) and entry.reason in answered):
            yield entry


def _measured(row: Row) -> Row:
    """A processed row keeps no samples, but how long, how quiet and how clipped they were."""
    durations, peaks, clipped = zip(*row["_measures"], strict=True) if row["_measures"] else ((), (), ())
    levels = {"peak": min(peaks, default=None), "clipped": max(clipped, default=None)}
    return row | levels | {"duration": sum(durations), "audios": None}
