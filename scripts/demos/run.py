"""Running each recipe on a corpus that is made up on the spot, with a tiny model of random weights."""

import contextlib
import io
import tempfile
import warnings
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import transformers

from polycorpus.errors import CorpusError, CorpusWarning
from polycorpus.recipes.base import Result
from polycorpus.scripts.demos import raw_audio

_TRAINING = ("--logging-steps", "1", "--save-strategy", "no", "--report-to", "none", "--disable-tqdm=true", "--use-cpu")


def run_demos(recipes: list[str]) -> None:
    """Run the demos. Each has a module here, whose `prepare(folder)` writes a corpus and a model and returns flags."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for recipe in recipes:
        print(f"{recipe}: synthetic data, a tiny model with random weights", flush=True)
        on_raw_audio = recipe == "music" and not (find_spec("diffusers") and find_spec("peft"))
        if on_raw_audio:
            print("  on raw audio; with the extra [acestep], this trains an ACE-Step LoRA", flush=True)
        with (
            tempfile.TemporaryDirectory() as name,
            warnings.catch_warnings(),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            warnings.simplefilter("ignore", CorpusWarning)  # the report is printed below
            result = raw_audio.train(Path(name)) if on_raw_audio else _run(recipe, name)
        quarter = max(1, len(result.losses) // 4)
        curve = [fmean(result.losses[start : start + quarter]) for start in range(0, 4 * quarter, quarter)]
        print("  " + str(result.report).replace("\n", "\n  "))
        print(f"  loss over {len(result.losses)} steps: {' -> '.join(f'{loss:.3f}' for loss in curve)}\n", flush=True)
        if not curve[-1] < curve[0]:
            raise CorpusError(f"The {recipe} demo's loss did not fall.")


def _run(recipe: str, folder: str) -> Result:
    flags = import_module(f"polycorpus.scripts.demos.{recipe}").prepare(Path(folder))
    places = ["--output-dir", f"{folder}/out", "--cache-dir", f"{folder}/cache"]
    return import_module(f"polycorpus.scripts.train_{recipe}").main([*flags, *places, *_TRAINING])
