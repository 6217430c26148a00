"""The program that test_gpu_paths.py launches with torchrun: every recipe under DDP, and then under FSDP."""

import json
import signal
import sys
import warnings
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import torch

from support.gpu_stand_ins import launched_with_fsdp

WAYS = {"full": ["--lora-rank=0"], "lora": ["--lora-rank=2", "--save-strategy=steps", "--save-steps=1"]}


def main(folder):
    warnings.simplefilter("ignore")
    recipes = json.loads((folder / "flags.json").read_text())
    for launcher in ("ddp", "fsdp"):  # in this order: accelerate keeps FSDP on for the process
        with launched_with_fsdp() if launcher == "fsdp" else nullcontext():
            for name, (script, flags) in recipes.items():
                for way, more in WAYS.items():
                    signal.alarm(300)  # a hang ends the launch
                    out = folder / name / f"{launcher}-{way}"
                    train = import_module(f"polycorpus.scripts.train_{script}").main
                    given = [*flags, *more, f"--output-dir={out}", "--use-cpu", "--optim=sgd", "--learning-rate=0.5"]
                    train([*given, "--no-check"])
                    if way == "lora":
                        train([*given, "--no-check", f"--resume-from-checkpoint={out}/checkpoint-1"])
                    torch.distributed.barrier()
                    out.with_suffix(".done").touch()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
