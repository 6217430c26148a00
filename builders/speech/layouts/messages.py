"""A table's row that holds a whole conversation, as csm-hf's files and our own plain rows do."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.formats import spans
from polycorpus.builders.formats.tables.table import TableRow, by_column_name
from polycorpus.builders.speech.cells import parsed
from polycorpus.builders.speech.columns import LANGUAGE_COLUMNS
from polycorpus.builders.speech.rewriting import TurnRow, with_path
from polycorpus.builders.speech.turns import Clip, Conversation, SpeechTurn, as_record, with_cells
from polycorpus.errors import BadRecord, InvalidRecord
from polycorpus.reports import Question, Skip
from polycorpus.rows.marks import read_flag
from polycorpus.rows.speech import AUDIO_COLUMNS, Message, parse_message, parse_training_mask, speaker_number

ClipOf = Callable[[Any, TableRow], Clip]
_UNREAD_KEYS = ("tool_calls", "function_call", "reasoning", "reasoning_content", "thinking", "audio", "speaker", "name")
_LIST_COLUMNS = ("messages", "audios", "starts", "durations", "speakers", "training_mask")
_SPAN_KEYS = frozenset((*spans.START, *spans.END, *spans.DURATION, *spans.CHANNEL))
_ASKING, _ANSWERING = ("user", "human"), ("assistant", "gpt", "model")
_THE_CLIP = (
    r"(?:(?:this|the)(?: following| given| provided)? )?(?:\w+ speech|audio|speech|recording|clip)"
    r"(?: clip| file| recording| segment)?"
)
_TRANSCRIBE = re.compile(
    rf"(?:please |can you )?(?:transcribe|recognize)(?: this| {_THE_CLIP})?(?: in {_THE_CLIP})?"
    r"(?: (?:in)?to (?:text|a written format)| verbatim| accurately| exactly)?[.:?]?"
    rf"|what (?:did|does) {_THE_CLIP} say\?"
    r"|(?:语音转写|语音转文[本字]|语音识别|请?(?:转写|转录)(?:这段)?(?:音频|语音))[：:。]?",
    re.IGNORECASE,
)
# How ms-swift and LLaMA-Factory, Qwen-Audio and Fun-ASR put a clip into a message's text.
_CLIP_IN_TEXT = re.compile(
    r"(?:Audio \d: ?)?<audio>(?:([^<>\n]{1,1000})</audio>)?|<\|startofspeech\|>!([^<>\n]{1,1000})<\|endofspeech\|>"
)


def messages_record(
    row: TableRow, manifest: File, clip_of: ClipOf, *, needs_text: bool, validates: bool
) -> Record | Skip:
    """Return the record of a row with `messages`. `clip_of` gets an audio cell, and the part that it belongs to."""
    written = {name: parsed(row.cells[name]) for name in _LIST_COLUMNS if isinstance(row.cells.get(name), str)}
    if written:
        row = with_cells(row, **written)
    if not isinstance(row.cells["messages"], list):
        raise BadRecord("malformed record", "`messages` must be a list")
    if row.get("label") is False or read_flag(row.get("kto_tag"), "kto_tag") is False:
        return Skip(row.place, "undesirable answer", "it is marked as one, and so is no target", fault=False)
    turns = _turns(row, clip_of, needs_text, validates)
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


def _turns(row: TableRow, clip_of: ClipOf, needs_text: bool, validates: bool) -> list[SpeechTurn]:
    messages = [_parsed_message(message) for message in row.cells["messages"]]
    spoken = sum(message.audio_part is not None for message in messages)
    transcribed = _as_transcription(messages)
    if transcribed:
        messages = [transcribed]
        row = with_cells(row, training_mask=None, speakers=None)
    elif validates:
        _refuse_questions(messages)
    shared = _span_of_row(row, spoken)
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
            part = TableRow(row.place, shared | _filled(message.audio_part))
            turn.clip = clip_of(next(audios) or part.get("url", *AUDIO_COLUMNS), part)
            origin = next(origins)
            if isinstance(origin, int | float):
                turn.clip.origin = origin
            if needs_text and not (message.text.strip() or _ends_with_text_of(turns, turn.speaker)):
                raise BadRecord("no transcript", "a message has audio but no text", turn.clip.name)
        turns.append(turn)
    _read_durations([turn.clip for turn in turns if turn.clip], row)
    return turns


def _read_durations(clips: list[Clip], row: TableRow) -> None:
    """Cut the whole files that `starts` and `durations` are about. Our own rows embed clips that were cut already.

    Raises:
        InvalidRecord: Several turns would each get the whole of one file, although the row has times.
    """
    whole = Counter(clip.name for clip in clips if clip.content is None and not clip.is_segment)
    for clip, duration in zip(clips, _list_cell(row, "durations", len(clips)), strict=True):
        if clip.name not in whole or clip.is_segment:
            continue
        is_number = isinstance(duration, int | float) and duration > 0
        if whole[clip.name] == 1:
            clip.stated = clip.stated or (duration if is_number else None)
        elif is_number and clip.origin is not None:
            clip.start, clip.end = clip.origin, clip.origin + duration
        elif clip.origin is not None or row.get(*spans.START) is not None:
            raise InvalidRecord("turns without their own times", "give each audio part a `start` and an `end`")


def _parsed_message(written: Any) -> Message:
    """Return a message, with any times or channel that stand beside its `content` moved to its audio part."""
    message = parse_message(written)
    clips = list(_CLIP_IN_TEXT.finditer(message.text)) if "<" in message.text and message.audio_part is None else []
    if len(clips) == 1:
        text = _CLIP_IN_TEXT.sub(" ", message.text).strip()
        message = message._replace(text=text, audio_part={"url": clips[0][1] or clips[0][2]})
    if message.audio_part is None or written.keys() <= {"role", "content"}:
        return message
    own = {key: cell for key, cell in _filled(written).items() if key in _SPAN_KEYS}
    return message._replace(audio_part=own | _filled(message.audio_part))


def _filled(part: Mapping[str, Any]) -> dict[str, Any]:
    """Return an object without the nulls that Arrow pads it with."""
    return {key: cell for key, cell in by_column_name(part).items() if cell is not None}


def _span_of_row(row: TableRow, clips: int) -> dict[str, Any]:
    """Return the times and the channel that a row gives its clips. Embedded `audios` have been cut already."""
    first = next(iter(row.get("audios") or ()), None)
    if isinstance(first, Mapping) and first.get("bytes"):
        return {}
    cells = {key: row.get(key) for key in _SPAN_KEYS.intersection(row.cells) if row.get(key) is not None}
    if clips != 1 or cells.keys() <= set(spans.DURATION):
        return {key: cell for key, cell in cells.items() if key in spans.CHANNEL}
    return cells


def _as_transcription(messages: list[Message]) -> Message | None:
    """Return the one turn that a chat stands for, if it only asks for a clip's transcript and gets it."""
    if len(messages) < 2 or messages[-1].speaker.lower() not in _ANSWERING or messages[-1].audio_part is not None:
        return None
    *asked, answer = messages
    parts = [message.audio_part for message in asked if message.audio_part is not None]
    requests = [message.text.strip() for message in asked if message.speaker != "system" and message.text.strip()]
    requests = requests or [message.text.strip() for message in asked if message.text.strip()]
    if len(parts) == len(requests) == 1 and _TRANSCRIBE.fullmatch(requests[0]):
        return Message("", answer.text.strip(), parts[0], answer.trained)
    return None


