"""A run's output folder: what it may hold beforehand, and what is deleted when a run replaces another."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from polycorpus.errors import OptionError
from polycorpus.recipes.running.saved_run import RUN_NAME, is_saved_run

MANIFEST_NAME = ".polycorpus_outputs.json"  # the size of each file that the run wrote

_CHECKPOINT = re.compile(r"checkpoint-\d+")
_WEIGHTS = re.compile(
    r"(model|pytorch_model|adapter_model|transformers|pytorch_lora_weights|adapter\.[\w-]+)(-\d+-of-\d+)?"
    r"\.(safetensors|bin)(\.index\.json)?|adapter_config\.json|model_index\.json"
)
# What `from_pretrained` would read beside the weights.
_BESIDE_WEIGHTS = re.compile(
    r"((generation_|tokenizer_|(video_)?(pre)?processor_)?config|tokenizer|special_tokens_map|added_tokens|vocab"
    r"|normalizer|miditok|chat_template|polycorpus_(processor|model)|trainer_state)\.json|(vocab|merges)\.txt|(tokenizer|spiece|sentencepiece\.bpe)\.model"
    r"|chat_template\.jinja|training_args\.bin|audio_tokenizer\.safetensors"
)
_PARTS = ("audio_tokenizer", "adapter", "frozen_encoder")  # the subfolders of a saved model
_PIPELINE_PARTS = ("vae", "text_encoder", "condition_encoder", "tokenizer", "transformer", "scheduler")
_RESULTS = re.compile(
    r"(all|eval|test\w*|\w+_error_rates)_results\.json|scores_[\w-]+\.tsv"
    r"|(transcripts|predictions)_(validation|dev|test)\w*\.jsonl"
)
_SAMPLES = {"speech": "wav", "music": "wav", "vision": "txt", "midi": "mid", "dna": "fa"}
_CARD = "README.md"


class OutputFolder:
    """Lists what the folder holds as a run starts. Nothing changes there before `clear`.

    Args:
        path: The folder, which need not exist.
        kind: Of the corpus, which tells the name of the run's sample.
    """

    def __init__(self, path: Path, kind: str) -> None:
        self.path = Path(os.path.abspath(path))
        if self.path.exists() and not self.path.is_dir():
            raise OptionError(f"--output-dir {path} is a file.")
        self._sample = f"sample.{_SAMPLES[kind]}" if kind in _SAMPLES else None
        self._names = self._list()
        self._written = self._read_manifest()
        self._model = self._find_model()
        self._old = self._find_old_files()
        self._in_the_way = self._find_files_in_the_way()

    def refuse_if_taken(self) -> None:
        """Stop if the run would replace anything, or be mixed with it."""
        if (self.path / MANIFEST_NAME).exists() or (self._old and is_saved_run(self.path)):
            held, resume = "another run", ", or --resume-from-checkpoint to go on with that run"
        elif self._old:
            held, resume = "a model", ""
        elif self._in_the_way:
            held, resume = f"{', '.join(self._in_the_way)}, which the run would write too", ""
        else:
            return
        raise OptionError(f"{self.path} holds {held}. Give another --output-dir, or --overwrite-output-dir{resume}.")

    def is_free(self) -> bool:
        """Return whether run.yaml can be written before `clear` with nothing lost."""
        return not (self._old or self._in_the_way)

    def would_lose(self, model: str) -> bool:
        """Return whether `clear` would delete files of the model in this folder."""
        folder, root = Path(model).resolve(), self.path.resolve()
        if folder == root:
            return bool(self._model)
        is_inside = folder.is_dir() and folder.is_relative_to(root)
        return is_inside and any(Path(name).is_relative_to(folder.relative_to(root)) for name in self._old)

    def has_users_files(self, subfolder: str) -> bool:
        """Return whether a subfolder holds anything that `clear` would leave."""
        return bool(self._files_in([self.path / subfolder]) - self._old)

    def unused_path(self, name: str) -> Path:
        """Return a path in the folder that nothing has: `name`, or `name` with a number."""
        names = (name if number == 1 else f"{name}-{number}" for number in count(1))
        return next(self.path / each for each in names if not os.path.lexists(self.path / each))

    def keep_model(self, model: str) -> str:
        """Move a model that `clear` would delete to a subfolder that no run deletes, and return that subfolder."""
        source = Path(model).resolve().relative_to(self.path.resolve())
        target = self.unused_path("starting_model")
        if source.parts:
            names = {name for name in self._old if Path(name).is_relative_to(source)}
        else:
            names = self._model | {name for name in self._written if self._is_part_of_model(name)}
        for name in sorted(names):
            destination = target / Path(name).relative_to(source)
            destination.parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).rename(destination)
        if _has_remote_code(target):
            for code in (self.path / source).glob("*.py"):
                (target / code.name).write_bytes(code.read_bytes())
        return os.fspath(target)

    def clear(self) -> None:
        """Delete the old run or model. A user's file that has the name of one of ours is renamed."""
        for name in self._old:
            (self.path / name).unlink(missing_ok=True)
        subfolders = {parent for name in self._old for parent in Path(name).parents if parent.parts}
        for subfolder in sorted(subfolders, reverse=True):
            with suppress(OSError):  # it holds a file of the user's
                (self.path / subfolder).rmdir()
        for name in self._in_the_way:
            (self.path / name).rename(self.unused_path(f"{name}.orig"))
        self._names, self._written = self._list(), {}
        self._write_manifest()

    def record(self, paths: Iterable[Path]) -> None:
        """Note these files and folders as the run's own."""
        for name in self._files_in(paths):
            self._written[name] = (self.path / name).stat().st_size
        self._write_manifest()

    def record_results(self) -> None:
        """Note the metrics, samples and logs that have been written since the run began."""
        new = [name for name in self._list() - self._names if self._is_result(name)]
        self.record([*(self.path / name for name in new), *self._logs()])

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Note all that is saved within it as the run's own. peft would edit a README.md of the user's."""
        before, card = self._list(), self.path / _CARD
        notes = card.read_bytes() if card.is_file() and not self._is_as_written(_CARD) else None
        try:
            yield
        finally:
            if notes is not None:
                card.write_bytes(notes)
            elif card.is_file():
                before.discard(_CARD)
            self.record(self.path / name for name in self._list() - before)

    def _list(self) -> set[str]:
        return set(os.listdir(self.path)) - {MANIFEST_NAME} if self.path.is_dir() else set()

    def _files_in(self, paths: Iterable[Path]) -> set[str]:
        """Return the files at or below `paths`, named from this folder. A link to a folder counts as a file."""
        files = set()
        for path in paths:
            if path.is_dir() and not path.is_symlink():
                files |= self._files_in(path.iterdir())
            elif os.path.lexists(path):
                files.add(path.relative_to(self.path).as_posix())
        return files

    def _logs(self) -> list[Path]:
        return list(self.path.glob("runs/*/events.out.tfevents.*"))

    def _is_result(self, name: str) -> bool:
        return name == self._sample or bool(_RESULTS.fullmatch(name))

    def _is_part_of_model(self, name: str) -> bool:
        """Return whether a file that the run wrote was saved with its final model."""
        top = Path(name).parts[0]
        is_output = self._is_result(top) or top.startswith(("sample.", "base_model", "checkpoint-")) or top == "runs"
        return not is_output and name in self._old

    def _is_as_written(self, name: str) -> bool:
        path = self.path / name
        return path.is_file() and path.stat().st_size == self._written.get(name)

    def _find_model(self) -> set[str]:
        """Return the files of the model at the top of the folder, if there is one."""
        weights = {name for name in self._names if _WEIGHTS.fullmatch(name)}
        if not weights and "model_type" not in _read_json(self.path / "config.json"):
            return set()
        beside = {name for name in self._names if _BESIDE_WEIGHTS.fullmatch(name)}
        is_pipeline = weights & {"model_index.json", "pytorch_lora_weights.safetensors"}
        parts = [self.path / name for name in (*_PARTS, *(_PIPELINE_PARTS if is_pipeline else ()))]
        files = beside | self._files_in(part for part in parts if any(part.glob("*config.json")))
        if self._written.keys() & weights:  # the run saved this model, so its manifest tells which files are the user's
            files &= self._written.keys()
        return weights | files

    def _find_old_files(self) -> set[str]:
        """Return the files of the earlier run or model. Those of a run without a manifest are told by their names."""
        old = self._model | {name for name in self._written if name != _CARD or self._is_as_written(name)}
        recorded = {Path(name).parts[0] for name in self._written}
        old |= self._files_in(self.path / name for name in self._names - recorded if _CHECKPOINT.fullmatch(name))
        if old and not (self.path / MANIFEST_NAME).exists() and is_saved_run(self.path):
            old |= {name for name in self._names if self._is_result(name)} | self._files_in(self._logs())
            if _CARD in self._names and b"library_name: peft" in (self.path / _CARD).read_bytes():
                old.add(_CARD)
        return {name for name in old if os.path.lexists(self.path / name)}

    def _find_files_in_the_way(self) -> list[str]:
        """Return the user's files that the run may overwrite, or that would be loaded with its model."""
        ours = {self._sample, "all_results.json", "eval_results.json"}
        ours |= set() if is_saved_run(self.path) else {RUN_NAME}
        return sorted(name for name in self._names - self._old if name in ours or _BESIDE_WEIGHTS.fullmatch(name))

    def _read_manifest(self) -> dict[str, int]:
        """Return its entries, but for any that lead out of the folder."""
        root = self.path.resolve()
        entries = _read_json(self.path / MANIFEST_NAME).items()
        return {name: size for name, size in entries if name and (root / name).parent.resolve().is_relative_to(root)}

    def _write_manifest(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        draft = self.path / f"{MANIFEST_NAME}.tmp"
        draft.write_text(json.dumps(self._written, indent=0, sort_keys=True), encoding="utf-8")
        draft.replace(self.path / MANIFEST_NAME)


def _has_remote_code(folder: Path) -> bool:
    return any("auto_map" in _read_json(path) for path in folder.glob("*config.json"))


def _read_json(path: Path) -> dict:
    """Return an empty dict for a file that is missing, or that holds no JSON object."""
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}
