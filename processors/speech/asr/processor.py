"""Speech and its transcripts to what a recogniser hears and should write."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from datasets import Audio, List, Value
from transformers import (
    AutoProcessor,
    BatchFeature,
    GenerationConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    ProcessorMixin,
    SequenceFeatureExtractor,
    Wav2Vec2PhonemeCTCTokenizer,
    WhisperFeatureExtractor,
)

from polycorpus.digest import digest
from polycorpus.errors import BadRecord, OptionError, TransientError
from polycorpus.families.asr import ASRProcessorOptions
from polycorpus.options import parse_options
from polycorpus.processors.base import Checkpoint, CorpusProcessor
from polycorpus.processors.fingerprints import tokenizer_digest, vocabulary_digest
from polycorpus.processors.resample import resample
from polycorpus.processors.speech.asr.ctc import CTC_TOKENIZERS, CTCLabels, PhonemeLabels, ctc_seconds
from polycorpus.processors.speech.asr.features import model_inputs, to_cell
from polycorpus.processors.speech.asr.frozen import FrozenEncoder
from polycorpus.processors.speech.asr.labels import TASKS, WhisperLabels
from polycorpus.processors.speech.asr.mms import Adapters, with_target_lang
from polycorpus.processors.speech.asr.windows import Segment, Window, fill_windows
from polycorpus.processors.speech.turns import Turn, read_clip, row_turns, turn_columns
from polycorpus.protocol import Row
from polycorpus.store import Store


class ASRProcessor(CorpusProcessor):
    """Turns speech rows into windows of audio with their labels. The arguments are those of `wrap`."""

    kinds = ("speech",)
    reads_speakers = False  # so a stream need not know all their names
    _trained_languages: frozenset[str | None] = frozenset()

    def __init__(
        self,
        hf_processor: ProcessorMixin,
        language: str | None = None,
        task: str | None = None,
        timestamps: bool | None = None,
        frozen: torch.nn.Module | None = None,
    ) -> None:
        super().__init__()
        parse_options(ASRProcessorOptions, {"language": language, "task": task, "timestamps": timestamps})
        tokenizer: PreTrainedTokenizerBase = getattr(hf_processor, "tokenizer", False)
        extractor: SequenceFeatureExtractor = getattr(hf_processor, "feature_extractor", False)
        self.is_ctc = isinstance(tokenizer, CTC_TOKENIZERS)
        has_log_mel = isinstance(extractor, WhisperFeatureExtractor)
        if not (self.is_ctc or (has_log_mel and tokenizer and "<|notimestamps|>" in tokenizer.get_vocab())):
            found = type(hf_processor).__name__
            raise OptionError(f"wrap takes the processor of Whisper or of a CTC model such as wav2vec2, not a {found}.")
        has_adapters = getattr(tokenizer, "target_lang", None) is not None
        if has_adapters and language:
            hf_processor = with_target_lang(hf_processor, language)
            language = hf_processor.tokenizer.target_lang
        self._wrapped = hf_processor
        self.tokenizer = hf_processor.tokenizer
        self.feature_extractor = extractor
        self._adapters = Adapters(self.tokenizer) if has_adapters else None
        self.sample_rate: int = self.feature_extractor.sampling_rate
        self.language: str | None = language or getattr(self.tokenizer, "language", None)
        self.task: str = task or getattr(self.tokenizer, "task", None) or "transcribe"
        if timestamps is None:
            timestamps = getattr(self.tokenizer, "predict_timestamps", False)
        self.timestamps = bool(timestamps)
        if self.task not in TASKS:
            raise OptionError(f'task must be "transcribe" or "translate", not {task!r}.')
        if self.is_ctc and (self.task != "transcribe" or self.timestamps or frozen is not None):
            raise OptionError("Translation, timestamps and a frozen encoder are for Whisper, not for a CTC model.")
        self._frozen = None if frozen is None else FrozenEncoder(frozen)
        self._labels: CTCLabels | WhisperLabels
        if isinstance(self.tokenizer, Wav2Vec2PhonemeCTCTokenizer):
            self._labels = PhonemeLabels(self.tokenizer)
        elif self.is_ctc:
            self._labels = CTCLabels(self.tokenizer)
        else:
            self._labels = WhisperLabels(self.tokenizer, self.task, self.timestamps)
        if self.language and isinstance(self._labels, WhisperLabels):
            try:
                self.language = self._labels.language_code(self.language)
            except BadRecord as error:
                raise OptionError(f"Whisper cannot take language={error.detail}.") from None

    @classmethod
    def wrap(
        cls,
        hf_processor: ProcessorMixin,
        language: str | None = None,
        task: str | None = None,
        timestamps: bool | None = None,
        frozen: torch.nn.Module | None = None,
    ) -> Self:
        """Wrap a model's own processor. What is not given is as its tokenizer has it.

        Args:
            hf_processor: What `AutoProcessor.from_pretrained` gives for Whisper or for a CTC model.
            language: What is spoken, such as "de" or "German", in the rows that have no `language`. For MMS it also
                chooses the vocabulary: load the model with `target_lang=processor.tokenizer.target_lang`.
            task: Whisper: "transcribe", or "translate" where the texts are English translations.
            timestamps: Whisper: put each segment between the tokens of its start and its end.
            frozen: A Whisper model whose encoder will not be trained, and so runs once, in the build.
        """
        return cls(hf_processor, language, task, timestamps, frozen)

    def __call__(self, audio: Any) -> BatchFeature:
        """Return the model's inputs for recognising clips.

        Args:
            audio: A path, a row's cell or a 1-D array at `sample_rate`; or a list of those.
        """
        is_batch = isinstance(audio, list | tuple) and not any(isinstance(each, float) for each in audio[:1])
        clips = audio if is_batch else [audio]
        return BatchFeature(model_inputs(self.feature_extractor, [self._samples(clip) for clip in clips]))

    def decode(self, ids: Any, *, labels: bool = False) -> str:
        """Return the text of one sequence, without special tokens and timestamps.

        Args:
            ids: What Whisper generated, or the best token of each frame of a CTC model. -100 is passed over.
            labels: Whether they are labels, in which equal neighbours are two letters and not one that is held.
        """
        kept = [each for each in torch.as_tensor(ids).flatten().tolist() if each >= 0]
        if isinstance(self._labels, WhisperLabels):
            kept = [each for each in kept if each < self._labels.first_timestamp]
            return self.tokenizer.decode(kept, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip()
        if not labels:
            kept = torch.tensor(kept).unique_consecutive().tolist()
        return self._labels.decode(kept)

    def batch_decode(self, ids: Any, *, labels: bool = False) -> list[str]:
        """Decode each sequence of a batch."""
        return [self.decode(each, labels=labels) for each in ids]

    @property
    def event_tags(self) -> list[str]:
        """The tags that are tokens of the vocabulary, and so stay in a transcript. The builder removes the others."""
        return self._labels.event_tags

    def configure_generation(self, config: GenerationConfig) -> None:
        if isinstance(self._labels, WhisperLabels):
            languages = self._trained_languages or {self.language}
            self._labels.configure_generation(config, next(iter(languages)) if len(languages) == 1 else None)

    def note_training_rows(self, rows: object) -> None:
        """Note the rows' languages, so that Whisper generates in the only one, or detects which of several it hears."""
        if isinstance(self._labels, WhisperLabels):
            self._trained_languages = self._labels.languages_in(rows, self.language)

    def check_model(self, model: PreTrainedModel) -> None:
        """Refuse a model that would read these labels as another language's."""
        if self._adapters:
            self._adapters.check_model(model)

    @contextmanager
    def remembering_in(self, store: Store) -> Iterator[None]:
        if self._frozen:  # a build is about to begin
            self._frozen.tell_disk_cost()
        with super().remembering_in(store):
            yield

    def features(self) -> dict[str, Any]:
        states = {"encoder_states": Value("binary")} if self._frozen else {}
        return {"waveform": Audio(decode=False), "labels": List(Value("int32")), **states}

    def encode_row(self, row: Mapping[str, Any]) -> list[Row]:
        turns = row_turns(row)
        labels = self._labels
        left_out: list[BadRecord] = []
        language = self._language_of(row, turns)
        segments = self._segments(turns, row.get("starts"), language, left_out)
        if isinstance(labels, WhisperLabels):
            limits = self.feature_extractor.n_samples, labels.room, labels.labels_around_segment
            windows = fill_windows(segments, self.sample_rate, *limits)
        else:
            windows = (Window([segment], [0]) for segment in segments)
        rows = [self._window_row(row, window, language) for window in windows]
        if not rows:
            raise left_out[0] if left_out else BadRecord("empty conversation", "it has neither text nor audio")
        return [rows[0] | {"left_out": left_out}, *rows[1:]]

    def _language_of(self, row: Mapping[str, Any], turns: Sequence[Turn]) -> str:
        """Return the language that is spoken in a row. A CTC model can do without, and then it is empty."""
        own = row.get("language")
        if isinstance(self._labels, WhisperLabels):
            return self._labels.spoken_language(own, self.language, " ".join(turn.text for turn in turns))
        if self._adapters and own and not self.language:
            self._adapters.check_row(own)
        return own or self.language or getattr(self.tokenizer, "target_lang", None) or ""

    def _segments(
        self, turns: Sequence[Turn], starts: Any, language: str, left_out: list[BadRecord]
    ) -> Iterator[Segment]:
        """Yield a segment for each usable turn. A turn that cannot be used goes into `left_out`."""
        times = iter(() if starts is None else starts)
        for number, turn in enumerate(turns):
            start = None if turn.audio is None else next(times, None)
            try:
                if turn.audio is None or not turn.trained:
                    raise BadRecord("context turn", "it has no audio, or a training_mask of 0")
                samples = self._samples(turn.audio)
                yield Segment(number, samples, start, self._text(turn.text, len(samples), language))
            except TransientError:
                raise
            except BadRecord as error:
                left_out.append(error)

    def _samples(self, audio: Any) -> np.ndarray:
        clip = read_clip(audio, self.sample_rate)
        if not self.is_ctc and clip.duration > self.feature_extractor.chunk_length:
            limit = self.feature_extractor.chunk_length
            detail = f"{clip.duration:.1f} s, where Whisper hears {limit} s; cut it, or give subtitles with times"
            raise BadRecord("clip longer than the model's window", detail)
        return resample(torch.tensor(clip.mono().samples[0]), clip.rate, self.sample_rate).numpy()

    def _text(self, text: str, samples: int, language: str) -> list[int]:
        """Return the labels of a transcript. Raise `BadRecord` if the model could not write them for this clip."""
        if not text.strip():
            raise BadRecord("no transcript", "a message has audio but no text")
        ids = self._labels.text(text, language)
        if isinstance(self._labels, CTCLabels):
            needed = ctc_seconds(ids)
            seconds = samples / self.sample_rate
            if needed > seconds:
                detail = f"CTC needs {needed:.2f} s for it, but the clip has {seconds:.2f} s"
                raise BadRecord("transcript too long for its clip", detail)
            return ids
        room = self._labels.room - self._labels.labels_around_segment
        if len(ids) > room:
            raise BadRecord("transcript too long for the model", f"{len(ids):,} tokens, where {room} fit; cut the clip")
        return ids

    def _window_row(self, row: Mapping[str, Any], window: Window, language: str) -> Row:
        rate = self.sample_rate
        segments = window.segments
        labels = segments[0].labels
        if isinstance(self._labels, WhisperLabels):
            spans = [
                (at / rate, (at + len(each.samples)) / rate) for each, at in zip(segments, window.offsets, strict=True)
            ]
            labels = self._labels.window([each.labels for each in segments], spans, language)
        cell = to_cell(window.samples(), rate)
        columns = {"waveform": cell, "labels": np.array(labels, np.int32)}
        frozen = self._frozen
        if frozen:
            content = np.frombuffer(cell["bytes"], np.uint8)
            columns["encoder_states"] = self.remembered(lambda: frozen.encode(self(cell)["input_features"]), content)
        sizes = {"length": window.length, "duration": sum(len(each.samples) for each in segments) / rate}
        return turn_columns(row, slice(segments[0].turn, segments[-1].turn + 1)) | columns | sizes

    def cut_row(self, row: Row, max_length: int) -> Iterable[Row]:
        raise OptionError("Rows for recognition are not cut by max_length. To leave out long clips, give max_duration.")

    def identity(self) -> dict[str, str]:
        identity = {"vocabulary": vocabulary_digest(self.tokenizer), "rate": str(self.sample_rate)}
        if not self.is_ctc:
            identity["prompt"] = digest(self.task, self.timestamps)
        if self._frozen:
            identity["encoder"] = self._frozen.digest()
        return identity

    def cache_state(self) -> Any:
        sizes = [getattr(self.feature_extractor, name, None) for name in ("n_samples", "n_fft", "hop_length")]
        if isinstance(self._labels, PhonemeLabels):  # a digest would run its phonemizer, which may be missing
            names = ("do_phonemize", "phonemizer_lang", "phonemizer_backend", "_word_delimiter_token")
            return [str(getattr(self.tokenizer, name)) for name in names]
        return tokenizer_digest(self.tokenizer), sizes, self._frozen and self._frozen.settings()

    def settings(self) -> dict[str, Any]:
        return {
            "language": self.language,
            "task": self.task,
            "timestamps": self.timestamps,
            "frozen": bool(self._frozen),
        }

    def frozen_part(self) -> FrozenEncoder | None:
        return self._frozen

    def models(self) -> list[torch.nn.Module]:
        return [self._frozen.encoder] if self._frozen else []

    @property
    def model_input_names(self) -> list[str]:
        return list(self.feature_extractor.model_input_names)

    def save_parts(self, folder: Path) -> None:
        self._wrapped.save_pretrained(folder)
        spellings = getattr(self.tokenizer, "english_spelling_normalizer", None)
        if spellings:  # Whisper's tokenizer loads this file, but does not save it, and WER depends on it
            (folder / "normalizer.json").write_text(json.dumps(spellings), encoding="utf-8")
        if self._frozen:
            self._frozen.save(folder)

    @classmethod
    def load_saved(cls, checkpoint: Checkpoint, settings: dict[str, Any], **given: Any) -> Self:
        if "frozen" not in given:
            given["frozen"] = FrozenEncoder.load(checkpoint) if settings["frozen"] else None
        return cls.load_stock(checkpoint, **settings | given)

    @classmethod
    def load_stock(cls, checkpoint: Checkpoint, **given: Any) -> Self:
        try:
            stock = checkpoint.load(AutoProcessor)
        except (ValueError, TypeError) as error:
            fix = "A model that was never trained on text needs a vocabulary first"
            raise OptionError(f"{checkpoint.name} holds no feature extractor and tokenizer. {fix}. {error}") from error
        return cls.wrap(stock, **given)
