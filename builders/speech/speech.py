"""`./builders/speech`: recordings and their transcripts, as conversations."""

from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from datasets import Audio, List, Value

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import Layout
from polycorpus.builders.corpus.media import Media
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.engine.near.sketches import Deduplicator
from polycorpus.builders.engine.scan import Scan
from polycorpus.builders.engine.selection import Selection
from polycorpus.builders.formats.archives.shards import SHARD_SUFFIX
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES
from polycorpus.builders.speech.arranging import Arranger
from polycorpus.builders.speech.clips import RECORDING_SUFFIXES, ClipFinder
from polycorpus.builders.speech.columns import COLUMNS, VOICE_PROMPT_COLUMNS
from polycorpus.builders.speech.cue_speakers import UNNAMED_CHANGE
from polycorpus.builders.speech.deduplicator import SKETCHES_KEY, ClipSketcher, clip_deduplicator
from polycorpus.builders.speech.layouts.commonvoice import CommonVoice
from polycorpus.builders.speech.layouts.fairseq import Wav2VecManifests
from polycorpus.builders.speech.layouts.fleurs import Fleurs
from polycorpus.builders.speech.layouts.id_lists import IdLists
from polycorpus.builders.speech.layouts.kaldi import Kaldi
from polycorpus.builders.speech.layouts.lhotse import LhotseCuts, LhotseSupervisions
from polycorpus.builders.speech.layouts.librispeech import LibriSpeech
from polycorpus.builders.speech.layouts.libritts import LibriTTS
from polycorpus.builders.speech.layouts.messages import unread_key_reason
from polycorpus.builders.speech.layouts.mls import MultilingualLibriSpeech
from polycorpus.builders.speech.layouts.other_tables import OtherTables
from polycorpus.builders.speech.layouts.pipe_lists import PipeList
from polycorpus.builders.speech.layouts.sidecars import SidecarFiles, Sidecars
from polycorpus.builders.speech.layouts.stm import Stm
from polycorpus.builders.speech.layouts.table import SpeechTables
from polycorpus.builders.speech.layouts.thchs import Thchs30
from polycorpus.builders.speech.layouts.webdataset import WebDataset
from polycorpus.builders.speech.options import SpeechOptions
from polycorpus.builders.speech.pairs import SIDECAR_SUFFIXES
from polycorpus.builders.speech.sounds import DecodedTurn, Sounds
from polycorpus.builders.speech.speakers import Speakers, qualify_speakers
from polycorpus.builders.speech.subtitle_languages import SubtitleLanguages
from polycorpus.builders.speech.survey import SpeechSurvey, has_times
from polycorpus.builders.speech.transcripts.markup import TranscriptCleaner
from polycorpus.builders.speech.transcripts.rivals import RivalTranscripts
from polycorpus.builders.speech.transcripts.validation import TranscriptValidator
from polycorpus.builders.speech.turns import Conversation, SpeechTurn, clips_of, record_bytes
from polycorpus.errors import BadRecord, OptionError
from polycorpus.media.levels import Levels
from polycorpus.protocol import Row, RowProcessor, length_limits, recogniser_tags, speech_task
from polycorpus.reports import Question, Skip
from polycorpus.rows.speech import format_message, speaker_number
from polycorpus.rows.text import check_text_size

Read = Callable[[], Iterable[Record | Skip]]
_LIST_SUFFIXES = (*IdLists.SUFFIXES, *Kaldi.SUFFIXES, *Stm.SUFFIXES)
_SURVEYED = 1000  # records of each source, where `speakers` spares a stream the pass over all of them


