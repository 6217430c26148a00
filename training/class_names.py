"""Giving a classifier the names of the classes that it is trained on."""

from datasets import ClassLabel
from transformers import PreTrainedConfig

from polycorpus.errors import CorpusError
from polycorpus.rows.classes import class_names


def name_classes(config: PreTrainedConfig, rows: object) -> None:
    """Put the rows' class names in `config`, unless the user has just given it others.

    Raises a `CorpusError` if the model knows one of the rows' classes under another number.
    """
    names = class_names(rows)
    known = [name for _, name in sorted((config.id2label or {}).items())]
    if not names or names == known[: len(names)]:
        return
    are_classes = isinstance(rows.features["label"], ClassLabel)  # type: ignore[attr-defined]
    if are_classes and any(name in known and known.index(name) != number for number, name in enumerate(names)):
        raise other_numbers(known, names)
    fits = len(names) == len(known) or (are_classes and len(names) < len(known))
    if fits and not _is_named_by_user(config, known):
        names = names + [f"LABEL_{number}" for number in range(len(names), len(known))]
        config.id2label = dict(enumerate(names))
        config.label2id = {name: number for number, name in enumerate(names)}


def other_numbers(known: list[str], names: list[str]) -> CorpusError:
    """Return the error for rows whose classes, `names`, are numbered otherwise than a model's `known` ones."""
    values = {name: number for number, name in enumerate(dict.fromkeys([*known, *names]))}
    return CorpusError(
        f"The model numbers its classes as {known}, but the training rows as {names}. To keep the model's numbers, "
        f"give the builder label_values={values} (--label-values)."
    )


def _is_named_by_user(config: PreTrainedConfig, known: list[str]) -> bool:
    """Return whether the names are neither the default ones nor those of the checkpoint's earlier task."""
    if known == [f"LABEL_{number}" for number in range(len(known))]:
        return False
    try:
        stored = PreTrainedConfig.get_config_dict(config.name_or_path)[0] if config.name_or_path else {}
    except OSError:
        return True
    return sorted(stored.get("id2label", {}).values()) != sorted(known)
