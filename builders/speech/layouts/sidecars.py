"""Audio whose transcript is a file of its own: text, JSON as in WebDataset shards, or cues with times.

DailyTalk names its clips `{turn}_{speaker}_d{dialogue}`.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.corpus.sidecars import lone_sidecars
from polycorpus.builders.formats import spans
from polycorpus.builders.formats.cue import Cue
from polycorpus.builders.formats.subtitles import SUBTITLE_SUFFIXES
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.speech.cells import transcript_of
from polycorpus.builders.speech.clips import RECORDING_SUFFIXES, ClipFinder
from polycorpus.builders.speech.columns import COLUMNS, LANGUAGE_COLUMNS, speaker_of
from polycorpus.builders.speech.cues import cue_turns
from polycorpus.builders.speech.layouts.rttm import name_speakers
from polycorpus.builders.speech.layouts.timit import is_timit, timit_cells
from polycorpus.builders.speech.layouts.transcript_files import is_plain_sentence, read_transcript
from polycorpus.builders.speech.layouts.vctk import one_microphone, vctk_speaker
from polycorpus.builders.speech.layouts.whisper import SEGMENT_TABLE_SUFFIXES
from polycorpus.builders.speech.nesting import unnested
from polycorpus.builders.speech.pairs import SIDECAR_SUFFIXES, Pair, Sidecar, dailytalk_turn, find_sidecars
from polycorpus.builders.speech.recordings import recording_records
from polycorpus.builders.speech.rewriting import (
    TurnRow,
    is_rewritten,
    record_ids,
    rewrite,
    rewrite_conversation,
    turn_columns,
)
from polycorpus.builders.speech.subtitle_languages import SubtitleLanguages
from polycorpus.builders.speech.transcripts.markup import TranscriptCleaner
from polycorpus.builders.speech.turns import (
    Clip,
    Conversation,
    SpeechTurn,
    as_record,
    clips_of,
    record_bytes,
    with_cells,
)
from polycorpus.errors import BadRecord, TransientError
from polycorpus.reports import Question, Skip
from polycorpus.rows.speech import TEXT_COLUMNS


class Sidecars:
    """Loose recordings. Where there is a manifest, only those with a transcript of their own join its clips."""

    def __init__(self, finder: ClipFinder, languages: SubtitleLanguages, cleaner: TranscriptCleaner | None) -> None:
        self.finder, self.languages, self.cleaner = finder, languages, cleaner
        self._audio: list[File] = []
        self._sidecars: dict[File, list[Sidecar]] = {}

    def has_transcript(self, audio: File) -> bool:
        return audio in self._sidecars

    def pair(self, corpus: Corpus, files: Unclaimed) -> None:
        """Take the recordings and their transcripts."""
        self._audio = one_microphone(files.take(files.with_suffix(*RECORDING_SUFFIXES)))
        self._sidecars = find_sidecars(corpus, self._audio, files.with_suffix(*SIDECAR_SUFFIXES))
        paired = files.take(each.file for some in self._sidecars.values() for each in some)
        timed = {stem(file.path) for file in paired if file.suffix in (*SUBTITLE_SUFFIXES, ".json")}
        files.take(file for file in files.with_suffix(".tsv") if stem(file.path) in timed)  # Whisper writes one too

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        if self.finder.needs_text and not (self._sidecars or _has_text_in_paths(corpus)):
            files.require_source()
        audio = [file for file in self._audio if file in self._sidecars or not files.manifests]
        pairs = [Pair(file, self._sidecars.get(file, [])) for file in audio]
        pairs += [Pair(None, [Sidecar(file)]) for file in self._lone_transcripts(files)]
        if not pairs:
            return
        reader = PairReader(pairs, self.finder, self.cleaner, self.languages, list(files.manifests))
        has_json = any(each.file.suffix == ".json" for some in self._sidecars.values() for each in some)
        yield Source(
            "",
            reader.read,
            turn_columns(self.finder) | {role: COLUMNS[role] for role in ("start", "end", "channel")},
            joins_tables=has_json or is_rewritten(self.finder),
            skim=partial(reader.read, skim=not is_rewritten(self.finder)),
            content_bytes=record_bytes(each.file for pair in pairs for each in pair.sidecars),
        )

    def _lone_transcripts(self, files: Unclaimed) -> list[File]:
        """Return the transcripts whose audio is missing."""
        others = files.with_suffix(*SUBTITLE_SUFFIXES, ".txt", ".lab")
        if not others:
            return []
        paired = {audio: [each.file for each in some] for audio, some in self._sidecars.items()}
        lone = set(lone_sidecars(others, paired))
        lone.update(file for file in others if file.suffix == ".txt" and dailytalk_turn(file.name))
        return [file for file in others if file in lone or file.suffix in SUBTITLE_SUFFIXES]


@dataclass
class SidecarFiles:
    """Takes the files of `Sidecars` before any other layout looks at them, although their source comes last."""

    sidecars: Sidecars

    def reserve(self, corpus: Corpus, files: Unclaimed) -> None:
        self.sidecars.pair(corpus, files)

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterable[Source]:
        return ()


@dataclass
class PairReader:
    """Reads recordings with their transcripts."""

    pairs: list[Pair]
    finder: ClipFinder
    cleaner: TranscriptCleaner | None
    languages: SubtitleLanguages = SubtitleLanguages()
    manifests: Sequence[Source] = ()  # the clips that these name are left to them

    def read(self, *, skim: bool = False) -> Iterator[Record | Skip]:
        """Yield the records. With `skim`, yield only one plain sentence of each speaker and folder."""
        seen: set[tuple[str, str]] = set()
        for key, turns in self._conversations():
            likeness = _likeness(*turns[0]) if skim else None
            if likeness in seen:
                continue
            try:
                for entry in self._read(key, turns):
                    if likeness is not None and isinstance(entry, Record):
                        seen.add(likeness)
                    yield entry
            except BadRecord as error:
                yield as_skip(error, key)

    @cached_property
    def _unlisted(self) -> list[Pair]:
        """The pairs whose clips no manifest names."""
        if not (self.manifests and any(pair.audio for pair in self.pairs)):
            return self.pairs
        records = (entry for manifest in self.manifests for entry in manifest.read() if isinstance(entry, Record))
        named = {clip.file.path for record in records for clip in clips_of(record) if clip.file}
        return [pair for pair in self.pairs if not (pair.audio and pair.audio.path in named)]

    @cached_property
    def _needs_no_transcripts(self) -> bool:
        """Whether the paths hold the text, or `transform=` makes it of them in a corpus that has no transcripts."""
        options = self.finder.corpus.columns
        if _has_text_in_paths(self.finder.corpus) or not self.finder.needs_text:
            return True
        if options is None or options.pattern is None or options.transformer is None:
            return False
        return not any(audio and sidecars for audio, sidecars in self.pairs)

    def _conversations(self) -> Iterator[tuple[str, list[tuple[str, Pair]]]]:
        """Yield each conversation's key, and its pairs with the speakers that their names tell."""
        dialogues = cache(partial(_dialogues, self._unlisted))  # a pass that most corpora never need
        for pair in self._unlisted:
            place = _place_in_dialogue(pair)
            if place is None:
                yield pair.name, [("", pair)]
            elif place[0] in dialogues():  # a dialogue comes at its first file
                yield place[0], dialogues().pop(place[0])

    def _read(self, key: str, entries: list[tuple[str, Pair]]) -> Iterator[Record | Skip]:
        spoken: list[TurnRow] = []
        files: list[File] = []
        for speaker, pair in entries:
            audio, sidecars = self._chosen(pair)
            row, text = TableRow(sidecars[0].file.name if sidecars else audio.name, {}), None
            for number, (file, tag) in enumerate(sidecars):
                transcript = read_transcript(file)
                if transcript.cues is not None and not speaker:
                    rttm = next((each.file for each in pair.sidecars if each.file.suffix == ".rttm"), None)
                    language, others = transcript.language or tag, sidecars[number + 1 :]
                    yield from self._recording(audio, file, transcript.cues, language, others, rttm)
                    return
                if transcript.row:
                    row = transcript.row
                    files.append(file)
                if transcript.text is not None:
                    text = transcript.text
                    files.append(file)
                    break
            turn, full_row = _clip_turn(audio, speaker, text, row)
            options = sidecars[0].file if sidecars else replace(audio, columns=self.finder.corpus.columns)
            made = rewrite(turn, full_row, options, self.finder)
            if self.finder.needs_text and not all(each.turn.text or each.turn.skip for each in made):
                raise _no_transcript(audio, files[-1].name if files else row.place, row, text)
            spoken += made
        is_dialogue = bool(entries[0][0])
        if is_dialogue:
            yield _record(spoken, key, key, files)
            return
        for each, id in zip(spoken, record_ids(spoken, full_row, stem(key)), strict=True):
            yield each.turn.skip or _record([each], key, id, files)

    def _chosen(self, pair: Pair) -> tuple[File, list[Sidecar]]:
        """Return the audio, and the transcripts to read. Raises `BadRecord` if either is missing."""
        audio, sidecars = pair
        if audio is None:
            raise BadRecord("missing file", "no audio of its name is among the files given", sidecars[0].file.name)
        if not (sidecars or self._needs_no_transcripts):
            fix = 'add a .txt or .srt of the same name, or a table; one with no header needs columns=["audio", "text"]'
            raise BadRecord("no transcript", fix, audio.name)
        return audio, self.languages.choose([each for each in sidecars if each.file.suffix != ".rttm"], audio)

    def _recording(
        self, audio: File, file: File, cues: list[Cue], language: str, others: list[Sidecar], rttm: File | None
    ) -> Iterator[Record | Skip]:
        """Yield the records of a recording whose transcript has times."""
        files = [file]
        if rttm and not any(cue.speaker for cue in cues):
            name_speakers(cues, rttm)
            files.append(rttm)
        turns, questions = cue_turns(cues, audio, self.cleaner)
        if not turns:
            raise BadRecord("no transcript", f"{file.name} has no cues", audio.name)
        yield from questions
        for other, _ in others:
            if _differs(other, turns, audio, self.cleaner):
                fix = f'{file.name} has other words; remove one, or choose, as in transcript_suffix="{other.suffix}"'
                yield Question(other.name, "transcripts of one recording that differ", fix)
        spoken: list[TurnRow] = []
        for turn in turns:
            row = TableRow(turn.place, {"speaker": turn.speaker, "text": turn.text, "language": language})
            spoken.append(TurnRow(turn, row))
        spoken = rewrite_conversation(spoken, file, self.finder)
        yield from recording_records(spoken, Conversation([], has_own_speakers=True), stem(audio.name), files)


