"""Scoring speech: a recogniser by its transcripts, and a synthesiser by what a recogniser hears it say."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from polycorpus.builders.in_memory.collated import plain_rows
from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.errors import CorpusError, OptionError
from polycorpus.families.asr import FAMILY as ASR
from polycorpus.processors.speech.asr.ctc import PhonemeLabels
from polycorpus.processors.speech.asr.processor import ASRProcessor
from polycorpus.processors.whole_weights import whole_weights
from polycorpus.protocol import Row
from polycorpus.recipes.metrics.base import Example, Metric
from polycorpus.recipes.metrics.error_rates import Normalizer, error_rate_metrics
from polycorpus.recipes.metrics.ngrams import BLEU_AND_CHRF
from polycorpus.recipes.prediction.api import make_predictor
from polycorpus.recipes.prediction.asr import ASRPredictor
from polycorpus.recipes.prediction.base import Piece, Predictor
from polycorpus.recipes.prediction.synthesis import spoken_text
from polycorpus.recipes.scoring.options import MetricOptions
from polycorpus.recipes.scoring.task import Task
from polycorpus.registry import builder_class
from polycorpus.rows.speech import parse_message, parse_training_mask


class TranscriptionTask(Task):
    """Compares a transcript with the text of the turns that would be trained on."""

    max_scored_rows = 1000
    file_stem = "transcripts"

    processor: ASRProcessor

    def __init__(self, predictor: Predictor, options: MetricOptions) -> None:
        self._normalizer = _normalizer_for(predictor.processor, options)
        super().__init__(predictor, options)

    def reference(self, row: Row) -> Example | None:
        processor = self.processor
        language = row.get("language") or processor.language or getattr(processor.tokenizer, "target_lang", None)
        text = self._text(row, language)
        return Example(row["id"], text, None, language="en" if self._translates else language) if text else None

    def all_metrics(self) -> Sequence[Metric]:
        return [*error_rate_metrics(self._normalizer), *BLEU_AND_CHRF]

    def usual_metrics(self, examples: Sequence[Example]) -> Sequence[str]:
        return ("bleu", "chrf", "wer", "cer") if self._translates else ("wer", "cer")

    def notes(self, examples: Sequence[Example]) -> list[str]:
        return [_normalizer_note(self._normalizer, examples)]

    def check_baseline(self, baseline: Task) -> None:
        """Also take the baseline's table of spellings, so that it does not matter which of the two is Whisper."""
        super().check_baseline(baseline)
        if not _spellings(self.processor) and _spellings(baseline.processor):
            self._normalizer = _normalizer_for(baseline.processor, self.options)

    @property
    def _translates(self) -> bool:
        return self.processor.task == "translate"

    def _text(self, row: Row, language: str | None) -> str:
        processor = self.processor
        writes_phonemes = isinstance(processor._labels, PhonemeLabels)
        # A window's labels leave out any turn that could not be used. CTC's labels have lost letters of their text.
        if row.get("labels") is not None and (writes_phonemes or not processor.is_ctc or row.get("messages") is None):
            return processor.decode(row["labels"], labels=True)
        texts = list(_trained_texts(row, processor))
        text = " ".join(texts) if all(texts) else ""  # a clip without a transcript would count as invented words
        if text and writes_phonemes:
            return processor.decode(processor._labels.text(text, language or ""), labels=True)
        return text


class SynthesisTask(Task):
    """Has a recogniser transcribe what the model says, and compares that with the text that it was given."""

    max_scored_rows = 32
    file_stem = "transcripts"

    def __init__(self, predictor: Predictor, options: MetricOptions) -> None:
        with _loading(options):
            self._listener = ASRProcessor.from_pretrained(str(options.recognizer), frozen=None)
        if self._listener.task != "transcribe":
            raise OptionError(f"The recognizer {options.recognizer} translates: give one that transcribes.")
        self._normalizer = _normalizer_for(self._listener, options)
        super().__init__(predictor, options)

    def reference(self, row: Row) -> Example | None:
        text = spoken_text(row)
        return Example(row["id"], text, None, language=row.get("language")) if text else None

    def pieces(self, row: Row) -> Iterator[Piece]:
        for piece in super().pieces(row):
            yield piece._replace(content=(piece.content, row.get("language")))

    def predict(self, contents: list[tuple[Any, str | None]], trial: ModelTrial) -> list[str]:
        """Return what is heard of each turn. A turn that the model ends at once says nothing."""
        utterances, languages = zip(*contents, strict=True)
        files = [self.predictor.columns([clip])["prediction"] for clip in super().predict(list(utterances), trial)]
        rows = [{"audio": file, "language": language} for file, language in zip(files, languages, strict=True)]
        return [self._transcribe(row) if row["audio"] else "" for row in rows]

    def columns(self, outputs: list[str]) -> Row:
        return {"prediction": " ".join(filter(None, outputs))}

    def all_metrics(self) -> Sequence[Metric]:
        return error_rate_metrics(self._normalizer)

    def notes(self, examples: Sequence[Example]) -> list[str]:
        return [
            f"The speech was transcribed by {self.options.recognizer}.",
            _normalizer_note(self._normalizer, examples),
        ]

    def _transcribe(self, row: Row) -> str:
        recognizer = self._recognizer
        windows = [piece.content for piece in recognizer.pieces({"id": "", **row})]
        with ModelTrial(recognizer.model) as trial:
            return recognizer.columns([recognizer.predict([window], trial)[0] for window in windows])["prediction"]

    @cached_property
    def _recognizer(self) -> Predictor:
        """It is loaded on first use, when the model that speaks is on its device."""
        with _loading(self.options), whole_weights():
            model = ASRPredictor.load_model(ASR, str(self.options.recognizer), self._listener, {"dtype": "float32"})
        return make_predictor(model.to(self.device), self._listener, family=ASR)


@contextmanager
def _loading(options: MetricOptions) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CorpusError(f"Cannot load the recognizer {options.recognizer}: {error}") from error


def _trained_texts(row: Row, processor: ASRProcessor) -> Iterator[str]:
    """Yield the text of each clip that would be trained on, in a builder's row or in any record that it can read."""
    rows: Iterable[Row] = [row]
    if row.get("messages") is None:
        rows = plain_rows(builder_class("speech"), processor, row, {"unlabelled": True})[0]
    for each in rows:
        messages = [parse_message(message) for message in each["messages"]]
        mask = parse_training_mask(each.get("training_mask"), len(messages))
        for message, is_trained in zip(messages, mask, strict=True):
            if is_trained and message.trained and message.audio_part is not None:
                yield message.text.strip()


def _spellings(processor: ASRProcessor) -> dict[str, str] | None:
    return getattr(processor.tokenizer, "english_spelling_normalizer", None)


def _normalizer_for(processor: ASRProcessor, options: MetricOptions) -> Normalizer:
    if options.normalizer is None and isinstance(processor._labels, PhonemeLabels):
        return Normalizer("none")
    return Normalizer(options.normalizer, _spellings(processor))


def _normalizer_note(normalizer: Normalizer, examples: Sequence[Example]) -> str:
    return f"The normaliser for WER and CER: {' and '.join(sorted(set(normalizer.names(examples))))}."
