"""Chats that ask for a clip's transcript, in the shapes of ShareGPT, Alpaca and ms-swift, as rows with `messages`."""

from collections.abc import Iterator, Mapping
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.table import RawRecord, by_column_name, source_records
from polycorpus.builders.speech.layouts.messages import asks_for_transcript
from polycorpus.reports import Skip
from polycorpus.rows.speech import AUDIO_COLUMNS

_REQUESTS = ("system", "instruction", "query", "question", "prompt", "input")
_ANSWERS = ("output", "response", "answer")


def is_transcription_chat(cells: Mapping[str, Any]) -> bool:
    """Return whether a record asks for a transcript, and has an answer."""
    messages = _messages(by_column_name(cells))
    return len(messages) > 1 and any(asks_for_transcript(str(each["content"])) for each in messages[:-1])


def chat_records(file: File) -> Iterator[RawRecord | Skip]:
    """Yield the file's records with `messages`. Those that ask for something else fail validation later."""
    for record in source_records(file):
        yield record if isinstance(record, Skip) else RawRecord(record.place, _chat(by_column_name(record.cells)))


def _chat(cells: Mapping[str, Any]) -> dict[str, Any]:
    messages = _messages(cells)
    audio = next((name for name in ("audios", *AUDIO_COLUMNS) if cells.get(name)), None)
    read = {"conversations", audio, *_REQUESTS, *_ANSWERS}
    chat = {name: cell for name, cell in cells.items() if name not in read} | {"messages": messages}
    if audio is None:
        return chat
    if len(messages) > 1 and not any("<audio>" in str(each["content"]) for each in messages):
        messages[-2]["content"] = f"<audio>{messages[-2]['content']}"
    return chat | {"audios": cells[audio] if isinstance(cells[audio], list) else [cells[audio]]}


def _messages(cells: Mapping[str, Any]) -> list[dict[str, Any]]:
    turns = cells.get("conversations")
    if isinstance(turns, list) and all(isinstance(turn, Mapping) for turn in turns):
        return [
            {"role": turn.get("from", turn.get("role")), "content": turn.get("value", turn.get("content"))}
            for turn in turns
        ]
    asked = [name for name in _REQUESTS if cells.get(name)]
    messages = [{"role": "system" if name == "system" else "user", "content": cells[name]} for name in asked]
    answer = next((cells[name] for name in _ANSWERS if cells.get(name)), None)
    return [*messages, {"role": "assistant", "content": answer}]
