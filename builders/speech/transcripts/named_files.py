"""Manifests that give the path of a transcript in the place of its words."""

from collections.abc import Iterator

from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.speech.columns import LANGUAGE_COLUMNS
from polycorpus.builders.speech.cues import cue_turns
from polycorpus.builders.speech.layouts.transcript_files import read_transcript
from polycorpus.builders.speech.recordings import recording_records
from polycorpus.builders.speech.rewriting import TurnRow
from polycorpus.builders.speech.transcripts.markup import TEXT_SUFFIXES, TranscriptCleaner, is_path
from polycorpus.builders.speech.turns import Conversation, SpeechTurn, with_cells
from polycorpus.errors import BadRecord, InvalidRecord, TransientError
from polycorpus.reports import Skip
from polycorpus.rows.speech import TEXT_COLUMNS

_REASON = "transcript that is a file's path"


def names_transcript_file(turn: SpeechTurn) -> bool:
    """Return whether the turn's text may be the path of a transcript."""
    return turn.text[-6:].lower().endswith(TEXT_SUFFIXES) and turn.clip is not None and not turn.skip


def with_named_transcripts(
    record: Record[Conversation], corpus: Corpus, cleaner: TranscriptCleaner
) -> Iterator[Record | Skip]:
    """Yield the record with the words of the files that it names, or the records of a recording with subtitles.

    Raises:
        BadRecord: A file is missing or unreadable, or it cannot be the transcript of its clip.
    """
    talk = record.content
    for turn in filter(names_transcript_file, talk.turns):
        if talk.manifest is None or turn.clip is None:
            continue
        try:
            file = corpus.resolve(turn.text, talk.manifest)
        except TransientError:
            raise
        except BadRecord as error:
            if is_path(turn.text):
                raise InvalidRecord(_REASON, f"{turn.text[-80:]!r} cannot be read: {error.reason}") from error
            continue  # a sentence that ends in a file's name
        transcript = read_transcript(file)
        record.files = [*record.files, file]
        audio = turn.clip.file
        if turn.clip.is_segment or (transcript.cues is not None and (audio is None or len(talk.turns) > 1)):
            raise InvalidRecord(_REASON, f"{file.name} cannot be fitted to a part of a recording; give the words")
        if transcript.cues and audio:
            turns, questions = cue_turns(transcript.cues, audio, cleaner)
            yield from questions
            has_own_speakers = any(each.speaker for each in turns)
            language = talk.language or transcript.language
            spoken = [_turn_row(each, turn, record, language) for each in turns]
            whole = Conversation([], talk.manifest, has_own_speakers=has_own_speakers)
            yield from recording_records(spoken, whole, record.id, [file])
            return
        turn.text = transcript.text or (transcript.row.text(*TEXT_COLUMNS) if transcript.row else "")
        if not turn.text:
            raise BadRecord("no transcript", f"{file.name} has no text")
    yield record


def _turn_row(cue: SpeechTurn, whole: SpeechTurn, record: Record[Conversation], language: str) -> TurnRow:
    """Return a turn of the subtitles, with what the manifest says of their recording."""
    for each in (cue, *cue.fragments):
        each.speaker, each.trained = each.speaker or whole.speaker, whole.trained
        if each.clip and whole.clip:
            each.clip.channels, each.clip.last_channel = whole.clip.channels, whole.clip.last_channel
    return TurnRow(cue, with_cells(record.rows[0], speaker=cue.speaker, **{LANGUAGE_COLUMNS[0]: language}))
