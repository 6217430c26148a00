import json
import os
import shutil

import datasets
import pytest
import safetensors.torch
import torch

from polycorpus import CorpusError, DataCollatorForLatents, MusicProcessor, report
from polycorpus.rows.latents import TENSORS
from support.music import assert_same_batch, latent_sample, skips, write_latents

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")


def as_batch(sample):
    return {**{name: sample[name][None] for name in TENSORS}, "metadata": [sample["metadata"]]}


def write_manifest(folder, paths):
    (folder / "manifest.json").write_text(json.dumps({"samples": paths}))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_values_and_dtypes_survive_bit_for_bit(load, tmp_path, dtype):
    sample, limits = latent_sample(3, widths=(64, 128, 7), dtype=dtype), torch.finfo(dtype)
    sample["target_latents"][0, :4] = torch.tensor([-0.0, limits.max, limits.min, limits.tiny / 2], dtype=dtype)
    torch.save({**sample, "context_latents": sample["context_latents"].T.contiguous().T}, tmp_path / "a.pt")
    notes = {"metadata": json.dumps(sample["metadata"])}
    safetensors.torch.save_file({name: sample[name] for name in TENSORS}, tmp_path / "b.safetensors", notes)
    rows = load("latents", tmp_path)["train"]
    assert list(rows["length"]) == [12, 12]
    assert report(rows).metadata["widths"]["context_latents"] == 128
    for row in rows:
        assert_same_batch(DataCollatorForLatents()([row]), as_batch(sample))


@pytest.mark.slow
def test_every_way_of_loading_collates_alike(load, tmp_path):
    collator, folder = DataCollatorForLatents(), tmp_path / "tensors"
    expected = collator(write_latents(folder, 20))
    rows = load("latents", folder)["train"]
    rows.to_parquet(parquet := tmp_path / "hub/data/train-00000-of-00001.parquet")
    rows.save_to_disk(tmp_path / "saved")
    for same in (
        rows.__getitems__(list(range(20))),
        *(rows.with_format(name) for name in (None, "numpy", "torch")),
        load("latents", folder, num_proc=2, cache_dir=str(tmp_path / "other"))["train"],
        load("latents", folder, streaming=True)["train"],
        load("latents", shutil.make_archive(str(tmp_path / "packed"), "zip", folder))["train"],
        load("latents", repo_id=str(tmp_path / "hub"))["train"],
        datasets.Dataset.from_parquet(str(parquet), cache_dir=str(tmp_path / "bare")),
        datasets.load_from_disk(tmp_path / "saved"),
    ):
        assert_same_batch(collator(list(same)), expected)


def test_rows_are_views_of_the_cache(load, tmp_path):
    write_latents(tmp_path)
    rows = load("latents", tmp_path)["train"]
    first, again = (rows.__getitems__([1, 1])[0]["target_latents"]["data"] for _ in range(2))
    assert first.ctypes.data == again.ctypes.data


@pytest.mark.parametrize(
    "prefix",
    ["", "./", "/home/x/ACE-Step/out/", "./datasets/tensors/", "../old/", "C:\\Users\\x\\out\\", ".\\datasets\\out\\"],
)
def test_manifest_paths_are_found_beside_it(load, tmp_path, prefix):
    write_latents(tmp_path)
    write_manifest(tmp_path, [prefix + name for name in ("02.pt", "00.pt", "lost.pt", "09.tmp.pt")])
    data = load("latents", tmp_path)
    assert list(data["train"]["id"]) == ["02.pt", "00.pt"]
    assert list(skips(data).values()) == ["missing file", "temporary file", "not in the manifest"]
    assert list(load("latents", data_files=str(tmp_path / "manifest.json"))["train"]["id"]) == ["02.pt", "00.pt"]


