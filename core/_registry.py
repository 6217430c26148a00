"""The kinds of corpus, and where each public name lives."""

from typing import NamedTuple


class Kind(NamedTuple):
    """What serves `./builders/<name>`. Classes are named as "module:Class", so listing them imports nothing."""

    processor: str | None
    collator: str
    recipe: str  # scripts/train_<recipe>.py, with scripts/_demos/<recipe>.py


KINDS = {
    "speech": Kind("processors._csm:CSMProcessor", "collators._csm:DataCollatorForCSM", "speech"),
    "vision": Kind("processors._vision:VisionChatProcessor", "collators._vision:DataCollatorForVisionChat", "vision"),
    "midi": Kind("processors._midi:MidiProcessor", "collators._midi:DataCollatorForMidi", "midi"),
    "dna": Kind("processors._dna:DNAProcessor", "collators._dna:DataCollatorForDNA", "dna"),
    "variants": Kind("processors._dna:DNAProcessor", "collators._variants:DataCollatorForVariants", "dna"),
    "music": Kind("processors._music:MusicProcessor", "collators._music:DataCollatorForMusic", "music"),
    "latents": Kind(None, "collators._latents:DataCollatorForLatents", "music"),
}

_OTHER_NAMES = (
    "_errors:CorpusError",
    "_report:report",
    "_evaluation:as_eval",
    "_pack:pack",
    "preview._show:show",
    "training._exact_resume:ExactResume",
    "training._csm:CSMForTraining",
    "training._weighted_lm:WeightedLM",
    "training._variant_scores:VariantScoreCallback",
    "training._variant_scores:score_variants",
    "training._accumulation:accumulation_steps",
    "training._acestep:AceStepForTraining",
)

_TARGETS = [*_OTHER_NAMES, *(target for kind in KINDS.values() for target in (kind.processor, kind.collator) if target)]
PUBLIC_NAMES = {name: module for module, name in (target.split(":") for target in _TARGETS)}
