"""run.yaml, the `--config` that repeats a run."""

import argparse
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

import polycorpus
from polycorpus.scripts.flag_values import Merge
from polycorpus.scripts.running.config import given_flags, key_of
from polycorpus.scripts.running.locations import SECRETS, Location, absolute, without_credentials

RUN_NAME = "run.yaml"
_HEADER = "# Written by polycorpus"
_OF_THE_LAUNCH = ("local_rank", "data_fingerprint", "overwrite_output_dir")


def settings_of(
    kind: str, parser: argparse.ArgumentParser, argv: Sequence[str], flags: argparse.Namespace
) -> dict[str, Any]:
    """Return the flags that were given, as `Config` reads them. `flags` is what `parser` made of `argv`."""
    by_flag: dict[str, tuple[str, Any]] = {}
    for action, value in given_flags(parser, argv):
        name, earlier = key_of(action), by_flag.get(action.dest)
        if isinstance(action, Merge) and earlier and isinstance(getattr(flags, action.dest), dict):
            value = json.dumps(getattr(flags, action.dest))
        if getattr(action, "is_path", False) and value is not None:
            value = list(map(Location, value)) if isinstance(value, list) else Location(value)
        if action.nargs == 0:
            name, value = (name.removeprefix("no_"), False) if action.const is False else (name, True)
        elif isinstance(action, argparse._AppendAction):
            value = [*(earlier[1] if earlier else ()), value]
        elif not action.option_strings and len(value) == 1:
            (value,) = value
        by_flag[action.dest] = name, True if value is None else value
    settings = {"kind": kind, "path": None, "model": Location(flags.model or "")} | dict(by_flag.values())
    return {name: value for name, value in settings.items() if value not in (None, "") or name in by_flag}


def save_run(folder: Path, settings: Mapping[str, Any], fingerprint: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / RUN_NAME).write_text(run_text(settings, fingerprint), encoding="utf-8")


def run_text(settings: Mapping[str, Any], fingerprint: str) -> str:
    given = {name: value for name, value in settings.items() if name not in _OF_THE_LAUNCH}
    kept = {name: _without_secrets(value) for name, value in given.items() if name not in SECRETS}
    lines = [f"{_HEADER} {polycorpus.__version__}. To repeat the run: polycorpus train --config {RUN_NAME}"]
    if secret := [name for name in given if kept.get(name) != given[name]]:
        lines.append(f"# Credentials were left out of {', '.join(secret)}: give those flags again.")
    shown = {name: _shown(value) for name, value in kept.items()} | {"data_fingerprint": fingerprint}
    return "\n".join([*lines, yaml.safe_dump(shown, sort_keys=False, allow_unicode=True, width=2**20)])


def is_saved_run(folder: Path) -> bool:
    """Return whether the folder has a run.yaml that a run wrote, and not a user."""
    path = folder / RUN_NAME
    return path.is_file() and path.read_bytes().startswith(_HEADER.encode())


def read_run(folder: Path) -> dict[str, Any]:
    """Return the settings of the run in this folder: none if it has no readable run.yaml of ours."""
    with suppress(yaml.YAMLError):
        if is_saved_run(folder) and isinstance(saved := yaml.safe_load((folder / RUN_NAME).read_bytes()), dict):
            return saved
    return {}


def _without_secrets(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_secrets, value))
    return without_credentials(value) if isinstance(value, Location) else value


def _shown(value: Any) -> Any:
    """Make paths hold from any folder, and numbers need no quotes."""
    if isinstance(value, list):
        return list(map(_shown, value))
    if isinstance(value, Location):
        return absolute(value)
    with suppress(TypeError, ValueError):
        if isinstance(typed := json.loads(value), int | float) and yaml.safe_dump(typed).split()[0] == value:
            return typed
    return value
