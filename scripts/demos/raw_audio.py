"""The music demo where ACE-Step's extra is not installed: a small filter learns to predict each next sample."""

from pathlib import Path
from typing import Any

import torch
from datasets import load_dataset
from transformers import Trainer, TrainingArguments

from polycorpus.collators.music import DataCollatorForMusic
from polycorpus.processors.music.processor import MusicProcessor
from polycorpus.recipes.base import Result
from polycorpus.reports import report
from polycorpus.scripts.demos.music import write_songs

_TAPS = 16


class _NextSample(torch.nn.Module):
    accepts_loss_kwargs = False

    def __init__(self) -> None:
        super().__init__()
        self.filter = torch.nn.Conv1d(2, 2, _TAPS)

    def forward(self, audio: torch.Tensor, attention_mask: torch.Tensor, **captions: Any) -> dict[str, torch.Tensor]:
        errors = (self.filter(audio[..., :-1]) - audio[..., _TAPS:]).abs().mean(dim=1)
        return {"loss": errors[attention_mask[:, _TAPS:].bool()].mean()}


def train(folder: Path) -> Result:
    torch.manual_seed(0)
    processor = MusicProcessor(sample_rate=8000, min_duration=2)
    where = {"data_dir": str(write_songs(folder)), "cache_dir": str(folder / "cache")}
    data = load_dataset("./builders/music", processor=processor, **where)
    quiet = {"logging_steps": 1, "save_strategy": "no", "report_to": "none", "disable_tqdm": True, "use_cpu": True}
    args = TrainingArguments(str(folder), max_steps=40, learning_rate=0.01, remove_unused_columns=False, **quiet)
    trainer = Trainer(_NextSample(), args, DataCollatorForMusic(processor), data["train"])
    trainer.train()
    return Result(report(data), [entry["loss"] for entry in trainer.state.log_history if "loss" in entry], folder, {})
