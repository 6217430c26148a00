"""`dataloader` on two real ranks. One launch runs every scenario in support/loader_ranks.py."""

from collections import Counter
from itertools import chain

import pytest

from polycorpus import as_eval
from support.launching import launch_two_ranks
from support.loader_ranks import WAYS
from support.other_loops import ROWS, collator, ids, load, write_genome

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_genome(tmp_path_factory.mktemp("loader-ranks"))


@pytest.fixture(scope="module")
def outcome(folder):
    return launch_two_ranks("support.loader_ranks", folder, timeout=900)


@pytest.fixture(scope="module")
def every_id(folder):
    return sorted(load(folder)["id"])


def assert_shared(mine, theirs, every_id, size=2):
    """The two ranks' batches of an epoch are as many, and hold each row once."""
    assert len(mine) == len(theirs) and all(1 <= len(batch_ids) <= size for batch_ids, _ in mine + theirs)
    assert sorted(ids(mine + theirs)) == every_id


def halves(batches):
    return batches[: len(batches) // 2], batches[len(batches) // 2 :]


def test_the_launch_ends_cleanly(outcome):
    assert outcome.returncode == 0, outcome.log


def test_before_the_process_group_a_loader_knows_its_length_and_cannot_be_read(outcome):
    for rank, later in zip(outcome("before the group"), outcome("made early"), strict=True):
        assert rank["len"] == len(later[0]) and "no process group" in rank["error"]


@pytest.mark.parametrize("name", [*WAYS, "made early", "split by the user", "split_batches"])
def test_each_row_is_trained_on_once_an_epoch(outcome, every_id, name):
    mine, theirs = outcome(name)
    for epoch in range(2):
        assert_shared(mine[epoch], theirs[epoch], every_id)
    assert ids(mine[0]) != ids(mine[1])


@pytest.mark.parametrize("way", WAYS)
def test_the_first_rank_s_state_resumes_both(outcome, way):
    assert outcome(f"resumed, {way}") == [rank[1] for rank in outcome(way)]


@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize("name", ["cached", "stream", "split by the user"])
def test_evaluation_counts_each_row_once(outcome, every_id, name, size):
    (mine, again), (theirs, _) = outcome(f"evaluation, {name}, {size}")
    assert sorted(ids(mine + theirs)) == every_id and mine == again
    assert len(mine) - len(theirs) == (size == 1)


@pytest.mark.parametrize("name", ["cached", "stream", "split by the user"])
def test_drop_last_leaves_only_full_rounds(outcome, name):
    for mine, theirs in zip(*outcome(f"drop_last, {name}"), strict=True):
        assert len(mine) == len(theirs) == 3 and len(set(ids(mine + theirs))) == ROWS - 1


@pytest.mark.parametrize("name", ["cached", "stream"])
def test_a_mix_keeps_its_shares(outcome, every_id, name):
    for mine, theirs in zip(*outcome(f"mix, {name}"), strict=True):
        seen = ids(mine + theirs)
        counts = Counter(each[:3] for each in seen)
        assert len(mine) == len(theirs) and len(seen) == len(set(seen)) and abs(counts["all"] - counts["few"]) <= 2
        assert {f"all/{each}" for each in every_id} <= set(seen)


@pytest.mark.parametrize("name", ["cached", "stream"])
def test_packs_are_tried_and_shared(outcome, every_id, name):
    mine, theirs = outcome(f"packs, {name}")
    assert mine["tried"] and theirs["tried"] and len(mine["ids"]) == len(theirs["ids"])
    assert sorted(chain(*mine["ids"], *theirs["ids"])) == every_id


def test_ranks_that_disagree_are_stopped(outcome):
    for errors in outcome("differing"):
        assert (
            all("row ids" in errors[name] for name in ("rows", "no ids", "shuffle")) and "seed is 0" in errors["seed"]
        )


def test_a_rank_may_read_all_the_rows_on_purpose(outcome, every_id):
    for [batches] in (outcome("alone")[1], *outcome("own group")):
        assert sorted(ids(batches)) == every_id


@pytest.mark.parametrize("name", ["cached", "stream"])
def test_accelerate_does_not_share_again_and_resumes_from_its_own_state(outcome, name):
    ranks = outcome(f"accelerate, {name}")
    for (unbroken, resumed), expected in zip(ranks, outcome(name), strict=True):
        assert unbroken["seen"] == list(chain(*expected)) and unbroken["syncs"] == [False, False, True, True] * 2
        assert resumed["seen"] == unbroken["seen"][3:]
        assert resumed["weights"] == unbroken["weights"] == ranks[0][0]["weights"]


@pytest.mark.parametrize("name", ["cached", "stream"])
def test_gather_for_metrics_has_each_row_once_and_in_order(outcome, folder, name):
    expected = collator()(as_eval(list(load(folder))))["labels"].tolist()
    assert outcome(f"gathered, {name}") == [expected, expected]


@pytest.mark.parametrize("way", WAYS)
def test_a_data_module_gets_the_batches_of_a_plain_loop(outcome, every_id, way):
    mine, theirs = outcome(f"lightning, {way}")
    assert [mine["trained"], theirs["trained"]] == [list(chain(*rank)) for rank in outcome(way)]
    assert mine["weights"] == theirs["weights"]
    assert_shared(mine["evaluated"], theirs["evaluated"], every_id)


@pytest.mark.parametrize("way", WAYS)
def test_lightning_s_checkpoints_resume_exactly(outcome, way):
    for same in outcome(f"lightning resumed, {way}"):
        assert list(same.values()) == [True] * 3


def test_lightning_predicts_each_row_once(outcome, every_id):
    assert_shared(*outcome("predicted"), every_id)


def test_under_lightning_a_torch_loader_of_our_stream_is_shared_too(outcome, every_id):
    mine, theirs = outcome("torch loader")
    for epoch in zip(halves(mine["trained"]), halves(theirs["trained"]), strict=True):
        assert_shared(*epoch, every_id)
    assert_shared(mine["evaluated"], theirs["evaluated"], every_id)
    assert all("every rank the same rows" in error for error in outcome("torch loader, subclass"))
    assert all("Give `shuffle` a seed" in error for error in outcome("torch loader, no seed"))


@pytest.mark.parametrize("name", ["ours", "torch"])
def test_fabric_gives_each_row_to_one_rank(outcome, every_id, name):
    assert_shared(*outcome(f"fabric, {name}"), every_id)


def test_a_stream_that_the_user_shares_or_repeats_on_purpose_is_left_alone(outcome, every_id):
    for rank in outcome("torch loader, on purpose"):
        assert sorted(ids(rank["trained"])) == sorted(every_id * 2)
    mine, theirs = outcome("torch loader, own shards")
    assert mine["trained"] and set(ids(mine["trained"])).isdisjoint(ids(theirs["trained"]))
    for name, count in {"split": 8, "filtered": 12}.items():
        mine, theirs = outcome(f"torch loader, {name}")
        assert list(Counter(ids(mine["trained"] + theirs["trained"])).values()) == [2] * count
