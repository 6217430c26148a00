"""`dataloader` in one process. The DNA is synthetic and the weights are random."""

import json
import pickle
from itertools import chain, islice, product

import pytest
import torch
import transformers
from accelerate import Accelerator, skip_first_batches

from polycorpus import CorpusError, DataCollatorForDNA, DNAProcessor, ExactResume, as_eval, dataloader, pack
from polycorpus.errors import OptionError
from polycorpus.training.ranks.rounds import complete_cuts, even_cuts
from support import runs
from support.other_loops import ROWS, collator, content, epochs, ids, load, write_genome

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = write_genome(tmp_path_factory.mktemp("genome"))
    cached = load(folder)
    return {"cached": cached, "stream": load(folder, streaming=True), "list": list(cached)}


@pytest.fixture(params=["cached", "stream", "list"])
def rows(sets, request):
    return sets[request.param]


def masked_rows(batches):
    return {each: tokens for batch in batches for each, tokens in zip(*batch, strict=True)}


def test_evaluation_cuts_keep_every_row_and_are_even_where_they_can_be():
    for rows, size, ranks in product(range(40), range(1, 6), range(1, 7)):
        for begun in range(ranks):
            cuts = complete_cuts(rows, size, ranks, begun)
            parts = [range(rows)[cut] for cut in cuts]
            assert list(chain(*parts)) == list(range(rows)) and all(1 <= len(part) <= size for part in parts)
            if size > 1 and rows >= 2 * (ranks - 1):
                assert cuts == even_cuts(rows, size, ranks, begun)


def test_each_epoch_has_every_row_in_a_new_order_with_new_masks(rows, sets):
    first, second = epochs(dataloader(rows, collator(), 4))
    assert sorted(ids(first)) == sorted(ids(second)) == sorted(sets["cached"]["id"])
    assert ids(first) != ids(second) and [len(batch_ids) for batch_ids, _ in first] == [4, 4, 4, 1]
    assert all(tokens != masked_rows(second)[each] for each, tokens in masked_rows(first).items())
    assert epochs(dataloader(rows, collator(), 4)) == [first, second] != epochs(dataloader(rows, collator(), 4, seed=1))


@pytest.mark.parametrize("grouped", [False, True])
def test_the_batches_are_those_of_trainer(sets, training_arguments, grouped):
    tagged = collator()
    strategy = "group_by_length" if grouped else "random"
    args = training_arguments(per_device_train_batch_size=4, train_sampling_strategy=strategy, seed=7)
    resume = ExactResume(tagged.collator)
    trainer = transformers.Trainer(runs.tiny_masked_lm(), args, tagged, sets["cached"], callbacks=[resume])
    stock = trainer.get_train_dataloader()
    for epoch, found in enumerate(epochs(dataloader(sets["cached"], collator(), 4, seed=7, group_by_length=grouped))):
        stock.set_epoch(epoch)
        resume.on_epoch_begin(args, transformers.TrainerState(epoch=epoch), None)
        assert found == [content(batch) for batch in stock]


def test_a_run_resumes_after_any_batch(rows):
    loader = dataloader(rows, collator(), 4)
    seen, states = [], [(0, loader.state_dict())]
    for _ in range(2):
        for batch in loader:
            seen.append(content(batch))
            states.append((len(seen), loader.state_dict()))
        states.append((len(seen), loader.state_dict()))
    for count, state in states:
        resumed = dataloader(rows, collator(), 4)
        resumed.load_state_dict(json.loads(json.dumps(state)))
        resumed.set_epoch(resumed.epoch)
        assert resumed.state_dict() == state
        assert list(chain(*epochs(resumed))) == seen[count:]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["cached", "stream"])
def test_persistent_workers_follow_the_epoch_and_resume(sets, way):
    expected = epochs(dataloader(sets[way], collator(), 2, num_workers=2))
    loader = dataloader(sets[way], collator(), 2, num_workers=2, persistent_workers=True)
    assert epochs(loader) == expected
    loader.set_epoch(0)
    list(islice(loader, 3))
    loader.load_state_dict(loader.state_dict())
    assert epochs(loader) == [expected[0][3:], expected[1]]


def test_a_pass_that_is_broken_off_is_followed_by_the_next_epoch(rows):
    loader = dataloader(rows, collator(), 4)
    next(iter(loader))
    assert [content(batch) for batch in loader] == epochs(dataloader(rows, collator(), 4))[1]


