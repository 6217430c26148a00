"""Dataset cards. Ours is one marked section for each configuration, so the rest of a README stays its owner's."""

import html
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import yaml
from datasets import Dataset, DatasetInfo, List, Value
from datasets.utils.metadata import MetadataConfigs
from huggingface_hub import DatasetCard

import polycorpus
from polycorpus.errors import CorpusError, OptionError
from polycorpus.hub.snippets import PROCESSOR_FOLDER, Origin, training_snippet
from polycorpus.protocol import STAMP_COLUMN
from polycorpus.reports import Report

CARD_NAME = "README.md"
DATA_FOLDER = "data"
_START, _END = "<!-- polycorpus: {} -->", "<!-- end polycorpus -->"
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is none
_LONGEST_VALUE = 500


def parse_card(text: str) -> DatasetCard:
    return DatasetCard(text if text.lstrip().startswith("---") else f"---\n{{}}\n---\n{text}")


def readable_card(text: str, place: str) -> DatasetCard:
    """Parse the card of a folder or a repository, and name that place if the card is broken."""
    try:
        return parse_card(text)
    except (ValueError, yaml.YAMLError) as error:
        raise CorpusError(f"The {CARD_NAME} of {place} has a broken YAML header: {error}") from error


def set_default_config(card: DatasetCard, config: str) -> None:
    """Make `config` the configuration that `load_dataset` opens when it is given no name."""
    if config == "default":
        return
    configs = MetadataConfigs.from_dataset_card_data(card.data)
    if "default" in configs:
        raise OptionError(f"{config!r} cannot be the default while a configuration is named 'default': rename that.")
    for settings in configs.values():
        settings.pop("default", None)
    configs.setdefault(config, {})["default"] = True
    configs.to_dataset_card_data(card.data)


def has_section(text: str, config: str | None = None) -> bool:
    """Return whether a card has our section for this configuration, or for any."""
    name = r"\S+" if config is None else re.escape(config)
    return bool(re.search(rf"^<!-- polycorpus: {name} -->\r?$", text, re.MULTILINE))


def set_section(card: DatasetCard, summary: Report, info: DatasetInfo, origin: Origin, stamp: str | None) -> None:
    """Describe the rows of `info`, in place of any earlier description."""
    section = f"{_START.format(origin.config)}\n\n{_describe(summary, info, origin, stamp)}\n\n{_END}"
    text, replaced = _section(origin.config).subn(lambda _: section, card.text, count=1)
    card.text = text if replaced else f"{text.rstrip()}\n\n{section}\n"
    card.data["tags"] = list(dict.fromkeys([*(card.data.get("tags") or []), "polycorpus", summary.kind]))


def remove_section(card: DatasetCard, config: str) -> None:
    card.text = _section(config).sub("", card.text, count=1)


def stamp_of(dataset: Dataset) -> str | None:
    has_one = STAMP_COLUMN in dataset.column_names and len(dataset)
    return dataset.data.column(STAMP_COLUMN)[0].as_py() if has_one else None


def _section(config: str) -> re.Pattern[str]:
    return re.compile(rf"^{re.escape(_START.format(config))}.*?^{_END}", re.MULTILINE | re.DOTALL)


def _describe(summary: Report, info: DatasetInfo, origin: Origin, stamp: str | None) -> str:
    title = origin.name if origin.config == "default" else f"{origin.name}: {origin.config}"
    about = f"A {summary.kind} corpus, built by polycorpus {polycorpus.__version__}. "
    about += f"Row format version: {summary.format_version}. `load_dataset` opens it without polycorpus."
    if stamp:
        about += f"\n\nThe rows are processed. Their `{STAMP_COLUMN}` is {_text(stamp)}, and a collator refuses them "
        about += "unless its processor agrees."
        about += f" The processor is in `{PROCESSOR_FOLDER}/`." if origin.has_processor else ""
    counts = {str(name): split.num_examples for name, split in info.splits.items()}
    examples = {skip.reason: skip.source for skip in reversed(summary.skipped)}
    skips = [(reason, count, examples.get(reason, "")) for reason, count in summary.reasons.items()]
    hint = "" if origin.on_hub else "From the folder that holds this one:\n\n"
    snippet = training_snippet(summary.kind, info.features, list(counts), origin, stamp)
    sections = {
        "Splits": _table(("split", "rows"), counts.items()),
        "Columns": _table(("column", "type"), ((name, _type(feature)) for name, feature in info.features.items())),
        "Skipped in the build": _table(("reason", "count", "such as"), skips) if skips else "Nothing was skipped.",
        "Options": _table(("option", "value"), _settings(summary.options)),
        **({"Found in the build": _table(("fact", "value"), _settings(summary.metadata))} if summary.metadata else {}),
        "Load and train": f"{hint}```python\n{snippet}\n```",
    }
    return "\n\n".join([f"# {_text(title)}", about, *(f"## {name}\n\n{body}" for name, body in sections.items())])


def _settings(values: Mapping[str, Any]) -> Iterable[tuple[str, str]]:
    for name, value in values.items():
        shown = json.dumps(value, ensure_ascii=False)
        yield name, shown if len(shown) <= _LONGEST_VALUE else f"{shown[:_LONGEST_VALUE]}…"


def _type(feature: Any) -> str:
    if isinstance(feature, List):
        return f"list of {_type(feature.feature)}"
    if isinstance(feature, Mapping):
        return "{" + ", ".join(f"{name}: {_type(each)}" for name, each in feature.items()) + "}"
    return str(feature.dtype) if isinstance(feature, Value) else type(feature).__name__.lower()


def _table(header: tuple[str, ...], rows: Iterable[Iterable[Any]]) -> str:
    lines = [header, ["---"] * len(header), *([_text(str(cell)) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(value: str) -> str:
    """Return one line that Markdown shows as it is."""
    line = "".join(letter if letter.isprintable() else " " for letter in value)
    return html.escape(_MARKUP.sub(r"\\\g<0>", line), quote=False)
