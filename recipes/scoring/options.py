"""The options of scoring. Nothing here imports torch, so `--help` can list them."""

from dataclasses import dataclass
from typing import Literal

from polycorpus.options import option

# The families for which an option means something. Those that are not listed are for every family.
_FAMILIES = {
    "metrics": ("asr", "vision_chat", "csm", "codec_lm"),
    "normalizer": ("asr", "csm", "codec_lm"),
    "recognizer": ("csm", "codec_lm"),
    "max_scored_tokens": ("asr", "vision_chat", "csm", "codec_lm"),
    "variant_sign": ("variants",),
}


@dataclass(kw_only=True)
class MetricOptions:
    """What `evaluate` and the recipes both take."""

    metrics: list[str] | None = option(None, "which to report, such as bleu,chrf (default: those that suit the rows)")
    normalizer: Literal["english", "basic", "none"] | None = option(
        None, "Whisper's normaliser for WER and CER (default: english for English rows, and else basic)"
    )
    recognizer: str | None = option(
        None, "a Whisper or CTC model, whose WER on the synthesised speech is reported", is_path=True
    )


@dataclass(kw_only=True)
class EvaluationOptions(MetricOptions):
    variant_sign: Literal[1, -1] = option(1, "-1 where a high label means harmful")


@dataclass(kw_only=True)
class ScoringOptions(MetricOptions):
    """How much a recipe scores as it trains."""

    max_scored_rows: int | None = option(
        None,
        "score so many rows of a split at most (default: 1000 transcripts, 200 answers, 32 synthesised clips, every "
        "label); with 0, only the loss after training",
        minimum=0,
    )
    max_scored_tokens: int | None = option(
        None, "generate so many tokens for a scored row at most (default: to suit the references)", minimum=1
    )


def unused_options(family: str) -> list[str]:
    """Return the names of the options that mean nothing to a family."""
    return [name for name, families in _FAMILIES.items() if family not in families]