def test_evaluation_keeps_the_order_and_the_masks_and_may_share_the_collator(rows, sets):
    shared = collator()
    expected = [content(shared(as_eval(sets["list"][start : start + 4]))) for start in range(0, ROWS, 4)]
    training = iter(dataloader(sets["cached"], shared, 4))
    trained = [content(next(training))]
    assert epochs(dataloader(rows, shared, 4, training=False)) == [expected, expected]
    assert epochs(dataloader(as_eval(sets["cached"]), shared, 4)) == [expected, expected]
    assert [*trained, *map(content, training)] == epochs(dataloader(sets["cached"], collator(), 4))[0]
    assert shared.collator._clock is None


def test_reading_draws_none_of_the_model_s_random_numbers(rows):
    before = torch.get_rng_state()
    epochs(dataloader(rows, collator(), 4))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("way", "change", "named"),
    [
        ("cached", {"batch_size": 3}, "batch_size was 4 and is now 3"),
        ("cached", {"seed": 1}, "seed"),
        ("cached", {"rows": lambda rows: rows.shuffle(0)}, "fingerprint"),
        ("stream", {"rows": lambda rows: rows.skip(1)}, "fingerprint"),
        ("stream", {"num_workers": 1}, "num_workers was 0"),
        ("stream", {"shuffle_buffer": 3}, "shuffle_buffer"),
        ("list", {"rows": lambda rows: rows[1:]}, "number of rows"),
    ],
)
def test_resuming_an_epoch_with_other_batches_is_refused(sets, way, change, named):
    loader = dataloader(sets[way], collator(), 4)
    loader.set_epoch(1)
    next(iter(loader))
    arguments = {"collator": collator(), "batch_size": 4, **change}
    arguments["rows"] = change.get("rows", lambda rows: rows)(sets[way])
    other = dataloader(**arguments)
    other.load_state_dict(loader.state_dict())
    with pytest.raises(CorpusError, match=named):
        next(iter(other))
    willing = dataloader(**arguments | {"num_workers": 0}, ignore_data_skip=True)
    willing.load_state_dict(loader.state_dict())
    assert len(ids(*epochs(willing))) >= ROWS - 1


@pytest.mark.parametrize("way", ["cached", "stream"])
def test_packing_is_tried_on_the_model_before_workers_start(sets, way):
    packing = DataCollatorForDNA(DNAProcessor(), objective="clm", padding_free=True)
    model = transformers.BloomForCausalLM(transformers.BloomConfig(vocab_size=16, hidden_size=8, n_layer=1, n_head=2))
    with pytest.raises(CorpusError, match="^BloomForCausalLM lets packed samples see each other"):
        next(iter(dataloader(pack(sets[way], 70), packing, 1, model=model, num_workers=1)))


def test_accelerate_s_own_skipping_and_pickling_keep_the_batches(rows):
    expected = epochs(dataloader(rows, collator(), 4))
    loader = Accelerator(cpu=True).prepare(dataloader(rows, collator(), 4))
    assert [content(batch) for batch in skip_first_batches(loader, 3)] == expected[0][3:]
    assert epochs(loader) == expected[1:]
    loader = dataloader(rows, collator(), 4)
    list(loader)
    if not loader.dataset.settings.is_stream:
        assert epochs(pickle.loads(pickle.dumps(loader))) == expected[1:]


def test_accelerate_s_state_leaves_out_an_evaluation_that_was_broken_off(sets, tmp_path):
    accelerator = Accelerator(cpu=True)
    loaders = accelerator.prepare(*(dataloader(sets["cached"], collator(), 4, training=each) for each in (True, False)))
    for loader in loaders:
        next(iter(loader))
    accelerator.save_state(tmp_path)
    accelerator.load_state(tmp_path)
    assert [len(list(loader)) for loader in loaders] == [3, 4]


def test_bad_arguments_are_named(sets):
    for change, named in [
        ({"rows": {"train": sets["cached"]}}, "one split"),
        ({"rows": "genome.fa"}, "not a str"),
        ({"collator": DataCollatorForDNA}, "collator object"),
        ({"batch_size": 0}, "batch_size"),
        ({"sampler": []}, "has no sampler"),
        ({"model": "gpt2"}, "loaded model"),
        ({"rows": sets["stream"], "group_by_length": True}, "group_by_length"),
    ]:
        with pytest.raises(OptionError, match=named):
            dataloader(**{"rows": sets["cached"], "collator": collator(), "batch_size": 2, **change})
    with pytest.raises(CorpusError, match="not from the state_dict"):
        dataloader(sets["cached"], collator(), 2).load_state_dict({"epoch": 1})
    with pytest.raises(CorpusError, match="too few for one step"):
        list(dataloader(sets["stream"], collator(), ROWS + 1, drop_last=True))
    with pytest.raises(TypeError, match="no len"):
        len(dataloader(sets["stream"], collator(), 2))
