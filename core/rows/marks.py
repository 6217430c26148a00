"""The marks by which a corpus says that a turn is only context."""

from collections.abc import Mapping
from typing import Any

from polycorpus.errors import BadRecord

# Of OpenAI, ms-swift, Axolotl and LLaMA-Factory.
TURN_MARKS = ("weight", "loss", "train", "training", "loss_scale", "loss_weight")
_WORDS = {"true": True, "yes": True, "false": False, "no": False}


def read_flag(value: Any, name: str) -> bool | None:
    """Read a yes or a no, as JSON or a CSV cell spells it; None for a blank. Any number above 0 is a yes.

    >>> [read_flag(each, "loss") for each in (0, "False", "1.0", "")]
    [False, False, True, None]
    """
    if getattr(value, "ndim", 1) == 0:  # a tensor or an array of one number
        value = value.item()
    text = "" if value is None else str(value).strip().lower()
    if text in ("", "nan") or text in _WORDS:
        return _WORDS.get(text)
    try:
        return float(text) > 0
    except ValueError:
        raise BadRecord("unknown mark", f"`{name}` must be true, false or a number, not {text[:40]!r}") from None


def is_trained(turn: Mapping[str, Any]) -> bool:
    """Return False if the message or the table row has `weight: 0`, `loss: false`, `train: false` or the like."""
    return all(read_flag(turn[name], name) is not False for name in TURN_MARKS if turn.get(name) is not None)
