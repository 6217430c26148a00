"""A table's row that holds a whole conversation, as csm-hf's files and our own plain rows do."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from polycorpus.builders.corpus.records import Record
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.speech.turns import Clip, Conversation, Turn, as_record, with_cells
from polycorpus.errors import BadRecord
from polycorpus.reports import Question, Skip
from polycorpus.rows.marks import read_flag
from polycorpus.rows.speech import AUDIO_COLUMNS, parse_message, parse_training_mask, speaker_number

MESSAGE_COLUMNS = {name: (name,) for name in ("messages", "audios", "training_mask", "speakers", "starts", "durations")}
_UNREAD_KEYS = ("tool_calls", "function_call", "reasoning", "reasoning_content", "thinking", "audio", "speaker", "name")


def messages_record(row: TableRow, talk: Conversation, clip_of: Callable[[Any, TableRow], Clip]) -> Record | Skip:
    if not isinstance(row.cells["messages"], list):
        raise BadRecord("malformed record", "`messages` must be a list")
    if row.get("label") is False or read_flag(row.get("kto_tag"), "kto_tag") is False:
        return Skip(row.place, "undesirable answer", "it is marked as one, and so is no target", fault=False)
    messages = [parse_message(message) for message in row.cells["messages"]]
    spoken = sum(message.audio_part is not None for message in messages)
    if (beside := row.get("audios")) is not None and not _is_list_of(beside, spoken):
        raise BadRecord("audios do not match the messages", "`audios` needs an entry for each audio part")
    audios, origins = iter(beside or []), iter(row.cells["starts"] if _is_list_of(row.get("starts"), spoken) else [])
    names = row.cells["speakers"] if _is_list_of(row.get("speakers"), len(messages)) else [None] * len(messages)
    mask = parse_training_mask(row.get("training_mask"), len(messages))
    for message, name, trained in zip(messages, names, mask, strict=True):
        turn = Turn(message.speaker, message.text, None, trained and message.trained, row.place)
        if isinstance(name, str) and (number := speaker_number(message.speaker)) is not None:
            turn.speaker, turn.number = name, number
        if message.audio_part is not None:
            part = TableRow(row.place, dict(message.audio_part))
            turn.clip = clip_of(next(audios, None) or part.get("url", *AUDIO_COLUMNS), part)
            turn.clip.origin = origin if isinstance(origin := next(origins, None), int | float) else None
            if not (message.text.strip() or _ends_with_text_of(talk, turn.speaker)):
                raise BadRecord("no transcript", "a message has audio but no text", turn.clip.name)
        talk.turns.append(turn)
    rows = [with_cells(row, **{"speaker": turn.speaker, "text": turn.text} | _own(row)) for turn in talk.turns]
    return as_record(talk, rows, row.place, row.text("id", "conversation_id"), row.text("conversation_id"))


def message_questions(row: TableRow) -> Iterator[Question]:
    messages = row.cells["messages"] if isinstance(row.cells["messages"], list) else []
    for key in _UNREAD_KEYS:
        if any(isinstance(each, Mapping) and each.get(key) for each in messages):
            fix = f'move it into `role` (the speaker) or `content`, or pass ignore_message_keys=["{key}"]'
            yield Question(row.place, unread_key_reason(key), fix)


def unread_key_reason(key: str) -> str:
    return f"a message's `{key}` is not read"


def _ends_with_text_of(talk: Conversation, speaker: str) -> bool:
    """Return whether the last turn so far is this speaker's text without audio, which the next clip may then say."""
    last = talk.turns[-1] if talk.turns else None
    return last is not None and last.clip is None and last.speaker == speaker and bool(last.text.strip())


def _own(row: TableRow) -> dict[str, Any]:
    return {name: row.cells[name] for name in ("speaker", "text") if row.get(name) is not None}


def _is_list_of(cell: Any, count: int) -> bool:
    return isinstance(cell, list) and len(cell) == count
