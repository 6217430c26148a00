"""The code on a dataset card, which loads the rows and trains on them."""

import json
from collections.abc import Collection
from typing import NamedTuple

from polycorpus.families.base import Target, class_name
from polycorpus.protocol import STAMP_COLUMN
from polycorpus.registry import choose_family

PROCESSOR_FOLDER = "processor"


class Origin(NamedTuple):
    """Where a card's reader finds the rows, and what made them."""

    name: str  # what `load_dataset` takes
    on_hub: bool
    config: str = "default"
    has_processor: bool = False  # saved beside the rows
    model: str | None = None  # the Hub name that the processor came from
    family: str | None = None  # by default, the one whose processor made the rows


def training_snippet(
    kind: str, columns: Collection[str], splits: list[str], origin: Origin, stamp: str | None = None
) -> str:
    """Return the code that loads the rows and trains their family's model on them."""
    name, config = json.dumps(origin.name), json.dumps(origin.config)
    loading = f"data = load_dataset({name})" if origin.config == "default" else f"data = load_dataset({name}, {config})"
    family = choose_family(kind, name=origin.family, stamp=stamp or "")
    if family is None:
        return f"from datasets import load_dataset\n\n{loading}"
    snippet = family.snippet
    imports = ["import polycorpus", "from datasets import load_dataset", snippet.imports]
    lines = [f"MODEL = {json.dumps(origin.model or snippet.checkpoint)}"] if snippet.checkpoint else []

    def named(target: Target) -> str:
        """Return the name by which the code knows a class, and import it if it is the user's."""
        if isinstance(target, str):
            return f"polycorpus.{class_name(target)}"
        imports.append(f"from {target.__module__} import {target.__name__}")
        return target.__name__

    processor = named(family.processor) if family.processor else None
    collator = snippet.collator or f"{named(family.collator)}({'processor' if processor else ''})"
    if snippet.encoded or not processor:
        if processor and snippet.encoded not in columns:
            chosen = "" if origin.config == "default" else f", repo_config={config}"
            lines.append(f"processor = {processor}.from_pretrained(MODEL)  # encodes the rows, once")
            loading = f'data = load_dataset("./builders/{kind}", repo_id={name}{chosen}, processor=processor)'
    elif origin.has_processor and origin.on_hub:
        imports.append("from huggingface_hub import snapshot_download")
        lines.append(f'folder = snapshot_download({name}, repo_type="dataset", allow_patterns="{PROCESSOR_FOLDER}/*")')
        lines.append(f"processor = {processor}.from_pretrained(folder)")
    elif origin.has_processor:
        lines.append(f"processor = {processor}.from_pretrained({name})")
    else:
        call = ".from_pretrained(MODEL)" if snippet.checkpoint else "()"
        remark = "  # must be the one that built the rows" if STAMP_COLUMN in columns else ""
        lines.append(f"processor = {processor}{call}{remark}")

    split = json.dumps("train" if "train" in splits else splits[0])
    lines += [
        loading,
        snippet.model,
        f"collator = {collator}",
        'arguments = TrainingArguments("out", remove_unused_columns=False)',
        f"Trainer(model, arguments, train_dataset=data[{split}], data_collator=collator).train()",
    ]
    if snippet.after:
        lines.append(snippet.after.format(rows=f"data[{split}]"))
    imports.append("from transformers import Trainer, TrainingArguments")
    return "\n".join([*filter(None, imports), "", *lines])
