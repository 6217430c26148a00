"""What `near_duplicates` promises for every kind that takes it, on synthetic corpora."""

import json
import pickle

import numpy as np
import pytest

from polycorpus import report
from polycorpus.errors import OptionError
from polycorpus.scripts.commands.build import main
from support.near_duplicates import family, stem, write

pytestmark = pytest.mark.filterwarnings("ignore:.*rows kept", "ignore:.*all lowercase")
kinds = pytest.mark.parametrize("kind", ["vision", "midi", "dna"])
LEAK, COPY = "near a held-out row", "near-duplicate"


def names(data):
    """Without decoding a picture."""
    return {split: [stem(row["source"]) for row in rows.select_columns("source")] for split, rows in data.items()}


def left_out(data):
    return {stem(skip.source): skip.reason for skip in report(data).skipped}


def some_names(seed, folders=("",)):
    random = np.random.default_rng(seed)
    own = [f"{number}{f'-{copy}' * bool(copy)}" for number in range(24) for copy in range(random.integers(1, 4))]
    return [f"{random.choice(folders)}{name}" for name in own]


def shared_families(data):
    train, *others = ({family(name) for name in each} for each in names(data).values())
    return train & set().union(*others)


@kinds
@pytest.mark.parametrize("seed", range(3))
def test_copies_share_a_side_and_drop_keeps_one_of_each(kind, seed, load, tmp_path):
    write(kind, tmp_path, every := some_names(seed), seed)
    options = {"validation_fraction": 0.4, "seed": seed}
    plain, grouped, dropped = (
        load(kind, tmp_path, near_duplicates=mode, **options) for mode in (False, None if seed else "group", "drop")
    )
    assert shared_families(plain) and not shared_families(grouped)
    assert sorted(sum(names(grouped).values(), [])) == sorted(every) and not left_out(grouped)
    alone = [name for name in every if sum(family(other) == family(name) for other in every) == 1]
    assert alone and all((name in names(plain)["train"]) == (name in names(grouped)["train"]) for name in alone)
    kept = sum(names(dropped).values(), [])
    assert sorted(map(family, kept)) == list(range(24))
    assert left_out(dropped) == dict.fromkeys(set(every) - set(kept), COPY)
    for skip in report(dropped).skipped:
        original, _, split = skip.detail.removeprefix("like ").partition(", which is kept in ")
        assert family(original) == family(skip.source) and stem(original) in names(dropped)[split.split()[0]]
        assert not skip.fault


@kinds
@pytest.mark.parametrize("fraction", [0, 0.3])
def test_an_official_split_keeps_all_its_rows_and_the_others_lose_their_copies(kind, fraction, load, tmp_path):
    write(kind, tmp_path, every := some_names(5, ("train/", "train/", "train/", "test/")))
    data = load(kind, tmp_path, near_duplicates="group", validation_fraction=fraction, on_error="raise")
    held = {name for name in every if name.startswith("test/")}
    leaks = {name for name in set(every) - held if family(name) in map(family, held)}
    assert set(names(data)["test"]) == held and leaks and left_out(data) == dict.fromkeys(leaks, LEAK)
    assert report(data).kept == len(every) - len(leaks) and not shared_families(data)


@pytest.mark.parametrize("held_out", ["validation", "ood"])
def test_splits_of_the_user_s_own_are_kept_apart_too(held_out, load, tmp_path):
    write("midi", tmp_path, ["a/1", "a/2", "a/3", "b/2-copy", "c/3-copy", "c/4"])
    files = {"train": "a/*", held_out: "b/*", "test": "c/*"}
    data = load("midi", tmp_path, data_files=files, near_duplicates="group")
    assert names(data) == {"train": ["a/1"], held_out: ["b/2-copy"], "test": ["c/3-copy", "c/4"]}
    assert report(data).skipped[0].detail == f"like b/2-copy.mid, which is kept in {held_out}"


