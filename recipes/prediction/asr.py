"""Transcribing speech with Whisper or a CTC model. A long recording is cut into windows, which share batches."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from datasets import List, Value
from datasets.features.features import FeatureType
from transformers import AutoTokenizer, GenerationConfig, GenerationMixin, WhisperTimeStampLogitsProcessor
from transformers.modeling_outputs import BaseModelOutput
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from polycorpus.builders.in_memory.collated import plain_rows
from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.errors import BadRecord, OptionError
from polycorpus.families.asr import ASRPredictorOptions
from polycorpus.families.base import Family
from polycorpus.media.audio import Waveform, read_audio_pieces
from polycorpus.processors.base import CONFIG_NAME, Checkpoint
from polycorpus.processors.resample import resample
from polycorpus.processors.speech.asr.features import from_cell, model_inputs, to_cell
from polycorpus.processors.speech.asr.labels import TIMESTAMPS_A_SECOND, WITHOUT_SPACES, WhisperLabels
from polycorpus.processors.speech.asr.processor import ASRProcessor
from polycorpus.processors.speech.asr.windows import Segment, fill_windows
from polycorpus.processors.speech.turns import row_turns
from polycorpus.protocol import Row
from polycorpus.recipes.mms import load_language
from polycorpus.recipes.prediction.base import Piece, Predictor
from polycorpus.recipes.prediction.generation import GeneratingPredictor
from polycorpus.recipes.prediction.pauses import cut_at_pauses
from polycorpus.recipes.running.adapter_folder import find_adapter
from polycorpus.registry import builder_class
from polycorpus.rows.speech import format_message

_CTC_SECONDS = 40  # attention over a longer clip needs much memory, and few models have heard one
_CTC_MIN_SECONDS = 0.1  # its convolutions raise on a clip that is shorter than their kernels
_SUBTITLE_SECONDS = 8
_SILENCE = 1e-3  # -60 dB of full scale. Whisper invents words for a window of silence.
_CLIP_SILENCE = 1e-4  # for a whole clip, which may be speech that was recorded too quietly
_MIN_REST_SECONDS = 0.5


class Window(NamedTuple):
    """What the model hears at once."""

    samples: np.ndarray  # [time], at the model's rate
    start: float  # seconds into the recording
    language: str | None  # None if Whisper is to detect it
    seed: int
    states: bytes | None = None  # what the processor's frozen encoder has made of it


class Cue(NamedTuple):
    """A stretch of a transcript."""

    start: float
    end: float
    text: str
    language: str | None


class ASRPredictor(GeneratingPredictor):
    """What both sorts of recogniser share: a row's windows, and the transcript that their cues make."""

    options: ASRPredictorOptions
    processor: ASRProcessor
    _stamp: str | None = None  # of the rows whose cached encoder outputs can be used

    @classmethod
    def for_model(cls, family: Family, model: Any, processor: ASRProcessor, settings: Mapping[str, Any]) -> Predictor:
        chosen = CTCPredictor if processor.is_ctc else WhisperPredictor
        predictor = chosen(family, model, processor, settings)
        if processor.frozen_part() is not None:
            predictor._stamp = processor.stamp()  # now, since the weights that it covers may be sharded later
        if processor.is_ctc == predictor.model.config.is_encoder_decoder:
            wanted = "a CTC model" if processor.is_ctc else "Whisper"
            raise OptionError(f"This processor is for {wanted}, but the model is a {type(predictor.model).__name__}.")
        name = type(predictor.model).__name__
        has_no_head = predictor.model.base_model is predictor.model or name.endswith("ForPreTraining")
        if has_no_head and not predictor.options.embeddings:
            raise OptionError(
                f"A {name} has no head that writes text. Fine-tune it first with "
                "`polycorpus train`, or ask for its vectors with embeddings=True (--embeddings)."
            )
        return predictor

    @classmethod
    def load_processor(cls, family: Family, source: str, given: Mapping[str, Any], options: Any) -> ASRProcessor:
        """Load the processor. A Whisper that polycorpus did not train is taken to know how to time its segments."""
        processor = ASRProcessor.from_pretrained(source, **given, frozen=None)
        is_stock_whisper = not processor.is_ctc and Checkpoint(source).file(CONFIG_NAME) is None
        if options.segments and is_stock_whisper and "timestamps" not in given:
            return ASRProcessor.wrap(processor._wrapped, processor.language, processor.task, timestamps=True)
        return processor

    @classmethod
    def load_model(cls, family: Family, name: str, processor: ASRProcessor, arguments: Mapping[str, Any]) -> Any:
        """Load the model, and for MMS the adapter and the head of the processor's language."""
        model = super().load_model(family, name, processor, arguments)
        language = getattr(processor.tokenizer, "target_lang", None)
        if language is not None and language != Checkpoint(model.name_or_path).load(AutoTokenizer).target_lang:
            if find_adapter(name):
                raise OptionError(f"{name} is a LoRA for another language than {language!r}: leave out --language.")
            load_language(model, processor, name)
        return model

    def builder_options(self) -> dict[str, Any]:
        """Have the builder choose among subtitles in several languages, as it does for the processor in training."""
        language = self.processor.language
        return {"language": language} if language and self.processor.task == "transcribe" else {}

    def row_for(self, prompt: str) -> Row:
        return {"id": prompt, "audio": prompt}

    def pieces(self, row: Row) -> Iterator[Piece]:
        for window in self._windows(row):
            yield Piece(window, len(window.samples), self.group_of(window))

    def columns(self, outputs: list[list[Cue]]) -> Row:
        cues = [cue for cues in outputs for cue in cues if cue.text]
        is_unspaced = self.processor.task == "transcribe" and all(cue.language in WITHOUT_SPACES for cue in cues)
        columns: Row = {"prediction": ("" if is_unspaced else " ").join(cue.text for cue in cues)}
        if self.options.segments:
            columns["segments"] = [
                {"start": round(cue.start, 3), "end": round(cue.end, 3), "text": cue.text} for cue in cues
            ]
        return columns

    def features(self) -> dict[str, FeatureType | None]:
        features = super().features()
        if self.options.segments:
            features["segments"] = List({"start": Value("float64"), "end": Value("float64"), "text": Value("string")})
        return features

    @property
    def window_seconds(self) -> float:
        """The most that the model hears at once."""
        raise NotImplementedError

    def language_of(self, row: Row) -> str | None:
        """Return the language that the model is told for a row."""
        raise NotImplementedError

    def group_of(self, window: Window) -> int | None:
        """Return what the windows of one batch must have in common."""
        return None

    def inputs(self, clips: Sequence[np.ndarray]) -> dict[str, Any]:
        """Return the collator's inputs for these clips, on the model's device."""
        return self.on_device(model_inputs(self.processor.feature_extractor, clips))

    def whole_cue(self, window: Window, text: str) -> Cue:
        """Return a text as the cue of all the window."""
        return Cue(window.start, window.start + len(window.samples) / self.processor.sample_rate, text, window.language)

    def _windows(self, row: Row) -> Iterator[Window]:
        if is_processed(row):  # which is one window
            starts = row.get("starts")
            start = 0.0 if starts is None else float(starts[0])
            samples = from_cell(row["waveform"], self.processor.sample_rate)
            yield Window(samples, start, self.language_of(row), self.seed_of(row))
            return
        for plain in plain_rows(builder_class("speech"), self.processor, row, {"unlabelled": True})[0]:
            for window in self._plain_windows(plain | {"id": row["id"]}):
                yield self._through_subclass(window, plain) if self.processor.is_customised() else window

    def _through_subclass(self, window: Window, row: Row) -> Window:
        """Let a user's processor change the sound, as it did in training. It gets a letter in place of a transcript."""
        processor = self.processor
        letters = (processor.decode([number], labels=True) for number in range(len(processor.tokenizer)))
        clip = {
            "messages": [format_message(0, next(filter(str.isalpha, letters)), has_audio=True)],
            "audios": [Waveform(window.samples[None], processor.sample_rate)],
            "language": row.get("language") if processor.is_ctc else window.language or "en",
        }
        by_turn = dict.fromkeys(("speakers", "training_mask", "starts", "durations"))
        (encoded,) = processor.encode_rows([row | by_turn | clip])
        first = encoded if isinstance(encoded, Mapping) else encoded[0]
        return window._replace(samples=from_cell(first["waveform"], processor.sample_rate))

    def _plain_windows(self, row: Row) -> Iterator[Window]:
        """Lay a row's clips into windows as the processor does, and round the samples as its cache does."""
        rate = self.processor.sample_rate
        language, seed = self.language_of(row), self.seed_of(row)
        limit = 0 if self.processor.is_ctc else self._longest_window * rate  # CTC hears each clip alone
        for window in fill_windows(self._segments(row), rate, math.ceil(limit), 0, 0):
            if window.segments:
                samples = from_cell(to_cell(window.samples(), rate), rate)
                yield Window(samples, window.segments[0].start or 0.0, language, seed)

    @property
    def _longest_window(self) -> float:
        """A model that writes no times can only be timed by its windows."""
        if self.options.segments and not self.processor.timestamps:
            return min(self.window_seconds, _SUBTITLE_SECONDS)
        return self.window_seconds

    def _segments(self, row: Row) -> Iterator[Segment]:
        """Yield each clip that would be trained on, or the parts of a long one. Those without a time follow on."""
        rate = self.processor.sample_rate
        starts = row.get("starts")
        times = iter(() if starts is None else starts)
        clock = 0.0
        turns = row_turns(row)
        if not any(turn.audio is not None and turn.trained for turn in turns):
            raise BadRecord("no audio", "none of its messages has an audio part with a training_mask of 1")
        for number, turn in enumerate(turns):
            if turn.audio is None:
                continue
            clock = float(next(times, clock))
            if not turn.trained:
                continue
            for part, is_cut in self._parts(turn.audio):
                samples = resample(torch.tensor(part.samples[0]), part.rate, rate).numpy()
                is_silent = np.abs(samples).max() < (_SILENCE if is_cut else _CLIP_SILENCE)
                if self.options.embeddings or not is_silent:
                    yield Segment(number, samples, clock, [])
                clock += len(samples) / rate

    def _parts(self, audio: Any) -> Iterator[tuple[Waveform, bool]]:
        """Yield a clip's windows, each with whether the clip had to be cut."""
        parts = cut_at_pauses(read_audio_pieces(audio), self._longest_window)
        head = list(islice(parts, 2))
        for part in chain(head, parts):
            yield part, len(head) > 1


