"""From whatever a user calls MIDI to a `Piece`, and from a score to a `PrettyMIDI`."""

import copy
import io
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import mido
import pretty_midi
import symusic
from pretty_midi.pretty_midi import MAX_TICK

from polycorpus.errors import BadRecord
from polycorpus.media.midi import MAX_FILE_SIZE, Piece
from polycorpus.media.midi_file import BROKEN

_TIMING_EVENTS = ("set_tempo", "time_signature", "key_signature")
_MIDO_ERRORS = (OSError, EOFError, ValueError, TypeError, LookupError, ZeroDivisionError, mido.KeySignatureError)
_USUAL_TICKS_PER_BEAT = 480


def as_piece(midi: object) -> Piece:
    """Read a row's cell, bytes, a path, a symusic `Score` or a `PrettyMIDI`."""
    if isinstance(midi, Piece):
        return midi
    if isinstance(midi, Mapping) and (midi.get("bytes") is not None or midi.get("path")):
        return as_piece(midi["path"] if midi.get("bytes") is None else midi["bytes"])
    if isinstance(midi, bytes | bytearray | memoryview):
        return Piece.from_bytes(bytes(midi))
    if isinstance(midi, str | os.PathLike):
        return _read(Path(midi))
    if isinstance(midi, symusic.Score):
        return Piece.from_score(midi if isinstance(midi, symusic.core.ScoreTick) else midi.to("tick"))
    if isinstance(midi, pretty_midi.PrettyMIDI):
        return Piece.from_bytes(_written(midi))
    raise BadRecord("not MIDI", f"give a path, bytes, a PrettyMIDI or a symusic Score, not a {type(midi).__name__}")


def _read(path: Path) -> Piece:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_SIZE + 1)
        if len(content) > MAX_FILE_SIZE:
            raise BadRecord("file too large", f"over {MAX_FILE_SIZE:,} bytes; to tokenize it anyway, pass its bytes")
        return Piece.from_bytes(content)
    except OSError as error:
        reason = "missing file" if isinstance(error, FileNotFoundError) else "unreadable file"
        raise BadRecord(reason, error.strerror or "", str(path)) from error
    except BadRecord as error:
        raise error.at(str(path)) from error


def _written(midi: pretty_midi.PrettyMIDI) -> bytes:
    buffer = io.BytesIO()
    midi = copy.copy(midi)
    midi._charset = "utf-8"  # its default, Latin-1, cannot write most names and lyrics
    try:
        midi.write(buffer)
    except _MIDO_ERRORS as error:
        raise BadRecord(BROKEN, f"pretty_midi cannot write it: {error}") from error
    return buffer.getvalue()


def piece_to_pretty_midi(piece: Piece) -> pretty_midi.PrettyMIDI:
    """Return what pretty_midi reads from the file, or what symusic has read where it would refuse or mistime it."""
    if piece.content is not None:
        with suppress(*_MIDO_ERRORS):
            file = mido.MidiFile(file=io.BytesIO(piece.content))
            if not any(event.type in _TIMING_EVENTS for track in file.tracks[1:] for event in track):
                return pretty_midi.PrettyMIDI(mido_object=file)
    return score_to_pretty_midi(piece.score)


def score_to_pretty_midi(score: symusic.Score) -> pretty_midi.PrettyMIDI:
    """Carry the notes over one by one: through a file, overlapping notes of one pitch would swap their ends."""
    score = _at_workable_resolution(score)
    timing = symusic.Score(score.ticks_per_quarter)
    timing.tempos = [each for each in score.tempos if 0 < each.mspq < 2**24 and each.time >= 0]
    timing.time_signatures = [ts for ts in score.time_signatures if ts.numerator and ts.denominator and ts.time >= 0]
    timing.key_signatures = [each for each in score.key_signatures if each.time >= 0]
    timing.markers = [symusic.TextMeta(max(score.end(), 0), "end")]  # makes pretty_midi time every tick at once
    timing.tracks.append(symusic.Track())  # with no track, symusic writes these events out of order
    midi = pretty_midi.PrettyMIDI(io.BytesIO(timing.dumps_midi()))

    def at(tick: int) -> float:
        return float(midi.tick_to_time(max(tick, 0)))

    for track in score.tracks:
        part = pretty_midi.Instrument(track.program, track.is_drum, track.name)
        playable = (note for note in track.notes if min(note.time, note.duration, note.pitch, note.velocity) >= 0)
        part.notes = [pretty_midi.Note(n.velocity, n.pitch, at(n.time), at(n.end)) for n in playable]
        part.control_changes = [pretty_midi.ControlChange(c.number, c.value, at(c.time)) for c in track.controls]
        part.pitch_bends = [pretty_midi.PitchBend(bend.value, at(bend.time)) for bend in track.pitch_bends]
        if part.notes:
            midi.instruments.append(part)
    return midi


def _at_workable_resolution(score: symusic.Score) -> symusic.Score:
    """Resample a tokenizer's 8 or 16 ticks a beat to enough for editing, within pretty_midi's limit on ticks."""
    given = score.ticks_per_quarter
    most = int((MAX_TICK - 10) * given / max(score.end(), 1))
    if most < given:
        wanted = max(most, 1)
    else:
        factor = max(1, min(_USUAL_TICKS_PER_BEAT, most) // given)
        wanted = given * factor
    return score if wanted == given else score.resample(wanted, min_dur=1)
