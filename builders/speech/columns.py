"""The columns that speech tables, sidecars and transformed records may have."""

from collections.abc import Set

from polycorpus.builders.formats import spans
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.speech.cells import name_in
from polycorpus.rows.speech import AUDIO_COLUMNS, SPEAKER_COLUMNS, TEXT_COLUMNS

_SPEAKER_NAMES = (*(name for name in SPEAKER_COLUMNS if name != "source"), "client_id", "spk", "spk_id")
LANGUAGE_COLUMNS = ("language", "locale", "lang")
MESSAGE_COLUMNS = {name: (name,) for name in ("messages", "audios", "training_mask", "speakers", "starts", "durations")}
# A clip of the voice to imitate, as in the data of Qwen3-TTS, F5-TTS, CosyVoice and XTTS.
VOICE_PROMPT_COLUMNS = tuple(
    f"{role}_{sound}{ending}"
    for role in ("ref", "reference", "prompt", "speaker")
    for sound in ("audio", "wav", "speech")
    for ending in ("", "_path", "_file")
)
COLUMNS = {
    "audio": AUDIO_COLUMNS,
    "text": TEXT_COLUMNS,
    "speaker": (*_SPEAKER_NAMES, "source"),
    "language": LANGUAGE_COLUMNS,
    "start": spans.START,
    "end": spans.END,
    "duration": spans.DURATION,
    "channel": spans.CHANNEL,
    "conversation_id": ("conversation_id",),
    "turn": ("turn", "turn_id", "turn_index"),
    "id": ("id",),
    **MESSAGE_COLUMNS,
}
# Those that are read in every layout that is not a table.
TURN_COLUMNS = {role: COLUMNS[role] for role in ("audio", "text", "speaker", "language", "duration", "id")}


def is_speech_table(columns: Set[str], *, needs_text: bool = True) -> bool:
    """Return whether a table with these columns holds conversations, or clips with their text."""
    lacks_text = needs_text and columns.isdisjoint(TEXT_COLUMNS)
    return "messages" in columns or not (columns.isdisjoint(AUDIO_COLUMNS) or lacks_text)


def speaker_of(row: TableRow) -> str:
    """Return the row's speaker, or "". Sesame's data has the speaker in `source`."""
    names = ("source",) if row.cells.keys().isdisjoint(_SPEAKER_NAMES) else _SPEAKER_NAMES
    speaker = row.get(*names, class_names=True)
    if names == ("source",) and isinstance(speaker, list | dict):  # where the clip came from
        return ""
    return name_in(speaker, row.place)