class CTCPredictor(ASRPredictor):
    """Takes the best token of each frame."""

    window_seconds = _CTC_SECONDS

    def model_settings(self) -> dict[str, Any]:
        if self.given:
            raise OptionError(f"A CTC model does not generate, so it takes no {min(self.given)}.")
        return dict(self.defaults)

    def language_of(self, row: Row) -> None:
        self.processor._language_of(row, ())  # which refuses a row that needs another of MMS's adapters

    def group_of(self, window: Window) -> int | None:
        """Without an attention mask, the model would hear the padding. So would an adapter's convolutions."""
        has_mask = self.processor.feature_extractor.return_attention_mask
        return None if has_mask and not getattr(self.model.config, "add_adapter", False) else len(window.samples)

    def predict(self, contents: list[Window], trial: ModelTrial) -> list[list[Cue]]:
        inputs = self._padded_inputs(contents)
        best = self._unpadded(trial.run(inputs).logits.argmax(-1), inputs)
        return [[self.whole_cue(each, self.processor.decode(ids))] for each, ids in zip(contents, best, strict=True)]

    def hidden_states(self, contents: list[Window], trial: ModelTrial) -> list[torch.Tensor]:
        inputs = self._padded_inputs(contents)
        return self._unpadded(self.model.base_model(**inputs)[0], inputs)

    def _padded_inputs(self, windows: list[Window]) -> dict[str, Any]:
        least = round(_CTC_MIN_SECONDS * self.processor.sample_rate)
        return self.inputs([np.pad(each.samples, (0, max(0, least - len(each.samples)))) for each in windows])

    def _unpadded(self, frames: torch.Tensor, inputs: Mapping[str, Any]) -> list[torch.Tensor]:
        if "attention_mask" not in inputs:
            return list(frames)
        counts = self.model._get_feat_extract_output_lengths(inputs["attention_mask"].sum(-1)).tolist()
        return [own[:count] for own, count in zip(frames, counts, strict=True)]