def test_a_copied_folder_reads_its_own_files(load, tmp_path):
    write_latents(tmp_path / "original", 2)
    (copy,) = write_latents(tmp_path / "copy", 1, dtype=torch.float32)
    write_manifest(tmp_path / "copy", [str(tmp_path / "original" / name) for name in ("00.pt", "01.pt")])
    rows = load("latents", tmp_path / "copy")["train"]
    assert list(rows["source"]) == ["00.pt", "01.pt"]
    assert_same_batch(DataCollatorForLatents()([rows[0]]), as_batch(copy))


def test_files_of_one_name_are_not_confused(load, tmp_path):
    write_latents(tmp_path / "a", 1)
    write_latents(tmp_path, 2)
    write_manifest(tmp_path, ["/old/a/00.pt", "/old/00.pt", "/old/b/01.pt", "/old/c/01.pt", 7])
    data = load("latents", tmp_path)
    assert list(data["train"]["id"]) == ["a/00.pt", "00.pt"]
    assert report(data).reasons == {"missing file": 2, "malformed record": 1, "not in the manifest": 1}


def test_temporary_files_are_not_samples(load, tmp_path):
    write_latents(tmp_path / "deep", 1)
    torch.save(latent_sample(), tmp_path / "half.tmp.pt")
    data = load("latents", tmp_path)
    assert list(data["train"]["id"]) == ["deep/00.pt"] and not skips(data)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_bad_files_are_reported(load, tmp_path):
    write_latents(tmp_path, 4)
    faults = {
        "0-odd-but-first": (latent_sample(widths=(4, 65, 32)), "widths disagree"),
        "keyless": (latent_sample(context_latents=None), "missing key"),
        "tensor": (torch.zeros(3), "missing key"),
        "short-mask": (latent_sample(attention_mask=torch.ones(11)), "lengths disagree"),
        "long-mask": (latent_sample(encoder_attention_mask=torch.ones(6)), "lengths disagree"),
        "batched": (latent_sample(target_latents=torch.zeros(1, 12, 4)), "wrong tensor shape"),
        "empty": (latent_sample(frames=0), "wrong tensor shape"),
        "text": (latent_sample(target_latents="none"), "not a usable tensor"),
        "complex": (latent_sample(attention_mask=torch.ones(12, dtype=torch.complex64)), "not a usable tensor"),
        "expands": (latent_sample(target_latents=torch.zeros(1, 1).expand(2**31, 4)), "not a usable tensor"),
        "notes": (latent_sample(metadata=[1]), "malformed metadata"),
        "code": (latent_sample(metadata=MakesAFolder(str(tmp_path / "ran"))), "refused by weights_only=True"),
    }
    for name in TENSORS[:4]:
        for value in ("nan", "inf", "-inf"):
            sample = latent_sample(frames=70)
            sample[name].view(-1)[37] = float(value)
            faults[f"{name}-{value}"] = (sample, "NaN or infinity")
    for name, (sample, _) in faults.items():
        torch.save(sample, tmp_path / f"{name}.pt")
    whole = (tmp_path / "00.pt").read_bytes()
    broken = {"cut.pt": whole[:900], "blank.pt": b"", "junk.safetensors": whole}
    for name, content in broken.items():
        (tmp_path / name).write_bytes(content)
    data = load("latents", tmp_path, validation_fraction=0.5)
    assert report(data).kept == 4 and not (tmp_path / "ran").exists()
    reasons = {f"{name}.pt": reason for name, (_, reason) in faults.items()}
    assert skips(data) == reasons | dict.fromkeys(broken, "unreadable tensor file")
    with pytest.raises(CorpusError, match="0-odd-but-first.pt: widths disagree: context_latents is 65 wide, but 8"):
        load("latents", tmp_path, on_error="raise")


def test_a_file_over_the_limit_is_not_read(load, tmp_path):
    with (tmp_path / "huge.pt").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(CorpusError, match="huge.pt: file too large"):
        load("latents", tmp_path)


