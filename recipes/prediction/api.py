"""`polycorpus.predict`."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from types import NoneType
from typing import Any

import datasets
import pyarrow as pa
from datasets import Audio, Dataset, DatasetInfo, Features, Value
from datasets.features.features import get_nested_type

from polycorpus.errors import BadRecord, CorpusWarning, OptionError
from polycorpus.families.base import Family, class_name, resolve
from polycorpus.packing import unpack
from polycorpus.protocol import Row
from polycorpus.recipes.prediction.base import Embedder, Predictor
from polycorpus.recipes.prediction.loop import iter_predictions
from polycorpus.recipes.prediction.options import BATCH_SIZE
from polycorpus.registry import FAMILIES

_VARIANT_COLUMNS = {"seq", "ref", "alt"}


def predict(
    model: Any,
    processor: Any,
    rows: Iterable[Any],
    *,
    batch_size: int = BATCH_SIZE,
    keep_columns: str | Sequence[str] = (),
    family: str | None = None,
    share_rows: bool = False,
    **settings: Any,
) -> Dataset:
    """Run a model on rows, and return a `Dataset` with `id` and `prediction`, in the order of the rows.

    A row's answer, if it has one, is never shown to the model. A row that cannot be used has None as its prediction,
    with a warning.

    Args:
        model: A loaded model, on the device where it should run.
        processor: The polycorpus processor that it was trained with, or one that wraps its own.
        rows: A `Dataset`, a stream or a list, of plain or processed rows. A text in a list stands for a prompt.
        batch_size: Rows in one pass of the model.
        keep_columns: The columns to copy from the rows.
        family: The name of a family that you registered, where it shares its processor's class with another.
        share_rows: Under `torch.distributed`, have each rank do its share. All must call this, and all get every row.
        settings: The family's options, such as `embeddings=True`, and those of `generate`, such as `num_beams`.
    """
    first, rows = peek(rows)
    if family is not None and family not in FAMILIES:
        raise OptionError(f"There is no family {family!r}. The families are: {', '.join(FAMILIES)}.")
    predictor = make_predictor(model, processor, first, family=FAMILIES.get(family or ""), **settings)
    names = [keep_columns] if isinstance(keep_columns, str) else list(keep_columns)
    kept = kept_names(names, predictor, getattr(rows, "column_names", None) or _columns_of(rows, first))
    results = iter_predictions(
        predictor,
        rows,
        batch_size=batch_size,
        describe=partial(kept_cells, kept),
        share=share_rows,
        progress=datasets.is_progress_bar_enabled(),
    )
    features = output_features(predictor, kept, getattr(rows, "features", None))
    columns: dict[str, list[Any]] = {name: [] for name in features}
    problems = []
    for result in results:
        for name, cells in columns.items():
            cells.append(result.columns[name])
        if result.problem is not None:
            problems.append(result.problem)
    if problems:
        warnings.warn(describe_problems(len(problems), problems[0]), CorpusWarning, stacklevel=2)
    return _as_dataset(columns, features)


def make_predictor(
    model: Any, processor: Any, first_row: Any = None, *, family: Family | None = None, **settings: Any
) -> Predictor:
    """Return the predictor for a model and its processor.

    Args:
        model: As for `predict`.
        processor: As for `predict`.
        first_row: One of the rows, which tells variants from other DNA.
        family: That of the model, if it is known. By default, the processor's.
        settings: As for `predict`.
    """
    family = family or family_of(processor, first_row)
    predictor = resolve(family.predictor_spec().predictor).for_model(family, model, processor, settings)
    if processor is not None:
        processor.check_model(predictor.model)
    return Embedder(predictor) if predictor.options.embeddings else predictor


def family_of(processor: Any, first_row: Any = None) -> Family:
    """Return the family of a processor's class, or of the nearest class that it extends."""
    for cls in type(processor).__mro__:
        families = [family for family in FAMILIES.values() if _is_processor_of(family, cls)]
        if not families:
            continue
        is_variant = isinstance(first_row, Mapping) and first_row.keys() >= _VARIANT_COLUMNS
        of_variants = [family for family in families if "variants" in family.kinds]
        return (of_variants if is_variant and of_variants else families)[0]
    raise OptionError(
        f"predict takes a polycorpus processor, such as ASRProcessor.wrap(hf_processor), not a "
        f"{type(processor).__name__}. For a class of your own, call polycorpus.register first."
    )


