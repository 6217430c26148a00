"""The shapes in which conversations arrive (plain rows, and the arguments of `CSMProcessor`), as turns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from polycorpus.errors import BadRecord, OptionError
from polycorpus.media.audio import Waveform, read_audio
from polycorpus.protocol import Row
from polycorpus.rows import speech
from polycorpus.rows.cells import first_cell
from polycorpus.rows.speech import AUDIO_COLUMNS, SPEAKER_COLUMNS, TEXT_COLUMNS, parse_message, speaker_number
from polycorpus.rows.text import check_text_size


class Turn(NamedTuple):
    """One message of a conversation, with its audio."""

    role: Any  # such as 0 or "speaker_0"
    name: str  # the speaker's, as the source gives it; "" if it gives none
    text: str
    audio: Any  # None for a turn of text only
    trained: bool

    @property
    def number(self) -> int:
        """The speaker's number."""
        number = speaker_number(self.role)
        if number is None:
            fix = "load the rows through ./builders/speech to number names"
            raise BadRecord("speaker without a number", f"{self.role!r} is not like 0 or speaker_0; {fix}")
        return number


def conversation_turns(messages: Any, audios: Any, training_mask: Any, names: Any = None) -> list[Turn]:
    """Return the messages as turns. `audios` has an entry, or None, for each message with an audio part."""
    parsed = [parse_message(message) for message in messages]
    check_text_size(*(message.text for message in parsed))
    spoken = sum(message.audio_part is not None for message in parsed)
    clips = [None] * spoken if audios is None else list(audios)
    if len(clips) != spoken:
        raise BadRecord("audios do not match the messages", f"{len(clips)} audios for {spoken} audio parts")
    remaining = iter(clips)
    flags = speech.parse_training_mask(training_mask, len(parsed))
    if names is None or len(names) != len(parsed):
        names = [message.speaker for message in parsed]
    turns = []
    for message, name, flag in zip(parsed, names, flags, strict=True):
        audio = None if message.audio_part is None else next(remaining)
        turns.append(Turn(message.speaker, name or "", message.text, audio, flag and message.trained))
    return turns


def row_turns(row: Mapping[str, Any]) -> list[Turn]:
    """Return the turns of a conversation row, or of a table row with one clip and its text."""
    if row.get("messages") is None:
        return [_table_turn(row)]
    audios = row.get("audios")
    if audios is None:
        parts = (parse_message(message).audio_part for message in row["messages"])
        audios = [first_cell(part, ("url", *AUDIO_COLUMNS)) for part in parts if part is not None]
        if any(audio is None for audio in audios):
            raise BadRecord("audio part without audio", "give the row `audios`, or the part a `path`")
    return conversation_turns(row["messages"], audios, row.get("training_mask"), row.get("speakers"))


def _table_turn(row: Mapping[str, Any]) -> Turn:
    audio = first_cell(row, AUDIO_COLUMNS)
    text = first_cell(row, TEXT_COLUMNS)
    if audio is None or text is None:
        raise BadRecord("not a speech row", "it needs `messages` and `audios`, or `audio` and `text`")
    # In a row from a builder, `source` is a file; in Sesame's data it is the speaker's number.
    speaker = first_cell(row, tuple(name for name in SPEAKER_COLUMNS if name != "source"))
    if speaker is None:
        speaker = speaker_number(row.get("source"))
    check_text_size(str(text))
    name = "" if speaker is None else str(speaker)
    return Turn(speaker or 0, name, str(text), audio, trained=True)


def turn_columns(row: Mapping[str, Any], turns: slice) -> Row:
    """Return the columns of a builder's row that change when only these turns are kept."""
    # A build notes each column that is asked of its row, and takes a later edit of one for a change of the tokens.
    cells = dict(dict.items(row)) if isinstance(row, dict) else row
    selected = speech.select_turns(cells, turns) if cells.get("speakers") is not None else {}
    return {name: cell for name, cell in selected.items() if cell is not cells.get(name)}


def read_clip(audio: Any, rate: int) -> Waveform:
    """Return the waveform of a row's cell, or of bare samples, which are at `rate`."""
    if not isinstance(audio, torch.Tensor | np.ndarray | list):
        return read_audio(audio)
    samples = audio if isinstance(audio, torch.Tensor) else torch.tensor(audio)
    if samples.ndim != 1 or not samples.numel() or not samples.is_floating_point():
        found = f"{samples.dtype} of shape {list(samples.shape)}"
        raise BadRecord("malformed audio", f"expected a 1-D float tensor with samples in it, found {found}")
    return Waveform(samples.detach().float().cpu().numpy()[None], rate)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


class CalledConversation(NamedTuple):
    """The arguments of `conversation_turns`."""

    messages: Any
    audios: Any
    training_mask: Any


def called_conversations(messages: Any, text: Any, speaker: Any, audios: Any, masks: Any) -> list[CalledConversation]:
    """Return each conversation in the arguments of `CSMProcessor`. A list of texts is a batch."""
    if (messages is None) == (text is None) or (text is None) != (speaker is None):
        raise OptionError("Give either `messages`, or `text` and `speaker_id`.")
    if messages is None:
        messages, audios = _texts_as_messages(text, speaker, audios)
    if not len(messages):
        raise OptionError("`messages` is empty.")
    if audios is not None and not len(audios):
        audios = None
    if _is_list(messages[0]):
        return _batch_of_conversations(messages, audios, masks)
    is_one_clip = getattr(audios, "ndim", 0) == 1
    return [CalledConversation(messages, [audios] if is_one_clip else audios, masks)]


def _texts_as_messages(text: Any, speaker: Any, audios: Any) -> tuple[list[Any], list[Any]]:
    """Return the `messages` and `audios` that stand for one text, or for a batch of texts."""
    texts = text if _is_list(text) else [text]
    speakers = speaker if _is_list(speaker) else [speaker] * len(texts)
    if audios is None:
        audios = [None] * len(texts)
    elif not _is_list(audios):
        audios = [audios]
    if not len(texts) == len(speakers) == len(audios):
        raise OptionError(f"Got {len(texts)} texts, {len(speakers)} speakers and {len(audios)} audios.")
    conversations = [[speech.format_message(who, said, True)] for who, said in zip(speakers, texts, strict=True)]
    if _is_list(text):
        return conversations, [[clip] for clip in audios]
    return conversations[0], audios


def _batch_of_conversations(messages: Any, audios: Any, masks: Any) -> list[CalledConversation]:
    if len(messages) == 1 and audios is not None and not any(map(_is_list, audios)):  # the clips of a batch of one
        audios = None if all(clip is None for clip in audios) else [audios]
    if audios is None:
        audios = [None] * len(messages)
    if masks is None:
        masks = [None] * len(messages)
    if not len(messages) == len(audios) == len(masks) or not all(clips is None or _is_list(clips) for clips in audios):
        raise OptionError(
            f"`audios` and `messages_training_mask` need a list for each of {len(messages)} conversations."
        )
    return [
        CalledConversation(conversation, clips or None, mask)
        for conversation, clips, mask in zip(messages, audios, masks, strict=True)
    ]
