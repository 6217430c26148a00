"""Two ranks under torchrun with gloo, on loopback. One launch runs every scenario in support/two_ranks.py."""

import json
import math
import re
from importlib import import_module
from itertools import chain

import pytest

from support import losses, mixed_ranks, runs, two_ranks, vision
from support.launching import launch_two_ranks

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = runs.write_corpora(tmp_path_factory.mktemp("ranks"))
    mixed_ranks.write_corpora(folder)
    losses.write_models(folder)
    for recipe in two_ranks.RECIPES:
        (own := folder / f"recipe-{recipe}").mkdir()
        flags = import_module(f"polycorpus.scripts.demos.{recipe}").prepare(own)
        (own / "flags.json").write_text(json.dumps(flags))
    own = folder / "one-image"
    vision.write_picture(own / "data/0.png")
    vision.write_records(own / "data", [vision.record("0.png"), vision.record(None, "Hi")])
    flags = [own / "data", "--model", vision.save_checkpoint("idefics3", own / "model"), "--output-dir", own / "out"]
    flags += ["--cache-dir", folder / "cache", "--max-steps", 3, "--per-device-train-batch-size", 1, "--use-cpu"]
    flags += ["--gradient-checkpointing", "--ddp-backend", "gloo", "--report-to", "none", "--sample-tokens", 4]
    (own / "flags.json").write_text(json.dumps(list(map(str, flags))))
    return folder


@pytest.fixture(scope="module")
def outcome(folder):
    """`outcome(name)`: that scenario's result on each rank."""
    return launch_two_ranks("support.two_ranks", folder)


def epochs_of(results, size=2):
    """The ids trained on in each epoch, once the ranks are seen to have kept step."""
    first, second = results
    assert first["weights"] == second["weights"] and math.isfinite(first["weights"])
    assert first["eval_loss"] == second["eval_loss"] and math.isfinite(first["eval_loss"] or 0)
    assert list(map(len, first["seen"])) == list(map(len, second["seen"]))
    epochs = [mine + theirs for mine, theirs in zip(first["seen"], second["seen"], strict=True)]
    assert len(epochs) == 2 and all(1 <= len(batch) <= size for batch in chain(*epochs))
    return [list(chain(*batches)) for batches in epochs]


def test_the_launch_ends_cleanly(outcome):
    assert outcome.returncode == 0, outcome.log


def test_one_rank_builds_while_the_other_waits(outcome):
    assert sorted(outcome("clips encoded")) == [0, runs.ROWS]


@pytest.mark.parametrize(
    "name",
    [
        *two_ranks.EPOCHS,
        *("1 row and 12", "one shard", "split by the user", "shuffled stream", "dispatch off", "accumulation"),
        *("grouped", "padding-free stream", "no image, checkpointing"),
    ],
)
def test_each_row_is_trained_on_once_an_epoch(outcome, name):
    for ids in epochs_of(outcome(name)):
        assert len(ids) == len(set(ids)) == runs.ROWS


@pytest.mark.parametrize("name", ["size 1, cached", "size 1, stream"])
def test_at_batch_size_1_the_odd_row_is_left_out(outcome, name):
    for ids in epochs_of(outcome(name), size=1):
        assert len(ids) == len(set(ids)) == runs.ROWS - 1


@pytest.mark.parametrize("name", ["midi, cached, 0 workers", "grouped", "shuffled stream"])
def test_the_order_changes_between_epochs(outcome, name):
    first, second = epochs_of(outcome(name))
    assert first != second


def test_predictions_on_a_stream_are_those_on_the_cached_rows(outcome):
    for rank in outcome("predictions"):
        assert len(rank["stream"]) == runs.ROWS
        assert rank["stream"] == rank["cached"]


@pytest.mark.parametrize("kind", ["vision", "dna"])
def test_leaving_out_logits_changes_no_loss_and_no_gradient(outcome, kind):
    for rank in outcome(f"labelled logits, {kind}"):
        assert rank["share"] < 0.9 and rank["loss"] < 1e-5 and rank["gradient"] < 1e-5


