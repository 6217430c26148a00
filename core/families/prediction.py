"""The options of prediction that several families share."""

from dataclasses import dataclass

from polycorpus.options import option


@dataclass(kw_only=True)
class PredictorOptions:
    """The options of every predictor."""

    embeddings: bool = option(False, "give each row's vector, the mean of the model's last hidden states")


@dataclass(kw_only=True)
class GenerationOptions(PredictorOptions):
    """The options of a predictor that generates tokens. Those that are None are left to the family and the model."""

    max_new_tokens: int | None = option(None, "the most tokens to generate for a row", minimum=1)
    num_beams: int | None = option(None, "search with so many beams", minimum=1)
    do_sample: bool | None = option(None, "draw each token (default: for speech synthesis, MIDI and DNA)")
    temperature: float | None = option(None, "above 1 flattens the distribution that is drawn from", minimum=0)
    top_k: int | None = option(None, "draw among so many of the likeliest tokens; 0 for all", minimum=0)
    top_p: float | None = option(None, "draw among the likeliest tokens that add up to this", minimum=0, maximum=1)
    repetition_penalty: float | None = option(None, "above 1 makes a repeated token less likely", minimum=0.01)
    seed: int = option(0, "decides, with a row's id, what is drawn for that row")


@dataclass(kw_only=True)
class SynthesisOptions(GenerationOptions):
    """The options of a predictor that speaks."""

    speaker: int | str | None = option(None, "who speaks: a name from training, or a number (default: the row's)")