class WhisperPredictor(ASRPredictor):
    """Starts the decoder as the labels start: with the language, the task, and whether times follow."""

    @property
    def window_seconds(self) -> float:
        return self.processor.feature_extractor.chunk_length

    @property
    def _labels(self) -> WhisperLabels:
        assert isinstance(self.processor._labels, WhisperLabels)
        return self.processor._labels

    def model_settings(self) -> dict[str, Any]:
        """Keep the checkpoint's own list of banned tokens, which only training makes out of date."""
        return {"do_sample": False, "max_new_tokens": self.model.config.max_target_positions}

    def language_of(self, row: Row) -> str | None:
        """Return the row's language, else the processor's, else the only one that the model was trained on."""
        labels = self._labels
        if not labels.is_multilingual:
            return "en"
        if is_processed(row):
            code = str(self.processor.tokenizer.convert_ids_to_tokens(int(row["labels"][0])))[2:-2]
            if code in LANGUAGES:
                return code
        own = labels.language_code(row["language"]) if row.get("language") else None
        if labels.task == "translate" and own == "en":  # the language of the translation, as in talk.en.srt
            own = None
        trained = getattr(self.model.generation_config, "language", None)
        stated = own or self.processor.language or trained
        return labels.language_code(stated.strip("<|>")) if isinstance(stated, str) else None

    def predict(self, contents: list[Window], trial: ModelTrial) -> list[list[Cue]]:
        encoded = self._encode(contents)
        windows = self._with_languages(contents, encoded)
        by_window = [self._cues(*each) for each in zip(windows, self._generate(windows, encoded), strict=True)]
        rests = [rest for _, rest in by_window if rest is not None]
        continued = iter(self.predict(rests, trial) if rests else ())
        return [cues if rest is None else cues + next(continued) for cues, rest in by_window]

    def hidden_states(self, contents: list[Window], trial: ModelTrial) -> list[torch.Tensor]:
        encoded = self._encode(contents)
        samples_a_frame = self.processor.feature_extractor.n_samples / encoded.shape[1]
        counts = [max(1, math.ceil(len(window.samples) / samples_a_frame)) for window in contents]
        return [states[:count] for states, count in zip(encoded, counts, strict=True)]

    def _encode(self, windows: list[Window]) -> torch.Tensor:
        cached = [window.states for window in windows if window.states is not None]
        frozen = self.processor.frozen_part()
        if frozen is not None and len(cached) == len(windows):
            return frozen.outputs(cached)[0].to(self.device)
        features = self.inputs([window.samples for window in windows])["input_features"]
        encoder = self.model.get_encoder()
        if self.device.type != "cpu":
            return encoder(features)[0]
        return torch.cat([encoder(one)[0] for one in features.split(1)])  # one window's states fit in the CPU's cache

    def _with_languages(self, windows: list[Window], encoded: torch.Tensor) -> list[Window]:
        """Return the windows, with the likeliest language for each that has none."""
        unknown = [index for index, window in enumerate(windows) if window.language is None]
        if not unknown:
            return windows
        codes = [code for code in LANGUAGES if code in self._labels.ids]
        start = torch.full((len(unknown), 1), self.model.config.decoder_start_token_id, device=encoded.device)
        logits = self.model(encoder_outputs=(encoded[unknown],), decoder_input_ids=start, use_cache=False).logits
        best = logits[:, -1, [self._labels.ids[code] for code in codes]].argmax(-1).tolist()
        detected = {index: codes[number] for index, number in zip(unknown, best, strict=True)}
        return [each._replace(language=detected.get(index, each.language)) for index, each in enumerate(windows)]

    def _generate(self, windows: list[Window], encoded: torch.Tensor) -> list[list[int]]:
        """Return the tokens after each window's prompt, without the end token."""
        labels, end = self._labels, self.processor.tokenizer.eos_token_id
        start = self.model.config.decoder_start_token_id
        prompts = torch.tensor([[start, *labels.window([], [], str(each.language))[:-1]] for each in windows])
        width = prompts.shape[1]
        processors = []
        if labels.timestamps:
            config = GenerationConfig(eos_token_id=end, no_timestamps_token_id=labels.ids["notimestamps"])
            config.max_initial_timestamp_index = getattr(
                self.model.generation_config, "max_initial_timestamp_index", None
            )
            processors.append(WhisperTimeStampLogitsProcessor(config, width))
        room = min(self.settings["max_new_tokens"], self.model.config.max_target_positions - width)
        # Whisper's own `generate` needs tables of languages in the checkpoint, and takes one language for a batch.
        output = GenerationMixin.generate(
            self.model,
            encoder_outputs=BaseModelOutput(encoded),
            attention_mask=encoded.new_ones(encoded.shape[:2]),
            decoder_input_ids=prompts.to(encoded.device),
            **self.arguments([window.seed for window in windows], room, *processors),
        )
        return [tokens[: tokens.index(end)] if end in tokens else tokens for tokens in output[:, width:].tolist()]

    def _cues(self, window: Window, tokens: list[int]) -> tuple[list[Cue], Window | None]:
        """Return a window's cues, and the rest of the window if Whisper has opened a segment and not written it."""
        whole = self.whole_cue(window, self.processor.decode(tokens))
        if not self._labels.timestamps:
            return [whole], None
        first = self._labels.first_timestamp
        cues = []
        since = window.start
        text: list[int] = []
        for token in tokens:
            if token < first:
                text.append(token)
                continue
            time = min(window.start + (token - first) / TIMESTAMPS_A_SECOND, whole.end)
            if text:
                cues.append(Cue(since, time, self.processor.decode(text), window.language))
            since, text = time, []
        if text:
            cues.append(Cue(since, whole.end, self.processor.decode(text), window.language))
        is_left_open = len(tokens) > 2 and min(tokens[-2:]) >= first
        if not is_left_open or min(since - window.start, whole.end - since) < _MIN_REST_SECONDS:
            return cues, None
        heard = round((since - window.start) * self.processor.sample_rate)
        return cues, window._replace(samples=window.samples[heard:], start=since, states=None)


def is_processed(row: Row) -> bool:
    return row.get("waveform") is not None and row.get("labels") is not None
