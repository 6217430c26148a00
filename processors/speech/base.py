"""What the processors that turn speech into a codec's codes share."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from typing import Any, Self

import numpy as np
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from polycorpus.errors import BadRecord, OptionError
from polycorpus.media.audio import Waveform
from polycorpus.processors.base import Checkpoint, CorpusProcessor
from polycorpus.processors.fingerprints import tokenizer_digest, vocabulary_digest, weights_digest
from polycorpus.processors.speech.codec_files import describe_codec, load_codec, picklable, save_codec
from polycorpus.processors.speech.codecs import Codec, codec_of, one_thread
from polycorpus.processors.speech.trained_voices import load_voices, save_voices, voices_after
from polycorpus.processors.speech.turns import Turn, read_clip, row_turns
from polycorpus.protocol import LengthLimits
from polycorpus.store import Store

_ROWS_A_THREAD = 4  # in a batch: enough for the threads to finish at about the same time
_STACK_ROWS = 64
_STACK_SECONDS = 600


class CodecProcessor(CorpusProcessor):
    """A text tokenizer and a codec. A build keeps each clip's codes for every processor with that codec."""

    length_limits = LengthLimits(row=2048)
    _voices: dict[str, int] = {}  # each named speaker's number in training; replaced, and never changed in place
    _scope: tuple[str, str | None] = ("", None)  # a build's processor, and its codec's fingerprint
    _kept_codec: Codec | None = None  # it may hold weights that took time to rearrange
    _ahead: Mapping[int, np.ndarray] = {}  # codes, by the id of a cell of the batch under way

    def __init__(self, tokenizer: PreTrainedTokenizerBase, audio_tokenizer: Any) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        self.audio_tokenizer = audio_tokenizer
        self.sample_rate = codec_of(audio_tokenizer).sample_rate

    @property
    def batch_size(self) -> int:  # type: ignore[override]
        if self._codec().stacks():
            return _STACK_ROWS
        threads = self._codec().threads()
        return _ROWS_A_THREAD * threads if threads > 1 else 1

    def _codec(self) -> Codec:
        """Return the codec's adapter, made anew if the user has replaced `audio_tokenizer`."""
        if self._kept_codec is None or self._kept_codec.model is not self.audio_tokenizer:
            self._kept_codec = codec_of(self.audio_tokenizer)
        return self._kept_codec

    def _text_ids(self, turn: Turn) -> np.ndarray:
        """Return the `input_ids` of a turn that has no audio."""
        raise NotImplementedError

    def _audios_of(self, row: Mapping[str, Any]) -> list[Any]:
        """Return the cells whose codes `encode_row` will ask for."""
        return [turn.audio for turn in row_turns(row) if turn.audio is not None]

    @contextmanager
    def _encoding_ahead(self, rows: Sequence[Mapping[str, Any]]) -> Iterator[None]:
        """Encode the rows' clips, longest first: in stacks on a GPU, or side by side on the CPU's threads."""
        if self._codec().stacks():
            self._ahead = dict(self._in_stacks(self._clips_of(rows)))
        else:
            threads = self._codec().threads()
            if threads > 1:
                self._ahead = self._on_threads(self._clips_of(rows), threads)
        try:
            yield
        finally:
            self._ahead = {}

    def _clips_of(self, rows: Sequence[Mapping[str, Any]]) -> Iterator[tuple[int, Waveform]]:
        """Yield each clip with the id of its cell, longest first. Each is decoded only when it is asked for."""
        audios: dict[int, Any] = {}
        for row in rows:
            with suppress(BadRecord):  # here and below: `encode_row` meets it again, in its turn
                audios |= {id(audio): audio for audio in self._audios_of(row)}
        for audio in sorted(audios.values(), key=_known_length, reverse=True):
            with suppress(BadRecord):
                yield id(audio), read_clip(audio, self.sample_rate)

    def _on_threads(self, clips: Iterator[tuple[int, Waveform]], threads: int) -> dict[int, np.ndarray]:
        ahead: dict[int, Future[np.ndarray]] = {}
        pending: set[Future[np.ndarray]] = set()
        with one_thread(), ThreadPoolExecutor(threads) as pool:
            for cell, clip in clips:
                ahead[cell] = pool.submit(self._clip_codes, clip)
                pending.add(ahead[cell])
                if len(pending) > threads:  # each holds a decoded clip
                    pending = wait(pending, return_when=FIRST_COMPLETED).not_done
        return {cell: done.result() for cell, done in ahead.items()}

    def _in_stacks(self, clips: Iterator[tuple[int, Waveform]]) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each cell's codes. A stack of clips ends where it would be too large, or over a third padding."""

        def encoded() -> Iterator[tuple[int, np.ndarray]]:
            every = self._codec().encode_stack(list(stack.values()))
            for (cell, clip), codes in zip(stack.items(), every, strict=True):
                yield cell, self._clip_codes(clip, codes)
            stack.clear()

        stack: dict[int, Waveform] = {}
        for cell, clip in clips:
            if self._store and self._store.get(self._store.key(("codes", *clip), self._scope[1])):
                yield cell, self._clip_codes(clip)
                continue
            seconds = [clip.duration, *(value.duration for value in stack.values())]
            if stack and len(seconds) * max(seconds) > min(_STACK_SECONDS, 1.5 * sum(seconds)):
                yield from encoded()
            stack[cell] = clip
        if stack:
            yield from encoded()

    def _all_codes(self, audio: Any) -> np.ndarray:
        """Return a cell's codes as uint16 [frames, codes], with every codebook."""
        done = self._ahead.get(id(audio))
        return self._clip_codes(read_clip(audio, self.sample_rate)) if done is None else done

    def _clip_codes(self, clip: Waveform, known: np.ndarray | None = None) -> np.ndarray:
        """Return the clip's codes from the build's store. If they are new, they are `known`, or else encoded now."""

        def encode() -> bytes:
            codes = self._codec().encode(clip) if known is None else known
            return np.array(codes.shape, "<u4").tobytes() + codes.tobytes()

        stored = self.remembered(encode, "codes", *clip, scope=self._scope[1])
        shape = np.frombuffer(stored, "<u4", count=2)
        return np.frombuffer(stored, "<u2", offset=shape.nbytes).reshape(shape)

    @contextmanager
    def remembering_in(self, store: Store) -> Iterator[None]:
        if self._scope[0] != store.processor:  # hashing the weights is worth doing only once a build
            self._scope = store.processor, codec_of(self.audio_tokenizer).fingerprint()
        with super().remembering_in(store):
            yield

    def identity(self) -> dict[str, str]:
        return {"vocabulary": vocabulary_digest(self.tokenizer), "codec": weights_digest(self.audio_tokenizer)}

    def cache_state(self) -> Any:
        return tokenizer_digest(self.tokenizer), codec_of(self.audio_tokenizer).fingerprint()

    def settings(self) -> dict[str, Any]:
        return {"codec": describe_codec(self.audio_tokenizer)}

    def models(self) -> list[Any]:
        return [self.audio_tokenizer]

    def note_training_rows(self, rows: object) -> None:
        if getattr(self, "layout", None) != "orpheus":  # whose prompts hold the names themselves
            self._voices = voices_after(self._voices, rows)

    def save_parts(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)
        save_codec(self.audio_tokenizer, folder)
        save_voices(self._voices, folder)

    @classmethod
    def load_saved(cls, checkpoint: Checkpoint, settings: dict[str, Any], **given: Any) -> Self:
        given["audio_tokenizer"] = load_codec(checkpoint, settings["codec"], given.get("audio_tokenizer"))
        arguments = {name: each for name, each in settings.items() if name != "codec"}
        processor = cls.load_stock(checkpoint, **arguments | given)
        processor._voices = load_voices(checkpoint)
        return processor

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in ("_kept_codec", "_ahead")}
        return {**state, "audio_tokenizer": picklable(self.audio_tokenizer)}

    def __copy__(self) -> Self:
        """Return a shallow copy. By default `copy` would go through `__getstate__`, which replaces the codec."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin


def load_tokenizer(checkpoint: Checkpoint) -> PreTrainedTokenizerBase:
    """Load a checkpoint's tokenizer. Where its files are missing, transformers may make one with no vocabulary."""
    problem = f"{checkpoint.name} holds no tokenizer. Load the processor that the model was trained with."
    try:
        tokenizer = checkpoint.load(AutoTokenizer)
    except (ValueError, TypeError) as error:
        raise OptionError(f"{problem} {error}") from error
    if not tokenizer.get_vocab().keys() - tokenizer.all_special_tokens:
        raise OptionError(problem)
    return tokenizer


def _known_length(audio: Any) -> float:
    return audio.samples.shape[-1] / audio.rate if isinstance(audio, Waveform) else inf
