"""Files, streams, rows in memory and the collator agree, and the reading options hold in every layout."""

import json
import random

import pytest
import torch

from polycorpus import CorpusError, DataCollatorForLatents, process, report
from support.music import assert_same_batch, latent_sample, write_latents
from support.one_path import assert_one_path
from support.opens import counting_opens

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")


@pytest.mark.parametrize("seed", range(3))
def test_every_path_gives_the_same_rows(load, tmp_path, seed):
    write_latents(tmp_path / "in", 6, dtype=random.Random(seed).choice([torch.bfloat16, torch.float32]))
    table = load("latents", tmp_path / "in", split="train").with_format(None).remove_columns(["split", "source"])
    options = [{}, {"where": {"caption": ["song 1", "song 4"]}}, {"validation_fraction": 0.5}][seed]
    built = assert_one_path(
        load, tmp_path, "latents", table, None, None if options else DataCollatorForLatents(), **options
    )
    assert report(built).kept == (2 if seed == 1 else 6)


def test_tensors_in_memory_keep_their_dtypes():
    samples, collator = [latent_sample(seed) for seed in range(2)], DataCollatorForLatents()
    assert_same_batch(collator(process(samples, kind="latents")), collator(samples))


@pytest.mark.parametrize("layout", ["files", "manifest", "parquet"])
def test_the_reading_options_hold_in_every_layout(load, tmp_path, layout):
    def transform(record):
        metadata = json.loads(record["metadata"]) if layout == "parquet" else record["metadata"]
        if metadata["caption"] == "song 0":
            return None
        return record | {"metadata": {"caption": metadata["caption"].upper()}}

    folder = tmp_path / "in"
    write_latents(folder / "zoë", 3)
    if layout == "manifest":
        (folder / "manifest.json").write_text(
            json.dumps([f"zoë/0{n}.pt" for n in range(3)], ensure_ascii=False), "utf-16"
        )
    elif layout == "parquet":
        load("latents", folder, split="train").to_parquet(tmp_path / "hub/zoë/rows.parquet")
        folder = tmp_path / "hub"
    options = {"transform": transform, "path_pattern": "{artist}/*", "encoding": "utf-16", "exclude": ["zoë/02.pt"]}
    (row,) = load("latents", folder, split="train", keep_columns=["artist"], **options)
    assert (row["id"], json.loads(row["metadata"]), row["artist"]) == ("zoë/01.pt", {"caption": "SONG 1"}, "zoë")


def test_a_transform_may_make_several_samples_of_a_file(load, tmp_path):
    (sample,) = write_latents(tmp_path, 1)
    rows = load("latents", tmp_path, transform=lambda each: [each, each | {"target_latents": -each["target_latents"]}])
    assert list(rows["train"]["id"]) == ["00.pt/1", "00.pt/2"]
    assert DataCollatorForLatents()([rows["train"][1]])["target_latents"][0].equal(-sample["target_latents"])


def test_the_first_samples_never_outvote_the_corpus(load, tmp_path, monkeypatch):
    for module in ("latents", "records"):
        monkeypatch.setattr(f"polycorpus.builders.latents.{module}.SURVEYED", 3)
    for number in range(8):
        torch.save(latent_sample(number, widths=(4, 65 if number < 3 else 8, 32)), tmp_path / f"{number}.pt")
    with pytest.raises(CorpusError, match="5 of 8 records.*widths disagree"):
        load("latents", tmp_path)
    with pytest.raises(CorpusError, match="3.pt has other widths"):
        list(load("latents", tmp_path, streaming=True, split="train"))
    torch.save(latent_sample(), tmp_path / "2.pt")
    assert list(load("latents", tmp_path, split="train")["id"]) == [f"{number}.pt" for number in range(2, 8)]


def test_a_large_manifest_is_read_at_most_three_times(load, tmp_path):
    write_latents(tmp_path, 4)
    (tmp_path / "manifest.json").write_text(json.dumps({"notes": "x" * 70_000, "samples": ["00.pt", "01.pt", "02.pt"]}))
    with counting_opens(large=True) as opens:
        data = load("latents", tmp_path, validation_fraction=0.3, where=lambda song: song["duration"] > 0.2)
    assert report(data).kept == 2
    assert 1 <= opens["manifest.json"] <= 3
