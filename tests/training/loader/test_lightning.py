"""`dataloader` under Lightning, in one process. The DNA is synthetic."""

from itertools import chain

import pytest

from polycorpus import CorpusError, dataloader
from support.other_loops import (
    collator,
    epochs,
    lightning_parts,
    lightning_trainer,
    load,
    resumed_runs,
    write_genome,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

EVERY_STEP = {"every_n_train_steps": 1}
EPOCH_END = {"save_on_train_epoch_end": True}
AFTER_VALIDATION = {"save_on_train_epoch_end": False}
RUNS = {  # an epoch has 4 batches
    "every step": (EVERY_STEP, {"max_epochs": 3}),
    "every step, max_steps": (EVERY_STEP, {"max_steps": 10, "limit_val_batches": 0}),
    "accumulation": (EVERY_STEP, {"max_epochs": 3, "accumulate_grad_batches": 3}),
    "limited epochs": (EVERY_STEP, {"max_epochs": 3, "limit_train_batches": 2}),
    "reloaded": (EVERY_STEP, {"max_epochs": 3, "reload_dataloaders_every_n_epochs": 1}),
    "estimated steps": (EVERY_STEP, {"max_steps": 10, "estimates": True}),
    "epoch end": (EPOCH_END, {"max_epochs": 3}),
    "epoch end, estimated steps": (EPOCH_END, {"max_epochs": 3, "estimates": True}),
    "epoch end, max_steps": (EPOCH_END, {"max_steps": 14}),
    "epoch end, max_steps, no validation": (EPOCH_END, {"max_steps": 14, "limit_val_batches": 0}),
    "after validation": (AFTER_VALIDATION, {"max_epochs": 3, "val_check_interval": 2}),
}


@pytest.fixture(scope="module", params=["cached", "stream"])
def rows(tmp_path_factory, request):
    return load(write_genome(tmp_path_factory.mktemp("genome")), streaming=request.param == "stream").take(7)


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_lightning_gets_the_batches_of_a_plain_loop(rows, tmp_path, package):
    lightning, Module, Data = lightning_parts(pytest.importorskip(package).__name__)
    module = Module()
    trainer = lightning_trainer(lightning, tmp_path, max_epochs=2)
    trainer.fit(module, Data(rows))
    assert module.trained == list(chain(*epochs(dataloader(rows, collator(), 2))))
    [evaluated] = epochs(dataloader(rows, collator(), 2, training=False), 1)
    assert module.evaluated == evaluated == trainer.predict(module, dataloader(rows, collator(), 2))


@pytest.mark.parametrize("name", RUNS)
def test_every_checkpoint_resumes_exactly(rows, tmp_path, name):
    saving, settings = RUNS[name]
    same = resumed_runs(rows, tmp_path, saving, num_sanity_val_steps=0, **settings)
    assert len(same) >= 3 and [step for step in same if not same[step]] == []


@pytest.mark.parametrize("stop", [3, 4, 6])
@pytest.mark.parametrize("way", ["by the callback", "after fit"])
def test_a_run_that_ended_goes_on_with_more_steps(rows, tmp_path, stop, way):
    lightning, Module, Data = lightning_parts()
    first, second = Module(), Module()
    saver = lightning.callbacks.ModelCheckpoint(tmp_path, save_last=True)
    trainer = lightning_trainer(lightning, tmp_path, max_steps=stop, callbacks=[saver])
    trainer.fit(first, Data(rows))
    if way == "after fit":
        trainer.save_checkpoint(tmp_path / "last.ckpt")
    lightning_trainer(lightning, tmp_path, max_steps=12).fit(second, Data(rows), ckpt_path=tmp_path / "last.ckpt")
    assert first.trained + second.trained == list(chain(*epochs(dataloader(rows, collator(), 2), 3)))


def test_resuming_with_other_batches_or_without_lightning_s_checkpoint_is_refused(rows, tmp_path):
    lightning, Module, Data = lightning_parts()
    trainer = lightning_trainer(lightning, tmp_path, max_steps=2)
    trainer.fit(Module(), Data(rows))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    with pytest.raises(CorpusError, match="seed was 42 and is now 1"):
        lightning_trainer(lightning, tmp_path, max_steps=4).fit(
            Module(), Data(rows, seed=1), ckpt_path=tmp_path / "last.ckpt"
        )
    loader = dataloader(rows, collator(), 2)
    loader.load_state_dict(trainer.train_dataloader.state_dict())
    with pytest.raises(CorpusError, match="ckpt_path"):
        lightning_trainer(lightning, tmp_path, max_steps=4).fit(Module(), loader)