@pytest.mark.parametrize("name", two_ranks.RESUMES)
def test_a_resumed_run_ends_with_the_same_weights(outcome, name):
    assert outcome(f"resume, {name}") == [[0, 0], [0, 0]]


@pytest.mark.parametrize("recipe", two_ranks.RECIPES)
def test_recipes_train_from_a_stream(outcome, folder, recipe):
    first, second = outcome(f"recipe, {recipe}")
    assert first == second and len(first) == 3 and all(map(math.isfinite, first))
    assert list((folder / f"recipe-{recipe}/out").glob("*.safetensors"))


def test_a_recipe_s_rank_without_images_does_not_hang(outcome):
    """With checkpointing, `Trainer` on its own would have DDP wait for the gradients of every weight."""
    assert all("sample.txt" in written for written in outcome("recipe, a rank without images"))


@pytest.mark.parametrize("way", mixed_ranks.WAYS)
def test_a_mix_keeps_its_shares_and_leaves_no_row_out(outcome, way):
    sizes = mixed_ranks.SIZES
    every = {f"{name}/train/{n}" for name in sizes for n in range(sizes[name]["train"])}
    for ids in epochs_of(outcome(f"mix, {way}")):
        assert len(ids) == len(set(ids))
        assert {re.sub(r"@[^/]+|\.mid$", "", id) for id in ids} == every
        small = sum(id.startswith("small") for id in ids)
        readers = 2 * max(mixed_ranks.WAYS[way][1], 1)  # each may end a row ahead
        assert abs(len(ids) - 2 * small) <= (0 if way == "cached" else readers)


@pytest.mark.parametrize("way", mixed_ranks.WAYS)
def test_each_corpus_of_a_mix_has_the_loss_that_it_has_alone(outcome, way):
    for rank in outcome(f"mix's losses, {way}"):
        assert {name: rank["found"][f"eval_{name}_loss"] for name in rank["alone"]} == pytest.approx(rank["alone"])
        assert rank["alone"]["large"] != pytest.approx(rank["alone"]["small"], abs=1e-3)


@pytest.mark.parametrize("way", ["cached", "streams"])
def test_a_mix_resumes_exactly(outcome, way):
    assert outcome(f"resume, mix, {way}") == [[0, 0], [0, 0]]


@pytest.mark.parametrize("way", ["cached", "streams"])
def test_a_recipe_ends_with_the_loss_of_each_corpus(outcome, way):
    first, second = (
        [rank[f"eval_{at}loss"] for at in ("", "large_", "small_")] for rank in outcome(f"recipe, mix, {way}")
    )
    joined, large, small = first
    assert first == second and large != small and joined == pytest.approx((5 * large + small) / 6)


@pytest.mark.parametrize("kind", ["vision", "speech"])
@pytest.mark.parametrize("way", ["FSDP", "FSDP, packed"])
def test_fsdp_trains_evaluates_and_samples_as_ddp_does_though_a_rank_has_no_image(outcome, way, kind):
    (sharded, other), (whole, _) = outcome(f"{way}, {kind}"), outcome(f"DDP, {kind}")
    assert sharded["units"] > 1 and whole["units"] == 0
    assert sharded["losses"] == pytest.approx(whole["losses"], rel=1e-5)
    assert sharded["sample"] == whole["sample"] and len(whole["sample"][0]) > 2 and other["sample"] is None


def test_a_projector_trains_on_cached_outputs_as_on_pixels(outcome):
    for errors in outcome("projector"):
        assert errors["loss"] < 1e-5 and errors["gradient"] < 1e-4


@pytest.mark.parametrize("family", losses.FAMILIES)
def test_two_ranks_that_accumulate_and_smooth_optimise_the_reference_loss(outcome, family):
    for errors in outcome(f"loss, {family}"):
        assert max(errors.values()) < losses.TOLERANCE, errors


def test_a_weighted_loss_on_two_ranks_equals_one_large_batch(outcome):
    for result in outcome("weighted loss"):
        assert result["found"] == pytest.approx(result["plain"], rel=1e-5)
        assert result["weight error"] < 1e-4
