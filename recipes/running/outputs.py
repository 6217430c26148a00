"""When a run may write to its output folder, and what becomes of what was there."""

import os
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import yaml
from accelerate import PartialState
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from polycorpus.errors import CorpusError, OptionError
from polycorpus.recipes.running.adapter_folder import set_base
from polycorpus.recipes.running.locations import Location
from polycorpus.recipes.running.merging import ADAPTER_FOLDER
from polycorpus.recipes.running.output_folder import OutputFolder
from polycorpus.recipes.running.saved_run import RUN_NAME, is_saved_run, read_run, run_text, save_run


class Outputs(TrainerCallback):
    """Guards the output folder. An earlier run there is replaced only when the first step has succeeded.

    Args:
        arguments: The run's.
        kind: Of its corpus.
        settings: The flags as they were given, for run.yaml.
        model: What the run starts from: a folder, a Hub name, or "" for random weights.
        base: The same, or the model under it if it is an adapter.
    """

    def __init__(self, arguments: TrainingArguments, kind: str, settings: Mapping[str, Any], model: str, base: str):
        self.folder = OutputFolder(Path(str(arguments.output_dir)), kind)
        self.base = base
        self.save_base: Callable[[Path], None] | None = None  # for an adapter whose base is not --model as stored
        self._arguments, self._output_dir, self._model = arguments, arguments.output_dir, model
        self._settings = {**settings, "seed": arguments.seed, "output_dir": Location(self.folder.path)}
        checkpoint = arguments.resume_from_checkpoint
        self._resumed_run = Path(os.path.abspath(checkpoint)).parent if checkpoint else None
        self._is_continued = self._resumed_run is not None and self._resumed_run.resolve() == self.folder.path.resolve()
        self._fingerprint, self._has_begun = "", False

    def refuse_overwriting(self, *, overwrite: bool) -> None:
        """Stop if the run would replace what it must not. It is called before any costly work."""
        checkpoint, path = self._arguments.resume_from_checkpoint, self.folder.path
        if checkpoint and not Path(checkpoint, "trainer_state.json").is_file():
            raise OptionError(f"--resume-from-checkpoint {checkpoint} is no checkpoint: it has no trainer_state.json.")
        if self._settings.get("merge_lora") and self.folder.has_users_files(ADAPTER_FOLDER):
            raise OptionError(
                f"--merge-lora saves the adapter in {path / ADAPTER_FOLDER}, which holds other files. Move them, or "
                "give another --output-dir."
            )
        if self._is_continued:
            if any(name and Path(name).resolve() == path.resolve() for name in (self._model, self.base)):
                raise OptionError(
                    f"Resuming in {path} would overwrite the starting model. Resume with the model that the run began "
                    f"with: --config {path / RUN_NAME} --resume-from-checkpoint {checkpoint}."
                )
            return
        loses_model = bool(self._model) and self.folder.would_lose(self._model)
        if self.base != self._model and self.folder.would_lose(self.base) and not loses_model:
            raise OptionError(f"{path} holds the base of the adapter {self._model}. Give another --output-dir.")
        if loses_model and not overwrite:
            raise OptionError(
                f"{path} holds the starting model. Give another --output-dir, or --overwrite-output-dir, which moves "
                f"that model to {self.folder.unused_path('starting_model')}."
            )
        if not overwrite:
            self.folder.refuse_if_taken()

    def refuse_other_data(self, fingerprint: str, builder_flags: Collection[str]) -> None:
        """Stop a resumed run whose rows or splits are not those of the run that it continues.

        Args:
            fingerprint: Of this run's data.
            builder_flags: The names of the flags that must agree too, because the fingerprint covers only some rows.
        """
        self._fingerprint = fingerprint
        earlier = read_run(self._resumed_run) if self._resumed_run else {}
        if not earlier or self._arguments.ignore_data_skip:  # with that, the user does not ask for the same rows
            return
        changed = [name for name in builder_flags if _text(earlier.get(name)) != _text(self._settings.get(name))]
        if changed or earlier.get("data_fingerprint") != fingerprint:
            causes = ", ".join(f"--{name.replace('_', '-')}" for name in changed)
            raise CorpusError(
                f"Cannot resume from {self._arguments.resume_from_checkpoint}: the data is not that of the run in "
                f"{self._resumed_run}. {causes or 'The files, the splits or the processor'} changed. "
                "Restore the data, or start a new run. To go on with these rows all the same, give --ignore-data-skip."
            )

    def train(self, trainer: Trainer) -> None:
        """Call `trainer.train`, with this callback before all others."""
        arguments = self._arguments
        # As it starts, `Trainer` refuses a folder with another run's model, which goes only after the first step.
        # So until `on_train_begin`, which precedes the loggers' and any writing, it is shown a folder with none.
        # It would also refuse to resume an adapter beside that adapter's merged model.
        if not self._is_continued or self._settings.get("merge_lora"):
            arguments.output_dir = os.fspath(self.folder.unused_path("pending"))
        trainer.callback_handler.callbacks.insert(0, self)
        try:
            trainer.train(resume_from_checkpoint=arguments.resume_from_checkpoint)
        finally:
            arguments.output_dir = self._output_dir
        self._begin(trainer.model)  # if there was no step left to take

    def _begin(self, model: Any) -> None:
        """Make the folder this run's. Every rank must call this; only the first call does anything."""
        if self._has_begun:
            return
        self._has_begun = True
        if self._arguments.should_save:
            self._take_over()
            for config in getattr(model, "peft_config", {}).values():
                config.base_model_name_or_path = self.base
        PartialState().wait_for_everyone()

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._arguments.output_dir = self._output_dir
        if args.should_save and self.folder.is_free():
            save_run(self.folder.path, self._settings, self._fingerprint)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any) -> None:
        self._begin(given["model"])

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any) -> None:
        PartialState().wait_for_everyone()  # each rank writes its random state
        if args.should_save:
            self.folder.record([self.folder.path / f"checkpoint-{state.global_step}"])

    def _take_over(self) -> None:
        new_base = None
        if self.save_base is not None:
            new_base = self.folder.path / "base_model" if self._is_continued else self.folder.unused_path("base_model")
            self.save_base(new_base)
        if self._is_continued:
            self._update_run()
        else:
            self._keep_starting_model()
            self.folder.clear()
            save_run(self.folder.path, self._settings, self._fingerprint)
        if new_base is not None:
            self.base = os.fspath(new_base)
            self.folder.record([new_base])

    def _keep_starting_model(self) -> None:
        if not (self._model and self.folder.would_lose(self._model)):
            return
        if self.base != self._model and self.folder.would_lose(self.base):
            base = self.folder.keep_model(self.base)
        else:
            base = self.base
        kept = self.folder.keep_model(self._model)
        if self.base == self._model:
            base = kept
        else:
            set_base(Path(kept), base)
        self.base, self._settings["model"] = base, Location(kept)
        print(f"The starting model has been moved to {kept}.", file=sys.stderr)

    def _update_run(self) -> None:
        """Leave the run.yaml of a run that goes on with the same flags: it repeats the whole run from its start."""
        unbroken = {name: value for name, value in self._settings.items() if name != "resume_from_checkpoint"}
        path = self.folder.path
        if not is_saved_run(path) and (path / RUN_NAME).exists():
            (path / RUN_NAME).rename(self.folder.unused_path(f"{RUN_NAME}.orig"))
        if read_run(path) != yaml.safe_load(run_text(unbroken, self._fingerprint)):
            save_run(path, self._settings, self._fingerprint)


def _text(value: object) -> str:
    """Return a setting as it would be typed, so that a saved one compares with a given one."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)
