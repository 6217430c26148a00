"""A whole training step under `CorpusTrainer`, beside the same step with every logit, and under TRL's `SFTTrainer`.

Vision is the real SmolVLM2-256M with LoRA on its language model, on rows of the real llava.json, one tile a photo. All
three trainers get the same rows through our collator, and their losses are checked to agree. DNA is a BERT of 12 layers
of 512 with random weights, all trained, on 6-mers of the real human excerpt. MIDI is a Llama of 4 layers of 512
with random weights, on packed windows of 512 tokens of POP909. A step runs from the end of the one before to its own
end. The trainers take turns, a step each, and the first step, which holds our trial, is left out.
"""

import copy
import itertools
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Semaphore
from typing import Any

import numpy as np
from datasets import disable_progress_bars, load_dataset
from peft import LoraConfig, get_peft_model
from timing import Comparison, real_data
from transformers import (
    AutoModelForImageTextToText,
    AutoProcessor,
    BertConfig,
    BertForMaskedLM,
    EsmTokenizer,
    LlamaConfig,
    LlamaForCausalLM,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)
from trl import SFTConfig, SFTTrainer

import polycorpus
from polycorpus import CorpusTrainer

STEPS = 4
SETTINGS = {"max_steps": STEPS, "per_device_train_batch_size": 1, "use_cpu": True, "remove_unused_columns": False}
SETTINGS |= {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "train_sampling_strategy": "sequential"}
AT_ITS_BEST = {"activation_checkpointing": False, "bf16": False, "dataset_kwargs": {"skip_prepare_dataset": True}}
EVERY_LOGIT = "`Trainer` with every logit"


class EveryLogit(Trainer):
    def compute_loss(self, *given: Any, **named: Any) -> Any:
        return super().compute_loss(*given, **named)


class WholePack(CorpusTrainer):
    training_step = Trainer.training_step


class Turns(TrainerCallback):
    """After each step it lets the next trainer run, so that a drift in the machine's speed hits all alike."""

    def __init__(self, own: Semaphore, following: Semaphore) -> None:
        self.own, self.following, self.seconds = own, following, []

    def train(self, trainer: Trainer) -> float:
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(self)
        self._wait()
        try:
            return trainer.train().training_loss
        finally:
            self.following.release()

    def on_step_end(self, *given: Any, **named: Any) -> None:
        self.seconds.append(time.process_time() - self.start)
        self.following.release()
        self._wait()

    def _wait(self) -> None:
        assert self.own.acquire(timeout=600)
        self.start = time.process_time()


def beside(work: str, ours: Trainer, peers: Mapping[str, Trainer]) -> Iterator[Comparison]:
    gates = [Semaphore(number == 0) for number in range(1 + len(peers))]
    turns = [Turns(*pair) for pair in zip(gates, gates[1:] + gates[:1], strict=True)]
    with ThreadPoolExecutor(len(turns)) as pool:
        losses = list(pool.map(Turns.train, turns, [ours, *peers.values()]))
    print(f"{work}: losses {np.round(losses, 5)}, steps {[np.round(t.seconds, 1) for t in turns]}", file=sys.stderr)
    assert np.allclose(losses, losses[0], rtol=1e-3)
    mine, *theirs = (float(np.mean(each.seconds[1:])) for each in turns)
    yield from (Comparison(work, peer, mine, seconds) for peer, seconds in zip(peers, theirs, strict=True))


def trainers(
    model: Any, collator: Callable[..., Any], rows: Any, scratch: Path, peer: type[Trainer] = EveryLogit
) -> list[Trainer]:
    args = TrainingArguments(str(scratch), **SETTINGS)
    collators = {CorpusTrainer: collator, peer: copy.copy(collator)}
    # `ExactResume` gives both the same masks.
    return [
        cls(copy.deepcopy(model), args, each, rows, callbacks=[polycorpus.ExactResume(each)])
        for cls, each in collators.items()
    ]


def vision(scratch: Path) -> Iterator[Comparison]:
    name = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    stock = AutoProcessor.from_pretrained(name)
    stock.image_processor.do_image_splitting = False
    processor = polycorpus.VisionChatProcessor.wrap(stock)
    lora = LoraConfig(r=16, target_modules=r".*text_model.*_proj")
    model = get_peft_model(AutoModelForImageTextToText.from_pretrained(name, dtype="float32"), lora)
    where = {"data_files": str(real_data() / "vision/llava.json"), "cache_dir": str(scratch), "split": "train"}
    rows = load_dataset("./builders/vision", processor=processor, **where)
    collator = polycorpus.DataCollatorForVisionChat(processor)
    ours, whole = trainers(model, collator, rows, scratch)
    config = SFTConfig(str(scratch), **SETTINGS, **AT_ITS_BEST)
    sft = SFTTrainer(model, config, collator, rows, processing_class=processor)
    yield from beside("a step of SmolVLM2-256M with LoRA", ours, {EVERY_LOGIT: whole, "`SFTTrainer`": sft})


def dna(scratch: Path) -> Iterator[Comparison]:
    words = ["<cls>", "<pad>", "<eos>", "<unk>", "<mask>", *map("".join, itertools.product("ACGT", repeat=6)), *"ACGTN"]
    (scratch / "vocab.txt").write_text("\n".join(words))
    processor = polycorpus.DNAProcessor(EsmTokenizer(str(scratch / "vocab.txt")))
    where = {"data_files": str(real_data() / "dna/human_g1k_v37_chr1_59kb.fasta"), "cache_dir": str(scratch)}
    rows = load_dataset("./builders/dna", processor=processor, window_size=1500, split="train", **where)
    rows = rows.select(np.flatnonzero(np.array(rows["length"]) < 260))  # each N is a token
    dropouts = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    sizes = {"vocab_size": len(words), "hidden_size": 512, "num_attention_heads": 8, "intermediate_size": 2048}
    model = polycorpus.WeightedLM(BertForMaskedLM(BertConfig(**sizes, **dropouts)))
    ours, whole = trainers(model, polycorpus.DataCollatorForDNA(processor), rows, scratch)
    yield from beside("a step of a masked DNA model on 6-mers", ours, {EVERY_LOGIT: whole})


def midi(scratch: Path) -> Iterator[Comparison]:
    processor = polycorpus.MidiProcessor(sustain=True)
    where = {"data_dir": str(real_data() / "midi/pop909"), "cache_dir": str(scratch), "split": "train"}
    packs = polycorpus.pack(load_dataset("./builders/midi", processor=processor, window=512, **where), 4096)
    sizes = {"hidden_size": 512, "num_attention_heads": 8, "intermediate_size": 2048, "num_hidden_layers": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=processor.vocab_size, **sizes))
    collator = polycorpus.DataCollatorForMidi(processor, padding_free=True)
    ours, whole = trainers(model, collator, packs, scratch, WholePack)
    yield from beside("a step on a pack of 4,096 MIDI tokens", ours, {"`Trainer`, attending over the pack": whole})


def compare(scratch: Path) -> Iterator[Comparison]:
    disable_progress_bars()
    yield from midi(scratch)
    yield from dna(scratch)
    yield from vision(scratch)
