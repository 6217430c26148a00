"""Small loops in plain PyTorch, accelerate and Lightning. The DNA is synthetic and the weights are random."""

import datasets
import torch

import polycorpus
from polycorpus.scripts.demos.dna import tiny_causal_lm, tiny_masked_lm
from support import dna, runs

ROWS = runs.ROWS


def write_genome(folder):
    dna.write_fasta(folder / "genome.fa", {"chr1": dna.soft_masked_bases(32 * ROWS)})
    return folder


def load(folder, *, streaming=False):
    where = {"data_files": str(folder / "genome.fa"), "cache_dir": str(folder / "cache"), "split": "train"}
    processor = polycorpus.DNAProcessor()
    return datasets.load_dataset("./builders/dna", **where, processor=processor, window_size=32, streaming=streaming)


def collator():
    """Masks half of the bases, and adds the rows' ids to the batch."""
    return runs.Tagged(polycorpus.DataCollatorForDNA(polycorpus.DNAProcessor(), mlm_probability=0.5))


def content(batch):
    """The batch's ids and masked tokens."""
    return [list(batch["ids"]), batch["input_ids"].tolist()]


def epochs(loader, until=2):
    """The content of each epoch's batches, from the loader's epoch on."""
    return [[content(batch) for batch in loader] for _ in range(loader.epoch, until)]


def ids(batches):
    return [each for batch_ids, _ in batches for each in batch_ids]


class Counter(torch.nn.Module):
    """The smallest model whose weights depend on every batch, and on their order."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(16))

    def forward(self, input_ids):
        return (self.weight[input_ids % 16].mean(-1) - 2).square().mean()


def lightning_parts(package="lightning.pytorch"):
    """A module that notes its batches, and a data module."""
    from importlib import import_module

    lightning = import_module(package)

    class Module(lightning.LightningModule):
        def __init__(self, estimates=False):
            super().__init__()
            self.model = Counter()
            self.estimates = estimates
            self.trained, self.evaluated = [], []

        def training_step(self, batch):
            self.trained.append(content(batch))
            return self.model(batch["input_ids"])

        def validation_step(self, batch):
            self.evaluated.append(content(batch))

        def on_validation_start(self):
            self.evaluated = []

        def predict_step(self, batch):
            return content(batch)

        def configure_optimizers(self):
            if self.estimates:  # as for a scheduler. It makes Lightning start the loader before it restores its loops.
                _ = self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters(), lr=0.5, momentum=0.5)

    class Data(lightning.LightningDataModule):
        def __init__(self, rows, **options):
            super().__init__()
            self.rows, self.options = rows, options

        def train_dataloader(self):
            return polycorpus.dataloader(self.rows, collator(), 2, **self.options)

        def val_dataloader(self):
            return polycorpus.dataloader(self.rows, collator(), 2)

    return lightning, Module, Data


def lightning_trainer(lightning, folder, **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    quiet["enable_checkpointing"] = "callbacks" in settings
    return lightning.Trainer(accelerator="cpu", default_root_dir=folder, **quiet, **settings)


def resumed_runs(rows, folder, saving, *, estimates=False, options=None, only=slice(None), **settings):
    """For each checkpoint of a Lightning run, whether the resumed run has the same batches and the same weights."""
    lightning, Module, Data = lightning_parts()

    class Noting(Module):
        def on_save_checkpoint(self, checkpoint):
            checkpoint["batches"] = len(self.trained)

    saver = lightning.callbacks.ModelCheckpoint(folder, filename="{step:03d}", save_top_k=-1, **saving)
    unbroken = Noting(estimates)
    lightning_trainer(lightning, folder, callbacks=[saver], **settings).fit(unbroken, Data(rows, **options or {}))
    same = {}
    for path in sorted(folder.glob("*.ckpt"))[only]:
        resumed = Module(estimates)
        lightning_trainer(lightning, folder, **settings).fit(resumed, Data(rows, **options or {}), ckpt_path=path)
        has_same_batches = resumed.trained == unbroken.trained[torch.load(path)["batches"] :]
        same[path.stem] = has_same_batches and torch.equal(resumed.model.weight, unbroken.model.weight)
    return same


def stage_docs(folder):
    genome = {"chr1": dna.soft_masked_bases(8192, 1), "chr21": dna.soft_masked_bases(2048, 2)}
    dna.write_fasta(folder / "genome.fa", genome)
    tiny_masked_lm().save_pretrained(folder / "my-dna-model")
    tiny_causal_lm().save_pretrained(folder / "my-causal-model")
