"""Spoken conversations: the names that tables use for their parts, and the `messages` format."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from datasets import Dataset

from polycorpus.errors import BadRecord
from polycorpus.rows.marks import is_trained

AUDIO_COLUMNS = (
    *("audio", "file_name", "path", "audio_file", "audio_filepath", "audio_path", "filename", "file"),
    *("wav", "wav_path", "wav_filename", "wav_file", "audio_url", "audio_filename", "audio_file_path"),
    *("file_path", "filepath", "mp3", "flac"),
)
TEXT_COLUMNS = (
    *("text", "transcription", "transcript", "sentence", "txt", "wrd"),
    *("normalized_text", "text_normalized", "text_tn", "raw_text", "raw_transcription", "text_original"),
)
SPEAKER_COLUMNS = ("speaker", "speaker_id", "speaker_name", "source")

_BY_CLIP = ("audios", "starts", "durations", "_measures")
_NUMBERED = re.compile(r"(?:speaker[_ ]?)?([0-9]{1,18})(?:\.0)?", re.IGNORECASE)


class Message(NamedTuple):
    speaker: str
    text: str
    audio_part: Mapping[str, Any] | None
    trained: bool = True  # False where it has a mark such as `weight: 0`


def speaker_number(speaker: Any) -> int | None:
    """Return the number in `0`, "0" or "speaker_0"; None for a name."""
    match = _NUMBERED.fullmatch(str(speaker).strip())
    return int(match[1]) if match else None


def parse_message(message: Any) -> Message:
    """Read `{role, content: [{type: "text", text}, {type: "audio", ...}]}`; text parts are joined with a space."""
    if not isinstance(message, Mapping) or message.get("role") is None or message.get("content") is None:
        raise BadRecord("malformed message", "each message needs a `role` and a `content`")
    content = message["content"]
    if isinstance(content, str):
        return Message(str(message["role"]), content, None, is_trained(message))
    if isinstance(content, Mapping | int | float) or not all(isinstance(part, Mapping) for part in content):
        raise BadRecord("malformed message", "`content` must be a list of parts, each with a `type`")
    parts: dict[str, list[Mapping[str, Any]]] = {"text": [], "audio": []}
    for part in content:
        kind = str(part.get("type")).lower().replace("audio_url", "audio")
        if kind not in parts:
            raise BadRecord("malformed message", f"a part's type must be text or audio, not {part.get('type')!r}")
        parts[kind].append(part)
    if len(parts["audio"]) > 1:
        raise BadRecord("malformed message", "it has several audio parts; give each its own message")
    texts = [part["text"] for part in parts["text"] if part.get("text") not in (None, "")]
    if not all(isinstance(text, str | int) for text in texts):
        raise BadRecord("malformed message", "the `text` of a part must be a string")
    audio_part = next(iter(parts["audio"]), None)
    return Message(str(message["role"]), " ".join(map(str, texts)), audio_part, is_trained(message))


def format_message(speaker: int, text: str, has_audio: bool) -> dict[str, Any]:
    audio = [{"type": "audio", "text": None}] if has_audio else []
    return {"role": f"speaker_{speaker}", "content": [{"type": "text", "text": text}, *audio]}


def parse_training_mask(mask: Any, messages: int) -> list[bool]:
    if mask is None:
        return [True] * messages
    flags = mask.tolist() if hasattr(mask, "tolist") else mask
    if not isinstance(flags, list | tuple) or len(flags) != messages or any(flag not in (0, 1) for flag in flags):
        raise BadRecord("malformed training mask", f"it needs one 0 or 1 for each of the {messages} messages")
    return [bool(flag) for flag in flags]


def select_turns(row: Mapping[str, Any], turns: slice) -> dict[str, Any]:
    """Return a builder's row with only these of its turns."""
    spoken = [any(part["type"] == "audio" for part in message["content"]) for message in row["messages"]]
    clips = slice(sum(spoken[: turns.start]), sum(spoken[: turns.stop]))
    by_turn = {name: row[name][turns] for name in ("messages", "speakers", "training_mask") if name in row}
    return {**row, **by_turn, **{name: row[name][clips] for name in _BY_CLIP if row.get(name) is not None}}


def seconds_by_speaker(rows: Dataset | Iterable[Mapping[str, Any]]) -> tuple[dict[str, float], bool]:
    """Return each speaker's seconds, the most first, and whether they are exact.

    A row of several speakers that has no `durations` is shared among them by the length of their text.
    """
    if isinstance(rows, Dataset):
        names = [name for name in ("speakers", "duration", "durations", "messages") if name in rows.column_names]
        batches = rows.select_columns(names).with_format("arrow").iter(1000) if names else ()
        rows = (row for batch in batches for row in batch.to_pylist())
    seconds, exact = Counter[str](), True
    for row in rows:
        if row.get("speakers") is None or row.get("duration") is None:
            continue
        if len(set(row["speakers"])) == 1 or row.get("messages") is None:
            seconds[row["speakers"][0]] += row["duration"]
            continue
        turns = zip(row["speakers"], map(parse_message, row["messages"]), strict=False)
        spoken = [(name, message.text) for name, message in turns if message.audio_part is not None]
        shares = row.get("durations")
        if shares is None:
            shares, exact = [len(text) + 1 for _, text in spoken], False
        total = sum(shares)
        for (name, _), share in zip(spoken, shares, strict=False):
            seconds[name] += row["duration"] * share / total
    return dict(seconds.most_common()), exact


def group_turns(lengths: Sequence[float], limit: float) -> Iterator[slice]:
    """Yield runs of neighbouring turns that fit in `limit`. A longer turn stands alone.

    >>> [(run.start, run.stop) for run in group_turns([2, 3, 9, 1], 5)]
    [(0, 2), (2, 3), (3, 4)]
    """
    first, total = 0, 0.0
    for number, length in enumerate(lengths):
        if number > first and total + length > limit:
            yield slice(first, number)
            first, total = number, 0
        total += length
    yield slice(first, len(lengths))