def _has_text_in_paths(corpus: Corpus) -> bool:
    return corpus.columns is not None and corpus.columns.pattern is not None and "text" in corpus.path_columns


def _clip_turn(audio: File, speaker: str, text: str | None, row: TableRow) -> TurnRow:
    """Return the turn of a whole clip. The speaker in its name and the text in its .txt win over its JSON `row`."""
    cells = {"speaker": speaker or speaker_of(row) or vctk_speaker(audio), "text": text or transcript_of(row)}
    cells |= timit_cells(audio, cells["text"])
    turn = SpeechTurn(cells["speaker"], cells["text"], _clip(audio, unnested(row)))
    return TurnRow(turn, with_cells(row, **cells))


def _clip(audio: File, row: TableRow) -> Clip:
    """Return the stretch and the channel that a JSON sidecar names. A lone time, or a date, names no stretch."""
    clip = Clip(audio.name, audio, stated=spans.stated_seconds(row))
    if not row.cells:
        return clip
    if clip.stated and row.get(*spans.START) is not None:
        with suppress(BadRecord):
            stretch = Clip(audio.name, audio)
            spans.read_span(stretch, row, is_cut_elsewhere=False)
            clip = stretch if stretch.start or row.get(*spans.END) is not None else clip
    cell = str(row.get(*spans.CHANNEL)).strip()
    channel = spans.channel_numbers([cell]).get(cell)
    if channel is not None:
        number = spans.written_channel(cell)
        clip.may_be_mono = True
        if number is None or row.get(*spans.CHANNELS_FROM_0) is not None:
            clip.channels = (channel if number is None else number,)
        else:
            clip.channels, clip.last_channel = (max(number - 1, 0),), number
    return clip