def asks_for_transcript(text: str) -> bool:
    """Return whether a user's message asks for nothing but the words of its clip."""
    return bool(_TRANSCRIBE.fullmatch(_CLIP_IN_TEXT.sub(" ", text).strip()))


def _refuse_questions(messages: list[Message]) -> None:
    """Raise if the text beside a user's clip is a request, or gets a written answer, and so may not be its words."""
    is_answered_in_text = False
    for message in reversed(messages):
        role = message.speaker.lower()
        if role in _ANSWERING:
            is_answered_in_text = message.audio_part is None
        is_asking = role in _ASKING and message.audio_part is not None
        if is_asking and (is_answered_in_text or _TRANSCRIBE.fullmatch(message.text.strip())):
            detail = (
                f"the user's text {message.text[:60]!r} seems to ask about the clip, and speech needs the words "
                "that are spoken; return those with transform=, or if it is those, pass validate_clips=False"
            )
            raise InvalidRecord("chat about a sound", detail)


def _list_cell(row: TableRow, name: str, count: int) -> list[Any]:
    """Return the cell if it is a list of `count` items, and otherwise as many Nones."""
    return row.cells[name] if _is_list_of(row.get(name), count) else [None] * count


def message_questions(row: TableRow) -> Iterator[Question]:
    messages = parsed(row.cells["messages"])
    if not isinstance(messages, list):
        return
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
