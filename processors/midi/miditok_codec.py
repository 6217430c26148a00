"""A MidiTok tokenizer, as `MidiProcessor` uses it."""

import copy
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np
from miditok import MIDILike, MusicTokenizer, TokSequence
from pretty_midi import PrettyMIDI

from polycorpus.digest import digest
from polycorpus.errors import BadRecord, CorpusError, OptionError
from polycorpus.media.midi import DRUMS, Piece
from polycorpus.processors.midi.excerpts import Grammar
from polycorpus.processors.midi.objects import as_piece, score_to_pretty_midi
from polycorpus.processors.midi.remi import FastRemi, is_covered, library_versions, settings_of
from polycorpus.processors.midi.subwords import Subwords

_NOTE_STARTS = ("NoteOn", "DrumOn", "PitchInterval")


class Stream(NamedTuple):
    input_ids: np.ndarray
    bar_starts: np.ndarray
    program: int | None = None  # where the stream is one track


class Encoded(NamedTuple):
    streams: list[Stream]
    notes_left_out: int = 0
    tracks_left_out: str = ""  # which, and why


class MidiTokCodec:
    """Encodes and decodes pieces with a MidiTok tokenizer as it is set now."""

    def __init__(self, tokenizer: MusicTokenizer) -> None:
        name = type(tokenizer).__name__
        if tokenizer.is_multi_voc:
            raise OptionError(
                f"{name} gives several ids a step, not one stream: use REMI, TSD, MIDILike or Structured."
            )
        self.tokenizer = tokenizer
        config = tokenizer.config
        self._made_from = (tokenizer._model, len(tokenizer.vocab), copy.deepcopy(vars(config)))
        spare = count(len(tokenizer))  # for a vocabulary that has no BOS or no EOS
        self.bos_id, self.eos_id = (
            tokenizer.vocab[token] if token in tokenizer.vocab else next(spare) for token in ("BOS_None", "EOS_None")
        )
        self.pad_id = tokenizer.pad_token_id
        self.vocab_size = next(spare)
        self.dtype = "int16" if self.vocab_size <= 2**15 else "int32"
        self.drops_pedal = not (config.use_sustain_pedals or getattr(config, "use_control_changes", False))
        no_music = (token for token in config.special_tokens if not token.startswith("Track_"))  # MMM's are music
        self.special_ids = [self.bos_id, self.eos_id, *(tokenizer.vocab[token] for token in no_music)]
        self.subwords = None
        if tokenizer.is_trained:
            # Unigram adds base tokens for its own use, whose ids mean something else once learned.
            self.special_ids[2:] = [number for number in self.special_ids[2:] if number < len(config.special_tokens)]
            self.subwords = Subwords(tokenizer, self.vocab_size, self.special_ids)
        self.names = {number: token for token, number in tokenizer.vocab.items()}  # of base ids
        self._bar_ids = [n for n, token in self.names.items() if token.startswith("Bar_") and token != "Bar_End"]
        self.has_bar_tokens = bool(self._bar_ids)
        self.grammar = Grammar(tokenizer, self.subwords)
        self.fast = FastRemi(tokenizer) if is_covered(tokenizer) else None

    @property
    def never_generated(self) -> set[int]:
        """The ids to suppress. A user's own special tokens are not among them: they may follow BOS."""
        return {self.pad_id, self.bos_id, self.tokenizer.vocab.get("MASK_None", self.bos_id)}

    def is_for(self, tokenizer: MusicTokenizer) -> bool:
        """Return whether this is the codec's tokenizer, and it has not been trained or changed in place since."""
        same = tokenizer is self.tokenizer
        return same and self._made_from == (tokenizer._model, len(tokenizer.vocab), vars(tokenizer.config))

    def identity(self) -> str:
        return digest(self.tokenizer.vocab, self.tokenizer.vocab_model)

    def cache_state(self) -> object:
        kind = type(self.tokenizer)
        learned = self.tokenizer._model.to_str() if self.subwords else None
        return [kind.__module__, kind.__qualname__, settings_of(self.tokenizer.config), learned, library_versions()]

    def encode(self, midi: object) -> Encoded:
        piece = as_piece(midi)
        kept = self._kept_notes(piece)
        try:
            streams = self._fast_streams(piece, kept) or self._miditok_streams(piece)
        except (LookupError, ValueError, ArithmeticError, RuntimeError) as error:
            raise BadRecord("the tokenizer failed", repr(error)) from error
        left_out = len(kept) - np.count_nonzero(kept)
        lost = self._lost_tracks(piece, kept) if left_out else ""
        return Encoded(list(map(self._framed, streams)), int(left_out), lost)

    def bar_starts(self, ids: np.ndarray) -> np.ndarray:
        """Return where bars start, as far as the ids tell: TSD, MIDILike and Structured have no token for that."""
        base = self.expand(ids)
        places = np.flatnonzero(base == self._bar_ids[0] if len(self._bar_ids) == 1 else np.isin(base, self._bar_ids))
        return places if self.subwords is None else self.subwords.locate(ids, places)

    def expand(self, ids: np.ndarray) -> np.ndarray:
        """Return the base ids."""
        return ids if self.subwords is None else self.subwords.expand(ids)

    def decode(self, ids: np.ndarray) -> PrettyMIDI:
        """Return the music up to the first EOS that follows a note. Unknown ids are skipped."""
        ids = ids[(ids >= 0) & (ids < self.vocab_size)]
        ordinary = ~np.isin(ids, self.special_ids)
        ended = np.logical_or.accumulate((ids == self.eos_id) & np.logical_or.accumulate(ordinary))
        tokens = [self.names[number] for number in self.expand(ids[ordinary & ~ended]).tolist()]
        # A user's own tokens carry no music, and MidiTok can read only those of the form Type_value.
        tokens = [token for token in tokens if token.count("_") == 1]
        if isinstance(self.tokenizer, MIDILike) and self.tokenizer.config.use_velocities:
            # It would take the number in any token that follows a note's start for its velocity.
            pairs = pairwise([*tokens, ""])
            tokens = [now for now, then in pairs if then.startswith("Velocity") or not now.startswith(_NOTE_STARTS)]
        try:
            if self.tokenizer.one_token_stream:
                base = [self.tokenizer.vocab[token] for token in tokens]  # by which MMM finds its tracks
                score = self.tokenizer.decode(TokSequence(tokens=tokens, ids=base))
            else:
                score = self.tokenizer.decode([TokSequence(tokens=tokens)], self._track_program(tokens))
        except (LookupError, ValueError, TypeError) as error:
            raise CorpusError(f"{type(self.tokenizer).__name__} cannot decode these ids: {error!r}") from error
        return score_to_pretty_midi(score)

    def _track_program(self, tokens: list[str]) -> list[tuple[int, bool]] | None:
        """Return the program to decode a track with. Without program tokens, only its notes tell a drum track."""
        is_drum = any(token.startswith(("PitchDrum", "DrumOn")) for token in tokens)
        return None if self.tokenizer.config.use_programs else [(0, is_drum)]

    def _framed(self, stream: Stream) -> Stream:
        ids = np.concatenate([[self.bos_id], stream.input_ids, [self.eos_id]], dtype=self.dtype)
        return Stream(ids, (stream.bar_starts + 1).astype(np.int32), stream.program)

    def _fast_streams(self, piece: Piece, kept: np.ndarray) -> list[Stream]:
        """Encode with `FastRemi`, or return nothing where MidiTok must do the work."""
        if self.fast is None:
            return []
        streams = []
        tracks = piece.notes.track
        stream_tracks = [None] if self.tokenizer.one_token_stream else np.unique(tracks[kept])
        for track in stream_tracks:
            ids = self.fast.encode(piece, kept if track is None else kept & (tracks == track))
            if ids is None:
                return []
            if self.subwords:
                by_bar = self.tokenizer.config.encode_ids_split == "bar"
                ids = self.subwords.merge(ids, np.flatnonzero(np.isin(ids, self._bar_ids) & by_bar))
            streams.append(Stream(ids, self.bar_starts(ids), None if track is None else int(piece.programs[track])))
        return streams

    def _miditok_streams(self, piece: Piece) -> list[Stream]:
        if self.tokenizer.one_token_stream:
            return [self._stream(self.tokenizer.encode(piece.score), None)]
        score = self.tokenizer.preprocess_score(piece.score)  # which drops some tracks
        sequences = self.tokenizer.encode(score, no_preprocess_score=True)
        pairs = [(each, track) for each, track in zip(sequences, score.tracks, strict=False) if track.note_num()]
        streams = [self._stream(each, DRUMS if track.is_drum else track.program) for each, track in pairs]
        return streams or [Stream(np.zeros(0, np.int64), np.zeros(0, np.int64))]

    def _stream(self, sequence: TokSequence, program: int | None) -> Stream:
        ids = np.array(sequence.ids, np.int64)
        return Stream(ids, self.bar_starts(ids) if self.has_bar_tokens else self._bars_by_time(sequence, ids), program)

    def _bars_by_time(self, sequence: TokSequence, ids: np.ndarray) -> np.ndarray:
        """Return the first event at or after each bar line."""
        lengths = [len(bar.events) for bar in sequence.split_per_bars()]
        places = np.unique(np.cumsum([0, *lengths[:-1]]))
        return places[places < len(ids)] if self.subwords is None else self.subwords.locate(ids, places)

    def _kept_notes(self, piece: Piece) -> np.ndarray:
        """Return a mask of the notes that the vocabulary has tokens for."""
        notes = piece.notes
        ranges = [self._pitch_range(program) for program in piece.programs.tolist()]
        low, high = np.array(ranges, np.int64).reshape(-1, 2).T
        return (notes.pitch >= low[notes.track]) & (notes.pitch <= high[notes.track])

    def _pitch_range(self, program: int) -> tuple[int, int]:
        config = self.tokenizer.config
        if not self._has_program(program):
            return 1, 0  # an empty range
        if program == DRUMS and config.use_pitchdrum_tokens:
            return config.drums_pitch_range
        return config.pitch_range

    def _has_program(self, program: int) -> bool:
        return not self.tokenizer.config.use_programs or program in self.tokenizer.config.programs

    def _lost_tracks(self, piece: Piece, kept: np.ndarray) -> str:
        """Describe the tracks that have lost all their notes."""
        tracks = piece.notes.track
        lost = (np.bincount(tracks) > 0) & (np.bincount(tracks, kept) == 0)
        programs = sorted(set(piece.programs[np.flatnonzero(lost)].tolist()))
        return "; ".join(map(self._why_lost, programs))

    def _why_lost(self, program: int) -> str:
        name, setting = (
            ("the drums", "drums_pitch_range") if program == DRUMS else (f"program {program}", "pitch_range")
        )
        if not self._has_program(program):
            return f"{name}: not among the tokenizer's programs"
        return f"{name}: a track has no note in the tokenizer's {setting}"