def _no_transcript(audio: File, name: str, row: TableRow, text: str | None) -> BadRecord:
    found = "is empty"
    if row.cells and text is None and row.cells.keys().isdisjoint(TEXT_COLUMNS):
        found = f'has {", ".join(row.header.values())}; pass columns={{"text": ...}}'
    return BadRecord("no transcript", f"{name} {found}", audio.name)


def _record(spoken: list[TurnRow], key: str, id: str, files: list[File]) -> Record:
    rows = [each.row for each in spoken]
    talk = Conversation([each.turn for each in spoken], None, rows[0].text(*LANGUAGE_COLUMNS))
    return as_record(talk, rows, key, id, key, files)


def _place_in_dialogue(pair: Pair) -> tuple[str, int, str] | None:
    """Return the dialogue's key, the turn's number and its speaker, for a pair that is named as in DailyTalk."""
    name = dailytalk_turn(pair.name)
    if name is None:
        return None
    return posixpath.join(posixpath.dirname(pair.name), f"d{name[3]}"), int(name[1]), name[2]


def _dialogues(pairs: list[Pair]) -> dict[str, list[tuple[str, Pair]]]:
    places = zip(map(_place_in_dialogue, pairs), pairs, strict=True)
    placed = [(place, pair) for place, pair in places if place]
    dialogues: dict[str, list[tuple[str, Pair]]] = {}
    for (key, _, speaker), pair in sorted(placed, key=lambda each: each[0][1]):
        dialogues.setdefault(key, []).append((speaker, pair))
    return dialogues


