"""run.yaml, the `--config` that repeats a run."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

import polycorpus
from polycorpus.recipes.running.locations import SECRETS, Location, absolute, without_credentials

RUN_NAME = "run.yaml"
_HEADER = "# Written by polycorpus"
_OF_THE_LAUNCH = ("local_rank", "data_fingerprint", "overwrite_output_dir")


def save_run(folder: Path, settings: Mapping[str, Any], fingerprint: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / RUN_NAME).write_text(run_text(settings, fingerprint), encoding="utf-8")


def run_text(settings: Mapping[str, Any], fingerprint: str) -> str:
    given = {name: value for name, value in settings.items() if name not in _OF_THE_LAUNCH}
    kept = {name: _without_secrets(value) for name, value in given.items() if name not in SECRETS}
    lines = [f"{_HEADER} {polycorpus.__version__}. To repeat the run: polycorpus train --config {RUN_NAME}"]
    secret = [name for name in given if kept.get(name) != given[name]]
    if secret:
        lines.append(f"# Credentials were left out of {', '.join(secret)}: give those flags again.")
    shown = {name: _shown(value) for name, value in kept.items()} | {"data_fingerprint": fingerprint}
    return "\n".join([*lines, yaml.safe_dump(shown, sort_keys=False, allow_unicode=True, width=2**20)])


def is_saved_run(folder: Path) -> bool:
    """Return whether the folder has a run.yaml that a run wrote, and not a user."""
    path = folder / RUN_NAME
    return path.is_file() and path.read_bytes().startswith(_HEADER.encode())


def read_run(folder: Path) -> dict[str, Any]:
    """Return the settings of the run in this folder: none if it has no readable run.yaml of ours."""
    if not is_saved_run(folder):
        return {}
    try:
        saved = yaml.safe_load((folder / RUN_NAME).read_bytes())
    except yaml.YAMLError:
        return {}
    return saved if isinstance(saved, dict) else {}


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
        typed = json.loads(value)
        if isinstance(typed, int | float) and yaml.safe_dump(typed).split()[0] == value:
            return typed
    return value
