"""The adapter that the flags ask for. One that is continued or resumed has to agree with them."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from polycorpus.errors import OptionError
from polycorpus.processors.base import Checkpoint
from polycorpus.recipes.options import RunOptions
from polycorpus.recipes.running.adapter_folder import Adapter
from polycorpus.recipes.running.saved_run import RUN_NAME, read_run
from polycorpus.training.loading import trained_in_4bit

Targets = str | list[str]  # as peft takes them: `all-linear`, a regular expression, or the ends of layers' names
Comparison = dict[str, tuple[object, object]]  # for each flag: its value in an earlier run, and in this one

_NEED_LORA = ("lora_alpha", "lora_dropout", "lora_target_modules", "load_in_4bit", "merge_lora")
_NAMES = re.compile(r"[\w., ]*")


class AdapterSettings(NamedTuple):
    rank: int = 0  # 0 if all the weights train
    alpha: float = 0
    dropout: float = 0.0
    targets: Targets | None = None  # None for the recipe's, or for those of the adapter that is continued
    load_in_4bit: bool = False


def choose_settings(options: RunOptions, adapter: Adapter | None) -> AdapterSettings:
    """Return the settings of the adapter that will train. `adapter` is the one that `--model` holds."""
    rank = adapter.rank if adapter and options.lora_rank is None else options.lora_rank
    if not rank:
        _refuse_lora_flags(options)
        return AdapterSettings()
    if adapter is None:
        defaults = AdapterSettings(rank, 2 * rank)
    else:
        _refuse_other_shape(options, adapter)
        defaults = AdapterSettings(
            rank, adapter.alpha, adapter.dropout, None, trained_in_4bit(Checkpoint(adapter.source))
        )
    given: dict[str, Any] = {
        "alpha": options.lora_alpha,
        "dropout": options.lora_dropout,
        "targets": parse_targets(options.lora_target_modules),
        "load_in_4bit": options.load_in_4bit,
    }
    return defaults._replace(**{name: value for name, value in given.items() if value is not None})


def parse_targets(texts: Sequence[str] | None) -> Targets | None:
    """Read `--lora-target-modules` as TRL does. Names may also be separated by commas.

    >>> parse_targets(["v_proj,q_proj", "to_out.0"]), parse_targets(["all-linear"])
    (['q_proj', 'to_out.0', 'v_proj'], 'all-linear')
    """
    if texts is None:
        return None
    if all(map(_NAMES.fullmatch, texts)):
        names = sorted(set(" ".join(texts).replace(",", " ").split()))
        if names:
            return names
    elif len(texts) == 1:
        try:
            return re.compile(texts[0]).pattern
        except re.error as error:
            raise OptionError(f"--lora-target-modules {texts[0]} is no regular expression: {error}.") from error
    raise OptionError("--lora-target-modules takes the names of layers, or one regular expression, or all-linear.")


def refuse_other_settings(checkpoint: str, options: RunOptions, settings: AdapterSettings) -> None:
    """Stop a run that would resume with other settings. `Trainer` would load the weights, and scale them wrongly."""
    folder = Path(checkpoint).resolve()
    # A checkpoint tells the values that were in effect. Of a sharded one, only the flags of its run are known.
    compared = _compared_flags(read_run(folder.parent), options) | _compared_values(folder, settings)
    for name, (earlier, now) in compared.items():
        if earlier != now:
            raise OptionError(
                f"Cannot resume from {checkpoint}: --{name.replace('_', '-')} was {_shown(earlier)} in that run, and "
                f"is {_shown(now)} now. Resume with that run's flags: --config {folder.parent / RUN_NAME}."
            )


def _compared_flags(run: Mapping[str, Any], options: RunOptions) -> Comparison:
    if not run:
        return {}
    compared: Comparison = {
        name: (float(run.get(name, 0)) or None, getattr(options, name) or None)
        for name in ("lora_rank", "lora_alpha", "lora_dropout")
    }
    targets = parse_targets(run.get("lora_target_modules")), parse_targets(options.lora_target_modules)
    return compared | {"lora_target_modules": targets, "dtype": (run.get("dtype"), options.dtype)}


def _compared_values(checkpoint: Path, settings: AdapterSettings) -> Comparison:
    path = checkpoint / "adapter_config.json"
    if not path.is_file():
        return {"lora_rank": (0, settings.rank)} if (checkpoint / "config.json").is_file() else {}
    config = json.loads(path.read_bytes())
    return {
        "lora_rank": (config["r"], settings.rank),
        "lora_alpha": (config["lora_alpha"], settings.alpha),
        "lora_dropout": (config["lora_dropout"], settings.dropout),
        "load_in_4bit": (trained_in_4bit(Checkpoint(str(checkpoint))), settings.load_in_4bit),
    }


def _shown(value: object) -> str:
    if isinstance(value, list):
        return ",".join(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:g}"
    return "not given" if value is None else str(value)


def _refuse_lora_flags(options: RunOptions) -> None:
    for name in _NEED_LORA:
        value = getattr(options, name)
        if value is not None and value is not False:
            flag = f"--{name.replace('_', '-')}"
            raise OptionError(f"{flag} goes with LoRA, but this run trains all the weights. Give --lora-rank 16, say.")


def _refuse_other_shape(options: RunOptions, adapter: Adapter) -> None:
    """Refuse another rank, and another alpha, which would rescale all that the adapter has learned."""
    for name, asked, held in (("rank", options.lora_rank, adapter.rank), ("alpha", options.lora_alpha, adapter.alpha)):
        if asked is not None and asked != held:
            raise OptionError(
                f"{adapter.source} holds an adapter of {name} {held}, which cannot go on at --lora-{name} {asked}. "
                f"Leave out --lora-{name} to continue it, or give --lora-rank 0 to merge it and train all the weights."
            )