def _is_processor_of(family: Family, cls: type) -> bool:
    """Return whether the family's processor is this class. Ours are compared by name, which imports nothing."""
    if isinstance(family.processor, str):
        return cls.__module__.startswith("polycorpus.") and class_name(family.processor) == cls.__name__
    return (family.processor or NoneType) is cls


def peek(rows: Iterable[Any]) -> tuple[Any, Iterable[Any]]:
    """Return the first row, or None, and all the rows. Of a typed dataset, only the names of the columns are read."""
    if isinstance(rows, Mapping | str):
        return None, rows
    names = getattr(rows, "column_names", None)
    if names is not None:
        return dict.fromkeys(names), rows
    remaining = iter(rows)
    head = list(islice(remaining, 1))
    first = head[0] if head else None
    return first, chain(head, remaining) if isinstance(rows, Iterator) else rows


def kept_names(names: Iterable[str], predictor: Predictor, available: Sequence[str] | None) -> dict[str, str]:
    """Return the name in the result of each column to keep. One that the result has already gets `source_` in front."""
    taken = predictor.features()
    kept = {}
    for name in names:
        if available is not None and name not in (*available, "id"):
            raise OptionError(f"keep_columns names {name!r}, but the rows have only: {', '.join(available)}.")
        if name != "id":
            kept[name] = f"source_{name}" if name in taken else name
    return kept


def kept_cells(kept: Mapping[str, str], row: Row) -> Row:
    """Return a row's cells for `kept_names`, as plain Python values."""
    cells = {new_name: row.get(name) for name, new_name in kept.items()}
    return {name: cell.tolist() if hasattr(cell, "tolist") else cell for name, cell in cells.items()}  # type: ignore[union-attr]


def output_features(predictor: Predictor, kept: Mapping[str, str], known: Features | None) -> dict[str, Any]:
    """Return the type of each column of the result, or None where it follows from the values."""
    features = {"id": Value("string"), **predictor.features()}
    for name, new_name in kept.items():
        feature = (known or {}).get(name)
        features[new_name] = Audio(decode=False) if isinstance(feature, Audio) else feature
    return features


def describe_problems(count: int, first: BadRecord | str) -> str:
    return f"{count:,} {'row has' if count == 1 else 'rows have'} no prediction. The first is row {first}"


def _columns_of(rows: Iterable[Any], first: Any) -> list[str] | None:
    """Return the columns that any row of a list has. None stands for those of rows that cannot be read twice."""
    if not isinstance(rows, list) or not isinstance(first, Mapping):
        return None
    return list(dict.fromkeys(name for row in rows if isinstance(row, Mapping) for name in unpack(row)[0]))


def _as_dataset(columns: dict[str, list[Any]], features: dict[str, Any]) -> Dataset:
    arrays = {}
    typed = Features()
    for name, cells in columns.items():
        feature = features[name]
        try:
            if isinstance(getattr(feature, "feature", feature), Audio):  # `datasets` would need torchcodec to store it
                arrays[name] = pa.array(cells, get_nested_type(feature))
            else:
                column = Dataset.from_dict({name: cells}, None if feature is None else Features({name: feature}))
                arrays[name], feature = column.data[name], column.features[name]
        except pa.ArrowException as error:
            raise OptionError(f"A Dataset cannot hold the column {name!r}: {error}") from error
        typed[name] = feature
    return Dataset(pa.table(arrays), DatasetInfo(features=typed))
