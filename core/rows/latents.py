"""The row format of ACE-Step's training tensors.

Arrow has no bfloat16, and files differ in their types and widths, so a tensor is stored as `{dtype, shape, data}`
with its bytes in `data`. NumPy formatting hands out a struct's lists as views of the cache, where it would copy
plain lists of equal length.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from datasets import List, Value

from polycorpus.errors import BadRecord
from polycorpus.media.audio import AUDIO_SUFFIXES

AXES = {
    "target_latents": ("T", "width"),
    "attention_mask": ("T",),
    "context_latents": ("T", "C"),
    "encoder_hidden_states": ("L", "D"),
    "encoder_attention_mask": ("L",),
}
TENSORS = tuple(AXES)

_ABSOLUTE_PATH = re.compile(r"(?:[/\\]|~[/\\]|[A-Za-z]:[/\\]|file://)[^\n]*")
_NAMES_A_PATH = re.compile("path|file|dir|folder|source", re.IGNORECASE)


def latent_columns() -> dict[str, Any]:
    tensor = {"dtype": Value("string"), "shape": List(Value("int32")), "data": List(Value("uint8"))}
    # JSON as text: the `Json` feature reads floats back inexactly.
    return {**{name: dict(tensor) for name in TENSORS}, "metadata": Value("string")}


def check_shapes(shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """Return the widths of one sample's matrices. Raises `BadRecord` unless its tensors fit each other."""
    lengths: dict[str, tuple[str, int]] = {}
    for name, axes in AXES.items():
        shape = list(shapes[name])
        if len(shape) != len(axes) or min(shape) < 1:
            raise BadRecord("wrong tensor shape", f"{name} is {shape}, not [{', '.join(axes)}] with each above 0")
        first, length = lengths.setdefault(axes[0], (name, shape[0]))
        if length != shape[0]:
            raise BadRecord("lengths disagree", f"{first} has {length} rows, but {name} has {shape[0]}")
    return {name: shapes[name][1] for name, axes in AXES.items() if len(axes) == 2}


def check_widths(widths: Mapping[str, int], usual: Mapping[str, int], whose: str) -> None:
    for name, width in usual.items():
        if widths[name] != width:
            detail = f"{name} is {widths[name]} wide, but {width} in {whose}; make them all with one model"
            raise BadRecord("widths disagree", detail)


def dump_metadata(metadata: Any) -> str:
    """Return JSON in which absolute paths are cut to their last part: rows get pushed."""
    if not isinstance(metadata, Mapping):
        raise BadRecord("malformed metadata", f"it must be a dict, not a {type(metadata).__name__}")
    try:
        text = json.dumps(_portable(metadata, ""), ensure_ascii=False, default=str)
    except RecursionError:
        raise BadRecord("malformed metadata", "it is nested too deeply") from None
    return text.encode(errors="backslashreplace").decode()  # half a character becomes its JSON escape


def load_metadata(cell: Any) -> Any:
    """Return the value of a `metadata` cell, which is JSON text, a dict already, or nothing."""
    if cell is None:
        return {}
    try:
        return json.loads(cell) if isinstance(cell, str) else cell
    except (ValueError, RecursionError) as error:
        raise BadRecord("malformed metadata", f"it is text, but not JSON ({error})") from None


def _portable(value: Any, key: str) -> Any:
    if isinstance(value, Mapping):
        return {str(name): _portable(item, str(name)) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_portable(item, key) for item in value]
    is_absolute = isinstance(value, str) and _ABSOLUTE_PATH.fullmatch(value)
    if is_absolute and (_NAMES_A_PATH.search(key) or value.lower().endswith(AUDIO_SUFFIXES)):
        return re.split(r"[/\\]", value.rstrip("/\\"))[-1]
    if getattr(value, "is_meta", False):  # read from a file without its values
        return None
    return value.tolist() if hasattr(value, "tolist") else value
