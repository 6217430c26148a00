"""Nobody whose rows were filtered out is named in what is saved or pushed. The corpus is synthetic."""

import datasets
import pytest

import polycorpus
from support import speech
from support.command_line import run

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")


@pytest.fixture
def corpus(tmp_path):
    folder, lines = tmp_path / "corpus", ["file_name,text,speaker,consent,split"]
    for seed, (name, consent, split) in enumerate([("Ann", 1, "train"), ("Bob", 0, "train"), ("Cy", 1, "test")]):
        speech.write_clip(folder / name / "a.wav", seed)
        (folder / name / "photo.xcf").touch()
        lines += [f"{name}/{clip}.wav,Hello {seed},{name},{consent},{split}" for clip in ("a", "missing")]
    (folder / "m.csv").write_text("\n".join(lines))
    return folder


def consents(row):
    return "Bob" not in row["speakers"]


def with_one_split_filtered(data):
    data["train"] = data["train"].select([0])
    return data


WAYS = {
    "where": lambda load: load(where={"consent": 1}),
    "where by name": lambda load: load(where={"speaker": ["Ann", "Bob", "Cy"], "consent": 1}),
    "given numbers": lambda load: load(where=lambda row: row["consent"] == 1, speakers=["Ann", "Bob", "Cy"]),
    "filter": lambda load: load().filter(consents),
    "one split": lambda load: with_one_split_filtered(load()),
    "processed": lambda load: polycorpus.process(load().filter(consents), speech.toy_processor()),
    "mixed": lambda load: polycorpus.mix({"a": load().filter(consents), "b": load(where={"consent": 1})}),
}


@pytest.mark.parametrize("way", WAYS)
def test_saved_and_pushed_rows_name_only_who_is_in_them(corpus, load, hub, tmp_path, way):
    data = WAYS[way](lambda **options: load("speech", corpus, **options))
    data.save_to_disk(tmp_path / "saved")
    data.push_to_hub("me/calls")
    texts = [path.read_bytes() for path in (tmp_path / "saved").rglob("*.json")]
    texts += [files.get("README.md", b"") for files in hub.repos["me/calls"].commits.values()]
    assert not any(b"Bob" in text for text in texts)
    assert b"Ann" in hub.files("me/calls")["README.md"]
    saved, whole = (polycorpus.report(each) for each in (datasets.load_from_disk(tmp_path / "saved"), data))
    assert saved.reasons == whole.reasons and len(whole.skipped) == sum(whole.reasons.values())
    assert {name[-2:] for name in saved.metadata["speakers"]} == {"nn", "Cy"}
    assert saved.metadata["speakers"].items() <= whole.metadata["speakers"].items()


def test_an_export_names_only_who_is_in_it(corpus, tmp_path):
    run("build", "speech", corpus, "--where", "consent=1", "--out", tmp_path / "out", "--cache-dir", tmp_path / "cache")
    card = (tmp_path / "out/README.md").read_text()
    assert "Bob" not in card and "Ann" in card and "Cy" in card


def test_rows_that_are_only_rearranged_keep_their_whole_report(corpus, load):
    rows = load("speech", corpus, processor=speech.toy_processor())["train"]
    for same in (rows.shuffle(), rows.filter(lambda row: True), polycorpus.pack(rows, 4096)):
        assert same.info.description == rows.info.description
    joined = datasets.concatenate_datasets([rows.select([0]), rows.select([1])])
    assert polycorpus.report(joined).metadata["speakers"].keys() == {"Ann", "Bob"}
