"""A table's row that holds a whole conversation, as csm-hf's files and our own plain rows do."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.speech.columns import LANGUAGE_COLUMNS
from polycorpus.builders.speech.rewriting import TurnRow, with_path
from polycorpus.builders.speech.turns import Clip, Conversation, SpeechTurn, as_record, with_cells
from polycorpus.errors import BadRecord
from polycorpus.reports import Question, Skip
from polycorpus.rows.marks import read_flag
from polycorpus.rows.speech import AUDIO_COLUMNS, parse_message, parse_training_mask, speaker_number

ClipOf = Callable[[Any, TableRow], Clip]
_UNREAD_KEYS = ("tool_calls", "function_call", "reasoning", "reasoning_content", "thinking", "audio", "speaker", "name")


def messages_record(row: TableRow, manifest: File, clip_of: ClipOf, *, needs_text: bool) -> Record | Skip:
    """Return the record of a row with `messages`. `clip_of` gets an audio cell, and the part that it belongs to."""
    if not isinstance(row.cells["messages"], list):
        raise BadRecord("malformed record", "`messages` must be a list")
    if row.get("label") is False or read_flag(row.get("kto_tag"), "kto_tag") is False:
        return Skip(row.place, "undesirable answer", "it is marked as one, and so is no target", fault=False)
    turns = _turns(row, clip_of, needs_text)
    rows = [with_cells(row, **{"speaker": turn.speaker, "text": turn.text} | _own(row)) for turn in turns]
    for number, turn in enumerate(turns):
        if turn.clip:
            turns[number], rows[number] = with_path(TurnRow(turn, rows[number]), manifest)
    first_spoken = next((each for turn, each in zip(turns, rows, strict=True) if turn.clip), row)
    if manifest.columns and manifest.columns.pattern:  # a message of text alone has no path of its own
        keys = manifest.columns.spelling(tuple(manifest.columns.pattern.names))
        shared = {key: first_spoken.get(key) for key in keys}
        rows = [with_cells(each, **{key: shared[key] for key in keys if key not in each.cells}) for each in rows]
    talk = Conversation(turns, manifest, first_spoken.text(*LANGUAGE_COLUMNS))
    return as_record(talk, rows, row.place, row.text("id", "conversation_id"), row.text("conversation_id"))


def _turns(row: TableRow, clip_of: ClipOf, needs_text: bool) -> list[SpeechTurn]:
    messages = [parse_message(message) for message in row.cells["messages"]]
    spoken = sum(message.audio_part is not None for message in messages)
    if row.get("audios") is not None and not _is_list_of(row.get("audios"), spoken):
        raise BadRecord("audios do not match the messages", "`audios` needs an entry for each audio part")
    audios = iter(_list_cell(row, "audios", spoken))
    origins = iter(_list_cell(row, "starts", spoken))
    names = _list_cell(row, "speakers", len(messages))
    mask = parse_training_mask(row.get("training_mask"), len(messages))
    turns: list[SpeechTurn] = []
    for message, name, trained in zip(messages, names, mask, strict=True):
        turn = SpeechTurn(message.speaker, message.text, None, trained and message.trained, row.place)
        number = speaker_number(message.speaker)
        if isinstance(name, str) and number is not None:
            turn.speaker, turn.number = name, number
        if message.audio_part is not None:
            part = TableRow(row.place, dict(message.audio_part))
            turn.clip = clip_of(next(audios) or part.get("url", *AUDIO_COLUMNS), part)
            origin = next(origins)
            if isinstance(origin, int | float):
                turn.clip.origin = origin
            if needs_text and not (message.text.strip() or _ends_with_text_of(turns, turn.speaker)):
                raise BadRecord("no transcript", "a message has audio but no text", turn.clip.name)
        turns.append(turn)
    return turns


def _list_cell(row: TableRow, name: str, count: int) -> list[Any]:
    """Return the cell if it is a list of `count` items, and otherwise as many Nones."""
    return row.cells[name] if _is_list_of(row.get(name), count) else [None] * count


def message_questions(row: TableRow) -> Iterator[Question]:
    messages = row.cells["messages"] if isinstance(row.cells["messages"], list) else []
    for key in _UNREAD_KEYS:
        if any(isinstance(each, Mapping) and each.get(key) for each in messages):
            fix = f'move it into `role` (the speaker) or `content`, or pass ignore_message_keys=["{key}"]'
            yield Question(row.place, unread_key_reason(key), fix)


def unread_key_reason(key: str) -> str:
    return f"a message's `{key}` is not read"


def _ends_with_text_of(turns: list[SpeechTurn], speaker: str) -> bool:
    """Return whether the last turn so far is this speaker's text without audio, which the next clip may then say."""
    last = turns[-1] if turns else None
    return last is not None and last.clip is None and last.speaker == speaker and bool(last.text.strip())


def _own(row: TableRow) -> dict[str, Any]:
    return {name: row.cells[name] for name in ("speaker", "text") if row.get(name) is not None}


def _is_list_of(cell: Any, count: int) -> bool:
    return isinstance(cell, list) and len(cell) == count