def test_two_held_out_splits_keep_what_they_share(load, tmp_path):
    write("midi", tmp_path, ["train/1", "validation/2", "test/2-copy"])
    assert report(load("midi", tmp_path, near_duplicates="drop")).kept == 3


@pytest.mark.slow
@kinds
@pytest.mark.parametrize("mode", ["group", "drop"])
def test_streams_their_shards_and_workers_give_the_same_rows(kind, mode, load, tmp_path):
    write(kind, tmp_path, some_names(7, ("train/", "train/", "train/", "test/")))
    options = {"near_duplicates": mode, "validation_fraction": 0.3}
    built, stream = load(kind, tmp_path, **options), load(kind, tmp_path, streaming=True, **options)
    again = load(kind, tmp_path, num_proc=2, download_mode="force_redownload", **options)
    assert names(built) == names(stream) == names(again) and report(built).skipped == report(again).skipped
    shards = {part: pickle.loads(pickle.dumps(stream["train"].shard(3, part))) for part in range(3)}
    assert sorted(sum(names(shards).values(), [])) == sorted(names(built)["train"])


@pytest.mark.parametrize("fraction, held", [(1e-9, 2), (1 - 1e-9, 10)])
def test_a_side_that_would_be_empty_gets_a_whole_family(fraction, held, load, tmp_path):
    write("midi", tmp_path, [f"{number}{copy}" for number in range(6) for copy in ("", "-copy")])
    data = load("midi", tmp_path, near_duplicates="group", validation_fraction=fraction)
    assert len(data["validation"]) == held and not shared_families(data)


def test_one_family_cannot_be_split(load, tmp_path):
    write("midi", tmp_path, ["1", "1-a", "1-b"])
    with pytest.raises(OptionError, match="one group"):
        load("midi", tmp_path, near_duplicates="group", validation_fraction=0.5)


def test_group_by_is_never_broken_to_keep_a_copy(load, tmp_path):
    write("midi", tmp_path, every := [*map(str, range(12)), "0-copy"])
    artists = {name: "ab"[number >= 6] for number, name in enumerate(every)}
    (tmp_path / "list.csv").write_text("file,artist\n" + "".join(f"{n}.mid,{a}\n" for n, a in artists.items()))
    data = load("midi", tmp_path, near_duplicates="group", validation_fraction=0.5, group_by="artist")
    assert [len({artists[name] for name in each}) for each in names(data).values()] == [1, 1]
    assert report(data).reasons == {LEAK: 1} and not shared_families(data)


@kinds
def test_a_bad_record_is_reported_as_without_the_option(kind, load, tmp_path):
    write(kind, tmp_path, ["1", "2", "3"])
    next(tmp_path.glob("2.*")).write_bytes(b">x\n" + b"?" * 512)
    plain, dropped = (report(load(kind, tmp_path, near_duplicates=mode)) for mode in (None, "drop"))
    assert len(plain.skipped) == 1 and (plain.skipped, plain.kept) == (dropped.skipped, dropped.kept)


def test_what_where_and_limit_leave_out_displaces_nothing(load, tmp_path):
    write("midi", tmp_path, ["train/1", "train/2", "test/0", "test/1-copy"])
    for options in ({"limit": 1}, {"where": lambda record: "copy" not in record["source"]}):
        assert "train/1" in names(load("midi", tmp_path, near_duplicates="drop", **options))["train"]


def test_it_is_a_flag_and_other_kinds_refuse_it(load, tmp_path, capsys):
    folder = write("midi", tmp_path / "tunes", ["1", "1-copy", "2"])
    main(["midi", str(folder), "--near-duplicates", "drop", "--json", "--cache-dir", str(tmp_path / "cache")])
    assert json.loads(capsys.readouterr().out)["splits"]["train"]["rows"] == 2
    with pytest.raises(OptionError, match="Unknown option 'near_duplicates'"):
        load("speech", folder, near_duplicates="group")
    with pytest.raises(OptionError, match="near_duplicates must be"):
        load("midi", folder, near_duplicates=True)
