import pickle
from importlib import import_module

import pytest
import torch
from safetensors.torch import load_file
from torch.utils.data import DataLoader
from transformers import Trainer, TrainerControl, TrainerState

from polycorpus import CorpusError, ExactResume
from support import runs

pytestmark = pytest.mark.filterwarnings("ignore")

WORKERS = {"dataloader_num_workers": 2}
PERSISTENT = {**WORKERS, "dataloader_persistent_workers": True}
STEPS = {"max_steps": 10, "per_device_train_batch_size": 4, "use_cpu": True}  # 4 steps an epoch


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return runs.write_corpora(tmp_path_factory.mktemp("corpora"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "more"),
    [("speech", []), ("vision", []), ("vision", ["--lora-rank", "2"]), ("midi", []), ("dna", []), ("music", [])],
)
def test_each_recipe_resumes_to_the_same_weights(tmp_path, recipe, more):
    flags = [*import_module(f"polycorpus.scripts.demos.{recipe}").prepare(tmp_path), *more, "--max-steps", "4"]
    flags += ["--cache-dir", f"{tmp_path}/cache", "--save-steps", "2", "--report-to", "none", "--disable-tqdm=true"]
    main = import_module(f"polycorpus.scripts.train_{recipe}").main
    main([*flags, "--output-dir", f"{tmp_path}/a"])
    main([*flags, "--output-dir", f"{tmp_path}/b", "--resume-from-checkpoint", f"{tmp_path}/a/checkpoint-2"])
    halfway, unbroken, resumed = (
        load_file(next((tmp_path / name).glob("*model.safetensors")))
        for name in ("a/checkpoint-2", "a/checkpoint-4", "b/checkpoint-4")
    )
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
    assert any(not torch.equal(halfway[name], unbroken[name]) for name in unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("streaming", [False, True], ids=["cached", "stream"])
@pytest.mark.parametrize(
    "settings",
    [{}, WORKERS, PERSISTENT, {"gradient_accumulation_steps": 3}],
    ids=["no workers", "workers", "persistent", "accumulation"],
)
def test_resuming_in_the_first_epoch_at_its_end_and_in_a_later_one(corpora, tmp_path, streaming, settings):
    chosen = runs.setup("dna", corpora)
    assert runs.resumed_difference(chosen, tmp_path, [2, 4, 7], streaming=streaming, **STEPS, **settings) == [0, 0, 0]


@pytest.mark.slow
def test_resuming_with_length_grouping(corpora, tmp_path):
    grouped = {**STEPS, "train_sampling_strategy": "group_by_length"}
    assert runs.resumed_difference(runs.setup("midi", corpora), tmp_path, [2, 4, 7], **grouped) == [0, 0, 0]


@pytest.mark.slow
def test_without_the_callback_a_resumed_run_differs(corpora, tmp_path):
    assert runs.resumed_difference(runs.setup("dna", corpora), tmp_path, [2], exact=False, **STEPS, **WORKERS)[0] > 0


def labels_by_epoch(chosen, folder, **settings):
    collator, epochs = chosen.collator(), []
    callback = ExactResume(collator)

    class Noting(Trainer):
        def training_step(self, model, inputs, *args):
            epochs.append(tuple(inputs["labels"][0].tolist()))
            return super().training_step(model, inputs, *args)

    args = runs.arguments(folder, num_train_epochs=3, per_device_train_batch_size=1, use_cpu=True, **settings)
    data = chosen.load().select([0])
    Noting(chosen.model(), args, data_collator=collator, train_dataset=data, callbacks=[callback]).train()
    return epochs


@pytest.mark.slow
def test_masks_differ_by_epoch_and_seed_but_not_by_workers(corpora, tmp_path):
    chosen = runs.setup("dna", corpora)
    masks = labels_by_epoch(chosen, tmp_path)
    assert len(set(masks)) == 3
    assert labels_by_epoch(chosen, tmp_path, **WORKERS) == masks
    assert labels_by_epoch(chosen, tmp_path, **PERSISTENT) == masks
    assert not set(labels_by_epoch(chosen, tmp_path, seed=1)) & set(masks)


def begin_epoch(callback, folder, epoch):
    callback.on_epoch_begin(runs.arguments(folder, use_cpu=True), TrainerState(epoch=epoch), TrainerControl())


@pytest.mark.slow
def test_spawned_persistent_workers_follow_the_epoch(corpora, tmp_path):
    chosen = runs.setup("latents", corpora)  # whose workers start soonest
    collator, data = chosen.collator(crop=2), chosen.load()
    callback, rows = ExactResume(collator), list(data)
    settings = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}
    loader, crops = DataLoader(data, len(data), collate_fn=collator, **settings), []
    for epoch in (0, 1):
        begin_epoch(callback, tmp_path, epoch)
        crops += [batch["target_latents"] for batch in loader]
        assert torch.equal(crops[-1], collator(rows)["target_latents"])
    assert not torch.equal(*crops)


def test_rows_without_an_id_are_known_by_their_content(corpora, tmp_path):
    chosen = runs.setup("dna", corpora)
    collator = chosen.collator(reverse_complement=False)
    begin_epoch(ExactResume(collator), tmp_path, 0)
    first, second = ({name: row[name] for name in ("seq", "input_ids")} for row in chosen.load().select([0, 1]))
    masks = [pickle.loads(pickle.dumps(collator))([row])["labels"] != -100 for row in (first, first, second)]
    assert torch.equal(masks[0], masks[1])
    assert not torch.equal(masks[0], masks[2])


def test_after_the_run_the_collator_draws_afresh(corpora, tmp_path):
    chosen = runs.setup("dna", corpora)
    collator, data = chosen.collator(), chosen.load()
    args = runs.arguments(tmp_path, max_steps=1, use_cpu=True)
    Trainer(chosen.model(), args, collator, data, callbacks=[ExactResume(collator)]).train()
    assert not torch.equal(collator(list(data))["labels"], collator(list(data))["labels"])


def test_another_collator_is_refused():
    with pytest.raises(CorpusError, match="polycorpus collator, not a function"):
        ExactResume(lambda rows: rows)