class Speech(CorpusBuilder):
    KIND = "speech"
    READS = "tables and lists of audio and text, the standard corpora, or recordings with a .txt, .srt or .json each"
    SUFFIXES = (*RECORDING_SUFFIXES, *TABLE_SUFFIXES, *SIDECAR_SUFFIXES, SHARD_SUFFIX, *_LIST_SUFFIXES)
    COLUMNS = COLUMNS
    _IDLE_MEDIA_COLUMNS = VOICE_PROMPT_COLUMNS
    PLAIN_COLUMNS = ("messages", "speakers", "training_mask", "audios")
    OPTIONS = SpeechOptions
    options: SpeechOptions
    CHUNK_RECORDS = 4
    CHUNK_GROWTH = 16
    DUPLICATES_WITHIN_SOURCE = False

    @classmethod
    def reads_rows_alone(cls, columns: Set[str], options: SpeechOptions, processor: RowProcessor | None) -> bool:
        joins_rows = "conversation_id" in columns and "messages" not in columns
        has_channels = not columns.isdisjoint(COLUMNS["channel"])
        return not (joins_rows or has_channels or options.join_clips or options.max_speaker_hours)

    def configure(self) -> None:
        if self.options.max_length and self.processor is None:
            raise OptionError("max_length counts frames, so it needs a processor.")
        if self.options.unlabelled and self.processor is not None:
            raise OptionError(
                "unlabelled=True gives rows to predict from, and a processor makes rows to train on, which need "
                "their transcripts. Leave out processor=, and pass the rows and the processor to polycorpus.predict."
            )
        self._speakers = Speakers(self.options.speakers or {})
        self._sounds = Sounds(Media(self.files, self.options), self.options)
        self._arranger = Arranger(self._sounds) if self.options.join_clips or self.options.max_speaker_hours else None
        self._shards_skimmed = 0
        self._has_segments = False
        self._rivals = RivalTranscripts()
        own_tags = recogniser_tags(self.processor)
        kept_tags = (*(self.options.keep_tags or ()), *(own_tags or ()))
        cleaner = TranscriptCleaner(kept_tags, for_recognition=own_tags is not None)
        self._cleaner = cleaner if self.options.validate_clips else None
        reads_speakers = getattr(self.processor, "reads_speakers", not self.options.unlabelled)
        self._needs_voices = bool(self._arranger) or reads_speakers
        self._survey = SpeechSurvey(trusts_manifests=self.processor is None and not self._arranger)

    def layouts(self) -> list[Layout]:
        options, finder = self.options, ClipFinder(self.files, needs_text=not self.options.unlabelled)
        spoken, translates = speech_task(self.processor)
        languages = SubtitleLanguages(options.language or "", spoken, translates, options.transcript_suffix or "")
        sidecars = Sidecars(finder, languages, self._cleaner)
        return [
            SidecarFiles(sidecars),
            CommonVoice(official_splits=options.official_splits),
            Kaldi(finder),
            LibriSpeech(finder),
            LibriTTS(finder),
            MultilingualLibriSpeech(finder),
            LhotseCuts(finder),
            Fleurs(finder),
            Wav2VecManifests(finder),
            Stm(finder),
            Thchs30(finder),
            SpeechTables(finder, validates=options.validate_clips),
            PipeList(finder),
            LhotseSupervisions(finder),
            OtherTables(finder, sidecars.has_transcript, validates=options.validate_clips),
            IdLists(finder, sidecars.has_transcript, validates=options.validate_clips),
            WebDataset(finder, options.shard_members or (), self._cleaner),
            sidecars,
        ]

    def sources(self, files: list[File]) -> list[Source]:
        """Return the layouts' sources, with the options applied to their records."""
        answered = {unread_key_reason(key) for key in self.options.ignore_message_keys or ()}
        if self.options.speakers_per or not self._needs_voices:
            answered.add(UNNAMED_CHANGE)
        manifests = {file.name: file for file in files if file.suffix != SHARD_SUFFIX}
        sources = []
        for source in super().sources(files):
            if self._cleaner:
                source = TranscriptValidator(self._cleaner, self.files, source.read).validated(source)
            read = partial(_with_options, source.read, self.options, answered)
            source = replace(source, read=read, skim=self._skim(source, answered))
            if source.name in manifests:
                text_files = (manifests[source.name], *source.files)
                source = replace(source, content_bytes=record_bytes(text_files))
            sources.append(source)
        return sources

    def _skim(self, source: Source, answered: set[str]) -> Read | None:
        """Return what the survey may read in place of the source. A speaker's number never depends on `limit`."""
        options = self.options
        if options.speakers is not None and options.limit:
            return None
        if not (self.is_stream or options.limit or source.name.endswith(".parquet")):
            return None  # a build gains little, unless it can leave embedded audio unread
        is_alike = options.speakers_per in (None, "corpus")  # or else each clip may have a speaker of its own
        if options.speakers is None or not self.is_stream:
            read = source.skim if source.skim and is_alike else source.read
            return partial(_with_options, read, options, answered)
        if source.name.endswith(SHARD_SUFFIX):
            self._shards_skimmed += 1
            if self._shards_skimmed > 1:
                return tuple
        return partial(_with_options, source.read, options, answered, _SURVEYED)

    def survey(self, records: Scan) -> None:
        given = self.options.speakers
        is_partial = self.is_sample or (self.is_stream and given is not None)
        is_compared = self._rival_filter()
        source, source_number = None, 0
        for record in records:
            if records.source is not source:
                source, source_number = records.source, source_number + 1
                if is_partial and record.rows and record.rows[0].spelling and record.content.manifest:
                    self._survey.observe_header(record.rows[0])
            self._survey.observe(source_number, record)
            self._has_segments = self._has_segments or any(clip.is_segment for clip in clips_of(record))
            if is_compared(record):
                self._rivals.observe(record.content)
        self._rivals.finish()
        if given is None:
            self._speakers = Speakers.found(self._survey.names)
        if self._needs_voices:
            for question in self._survey.speaker_questions(self._speakers, is_settled=bool(self.options.speakers_per)):
                self.ask(question.source, question.reason, question.detail, question.columns, question.role)

    def _rival_filter(self) -> Callable[[Record], bool]:
        """Return which records may be rivals. The user's functions may choose among a clip's texts, or add some."""
        options = self.options
        if self.is_batch or not options.validate_clips or options.transform or callable(options.where):
            return lambda record: False
        if not options.where:
            return lambda record: True
        selection = Selection(options, COLUMNS, own_where=False)
        return lambda record: isinstance(selection.apply(record), Record)

    def _survey_changed_records(self) -> bool:
        return False

    def arranger(self) -> Arranger | None:
        return self._arranger

    def deduplicator(self) -> Deduplicator:
        self._sounds.sketcher = ClipSketcher(has_segments=self._has_segments)
        return clip_deduplicator()

    @classmethod
    def _row_deduplicator(cls, near: bool) -> Deduplicator:
        return clip_deduplicator()

    def metadata(self) -> dict[str, Any]:
        return {"speakers": self._speakers.numbers}

    def columns(self) -> dict[str, Any]:
        part = {"type": Value("string"), "text": Value("string")}
        survey = getattr(self, "_survey", SpeechSurvey())
        conversation = {
            "messages": List({"role": Value("string"), "content": List(part)}),
            "speakers": List(Value("string")),
            "training_mask": List(Value("int8")),
            "duration": Value("float32"),
        }
        if survey.has_language:
            conversation["language"] = Value("string")
        if survey.has_times:
            conversation |= {"starts": List(Value("float64")), "durations": List(Value("float32"))}
        if self.processor is None:
            return conversation | {"audios": List(Audio(decode=False))}
        # Silence and clipping cannot be seen in codes.
        return conversation | {name: Value("float32") for name in Levels._fields}

    def prefetch(self, records: list[Record]) -> None:
        self._sounds.media.prefetch(clip.reference for record in records for clip in clips_of(record))

    def convert(self, record: Record[Conversation]) -> Iterator[Row | Skip]:
        """Yield the rows. A turn that is left out cuts the conversation, or the next would answer something unheard."""
        talk = record.content
        if not any(turn.clip for turn in talk.turns):
            raise BadRecord("no audio", "none of its messages has an audio part")
        self._rivals.check(talk)
        if self.processor is not None:
            check_text_size(*(turn.text for turn in talk.turns))
        runs: list[list[DecodedTurn]] = [[]]
        skips, survives = [], talk.is_one_recording or talk.is_joined
        for decoded in self._sounds.decode(record, self.processor):
            if isinstance(decoded, DecodedTurn):
                runs[-1].append(decoded)
            elif isinstance(decoded, Question):
                yield decoded
            elif decoded.fault and not survives:
                yield decoded
                return
            else:
                skips.append(decoded)
                if not talk.is_joined:
                    runs.append([])
        rows = [self._row(run, talk) for run in runs if any(decoded.measures for decoded in run)]
        is_one_fault = not (rows or talk.is_joined) and len({(skip.reason, skip.fault) for skip in skips}) == 1
        if is_one_fault and skips[0].fault:  # such as a missing recording
            del skips[1:]
        yield from skips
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
        turns, clips = [decoded.turn for decoded in run], [decoded for decoded in run if decoded.measures]
        starts, durations = [decoded.start for decoded in clips], [decoded.measures[0] for decoded in clips]
        if self.is_stream and talk.language and not self._survey.has_language:
            raise self.misfit(turns[0].place, "a language", "pass language=")
        if self.is_stream and not self._survey.has_times and has_times(talk):
            raise self.misfit(turns[0].place, "the times of its turns")
        return {
            "messages": [self._message(turn) for turn in turns],
            "speakers": [turn.speaker for turn in turns],
            "training_mask": [int(turn.trained) for turn in turns],
            "duration": sum(durations),
            "language": talk.language or None,
            "starts": None if None in starts else starts,
            "durations": durations,
            "audios": [decoded.audio for decoded in clips],
            "_measures": [decoded.measures for decoded in clips],
            SKETCHES_KEY: [decoded.sketch for decoded in clips if decoded.sketch],
        }

    def _message(self, turn: SpeechTurn) -> Row:
        """Return a turn's message. Only the whole corpus can number a name, so a collator's row keeps the name."""
        has_audio = turn.clip is not None
        is_name = bool(turn.speaker) and turn.number is None and speaker_number(turn.speaker) is None
        is_new = self.is_sample and self.options.speakers is None and turn.speaker not in self._speakers.numbers
        needs_number = is_new and getattr(self.processor, "reads_speakers", True)
        if needs_number and (is_name or self._speakers.is_taken_by_name(self._number(turn))):
            raise self.misfit(turn.place, f"the speaker {turn.speaker!r}", "number all the speakers with speakers=")
        if is_name and (is_new or self.is_batch):
            return format_message(0, turn.text, has_audio) | {"role": turn.speaker}
        return format_message(self._number(turn), turn.text, has_audio)

    def _number(self, turn: SpeechTurn) -> int:
        number = self._speakers.number(turn.speaker, turn.number)
        if number is None:
            raise OptionError(f"{turn.place}: the speaker {turn.speaker!r} is not in `speakers`. Add a number for it.")
        return number


def _with_options(
    read: Read, options: SpeechOptions, answered: set[str], most: int | None = None
) -> Iterator[Record | Skip]:
    """Yield a layout's entries with the speakers and the language that the options ask for.

    Args:
        read: Yields the entries.
        options: The builder's options.
        answered: The reasons of the questions to drop.
        most: How many entries to read, if not all.
    """
    for entry in islice(read(), most):
        if isinstance(entry, Record):
            qualify_speakers(entry, options.speakers_per)
            talk = entry.content
            talk.language = talk.language or options.language or ""
        if not (isinstance(entry, Question) and entry.reason in answered):
            yield entry


def _measured(row: Row) -> Row:
    """Return a processed row without its samples, but with how long, how quiet and how clipped they were."""
    durations, peaks, clipped = zip(*row["_measures"], strict=True) if row["_measures"] else ((), (), ())
    levels = {"peak": min(peaks, default=None), "clipped": max(clipped, default=None)}
    return row | levels | {"duration": sum(durations), "audios": None}
