"""Loading checkpoints whose weights were saved under other names.

transformers saves some models, LLaVA among them, under the names of their first release. `from_pretrained` maps them
back, but `Trainer` does not: it logs a warning, loads nothing, and trains on from the weights it had.
"""

import copy
from pathlib import Path

import transformers
from safetensors import safe_open


def load_if_renamed(trainer: "transformers.Trainer", checkpoint: str) -> bool:
    """Load a checkpoint whose weights have other names, and return True. Return False if `Trainer` can load it."""
    model = trainer.model
    if not isinstance(model, transformers.PreTrainedModel) or trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        return False
    stored: set[str] = set()
    for path in Path(checkpoint).glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            stored.update(file.keys())
    if stored <= model.state_dict().keys():
        return False
    stock = getattr(model, "_stock_class", type(model))  # that of a `WeightedLM`
    config = copy.deepcopy(model.config)
    vars(config).pop("transformers_weights", None)  # names the files of the first checkpoint, as in sesame/csm-1b
    loaded = stock.from_pretrained(checkpoint, config=config, dtype=model.dtype)
    model.load_state_dict(loaded.state_dict())
    return True