def _likeness(speaker: str, pair: Pair) -> tuple[str, str] | None:
    """Return all that a survey learns from a clip with a plain sentence, or None if it may be anything else."""
    audio, sidecars = pair
    if speaker or not (audio and sidecars) or sidecars[0].file.suffix not in (".txt", ".lab") or is_timit(audio):
        return None
    content = sidecars[0].file.quick_bytes()
    if content is None or not is_plain_sentence(content):
        return None
    return audio.name.rpartition("/")[0], vctk_speaker(audio)


def _differs(file: File, turns: list[SpeechTurn], audio: File, cleaner: TranscriptCleaner | None) -> bool:
    """Return whether the file has other words. A recogniser writes several formats, and people correct one."""
    if file.suffix in SEGMENT_TABLE_SUFFIXES:  # those are for programs to read
        return False
    try:
        transcript = read_transcript(file)
        cues = transcript.cues
        if transcript.text is not None:
            lines = enumerate(file.read_text().splitlines())
            cues = [Cue("", 9 * number, 9 * number + 1, [line]) for number, line in lines]
    except TransientError:
        raise
    except BadRecord:
        return False
    return cues is not None and _letters(cue_turns(cues, audio, cleaner)[0]) != _letters(turns)


def _letters(turns: list[SpeechTurn]) -> str:
    return re.sub(r"\W+", "", "".join(turn.text for turn in turns)).casefold()