def test_metadata_is_optional_and_holds_no_absolute_path(load, tmp_path):
    metadata = {"audio_path": "C:\\Users\\x\\é.mp3", "lyrics": "/ slash \ud800", "bpm": torch.tensor(90)}
    torch.save(latent_sample(metadata=metadata), tmp_path / "a.pt")
    tensors = {name: latent_sample()[name] for name in TENSORS}
    torch.save(tensors, tmp_path / "b.pt")
    safetensors.torch.save_file(tensors, tmp_path / "c.safetensors", {"format": "pt", "caption": "flat"})
    batch = DataCollatorForLatents()(list(load("latents", tmp_path)["train"]))
    assert batch["metadata"] == [{**metadata, "audio_path": "é.mp3", "bpm": 90}, {}, {"caption": "flat"}]


def test_a_recording_stays_on_one_side(load, tmp_path):
    for number in range(24):
        sample = latent_sample(number, metadata={"audio_path": f"/music/{number // 2}.mp3"})
        torch.save(sample, tmp_path / f"{number}.pt")
    data = load("latents", tmp_path, validation_fraction=0.4)
    assert data["validation"].num_rows and not set(data["train"]["metadata"]) & set(data["validation"]["metadata"])


def test_mistaken_inputs_name_the_cure(load, tmp_path):
    (tmp_path / "dataset.json").write_text('{"samples": [{"audio_path": "a.wav"}]}')
    with pytest.raises(CorpusError, match="./builders/music"):
        load("latents", tmp_path)
    with pytest.raises(CorpusError, match="takes no processor"):
        load("latents", tmp_path, processor=MusicProcessor())


@pytest.mark.parametrize("layout", ["files", "parquet"])
def test_the_metadata_is_the_source_record(load, tmp_path, layout):
    folder = tmp_path / "tensors"
    folder.mkdir()
    for seed in range(8):
        torch.save(latent_sample(seed, metadata={"Artist": f"band {seed // 2}", "bpm": seed}), folder / f"{seed}.pt")
    if layout == "parquet":
        rows, folder = load("latents", folder, split="train"), tmp_path / "hub"
        for name in ("a", "copy"):
            rows.to_parquet(folder / f"{name}.parquet")
    rows = load("latents", folder, where=lambda song: song["bpm"] > 5, keep_columns=["artist"], split="train")
    assert (list(rows["id"]), list(rows["artist"]), report(rows).unused) == (["6.pt", "7.pt"], ["band 3"] * 2, {})
    data = load("latents", folder, group_by="artist", validation_fraction=0.5)
    train, validation = ({int(name[0]) // 2 for name in rows["id"]} for rows in data.values())
    assert report(data).kept == 8 and train and validation and not train & validation


def test_keys_of_other_names(load, tmp_path):
    sample = latent_sample(extra=torch.ones(2))
    sample["latents"] = sample.pop("target_latents")
    torch.save(sample, tmp_path / "a.pt")
    (tmp_path / "README.json").write_text("{")
    rows = load("latents", tmp_path, columns={"target_latents": "latents"}, split="train")
    assert (rows[0]["length"], set(report(rows).unused)) == (12, {"extra", "README.json"})
    with pytest.raises(CorpusError, match="no target_latents.*columns="):
        load("latents", tmp_path)


def test_manifests_named_for_splits(load, tmp_path):
    write_latents(tmp_path, 4)
    for name, numbers in {"manifest": range(4), "train_manifest": (0, 1, 2), "val": (2,)}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps({"samples": [f"{number:02}.pt" for number in numbers]}))
    data = load("latents", tmp_path)
    assert {split: list(rows["id"]) for split, rows in data.items()} == {
        "train": ["00.pt", "01.pt"],
        "validation": ["02.pt"],
    }
    assert skips(data) == {"02.pt": "also held out", "03.pt": "in no official split"}
    assert load("latents", tmp_path, official_splits=False).num_rows == {"train": 4}
    (tmp_path / "val.json").write_text("{")
    with pytest.raises(CorpusError, match="val.json.*official_splits=False"):
        load("latents", tmp_path)
    assert load("latents", tmp_path, official_splits=False).num_rows == {"train": 4}
