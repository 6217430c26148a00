"""Unclear input stops a load, or costs only the records at fault. The media are synthetic."""

import tarfile

import pytest
from datasets import Dataset

from polycorpus import CorpusError, DataCollatorForCSM, process, report
from polycorpus.builders.speech.sounds import Sounds
from support import speech, vision_corpora
from support.vision_corpora import gist

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")


def shard_of(folder):
    with tarfile.open(path := folder.parent / "0.tar", "w") as shard:
        for file in sorted(folder.iterdir()):
            shard.add(file, file.name)
    return path


@pytest.mark.parametrize("streaming", [False, True])
def test_every_open_question_is_listed_at_once(streaming, load, tmp_path):
    plain = {"image": "1.png", "question": "Q", "answer": "A"}
    rows = [plain | {"reasoning": "R"}, plain | {"question": "Q2", "candidates": ["x", "y"]}]
    vision_corpora.write_files(tmp_path, {"1.png": 1, "data.json": rows})
    with pytest.raises(CorpusError, match=r"1\. data.json#1.*'reasoning'.*\n2\. data.json#2.*'candidates'"):
        list(load("vision", tmp_path, streaming=streaming)["train"])
    assert (
        len(list(load("vision", tmp_path, streaming=streaming, keep_columns=["reasoning", "candidates"])["train"])) == 2
    )


def test_a_late_question_stops_a_build_before_any_clip_is_decoded(load, tmp_path, monkeypatch):
    rows = [{"audio": "a.wav", "text": f"Line {number}."} for number in range(50)]
    speech.write_files(tmp_path, {"a.wav": 1, "m.jsonl": [*rows, rows[0] | {"from": 0.1, "to": 0.5}]})
    monkeypatch.setattr(Sounds, "read", lambda *_: pytest.fail("a clip was decoded"))
    with pytest.raises(CorpusError, match="m.jsonl:51: times that are not read"):
        load("speech", tmp_path, processor=speech.toy_processor())


@pytest.mark.parametrize("streaming", [False, True])
def test_a_few_invalid_records_are_skipped_and_most_stop_the_load(streaming, load, tmp_path):
    table = "audio,text,part\na.wav,One.,x\nb.wav,Two.,y\na.wav,[S1] Three.,x\na.wav,[S1] Four.,x\n"
    speech.write_files(tmp_path, {"a.wav": 0.2, "b.wav": 0.2, "m.csv": table})
    assert speech.texts(load("speech", tmp_path, streaming=streaming)["train"]) == [["One."], ["Two."]]
    with pytest.raises(CorpusError, match="2 of 3 records fail validation.*m.csv:4"):
        list(load("speech", tmp_path, streaming=streaming, where={"part": "x"})["train"])
    assert report(load("speech", tmp_path, where={"part": "y"})).reasons == {"left out by where": 3}


def test_a_sample_with_several_clips(load, tmp_path):
    shard = shard_of(speech.write_files(tmp_path / "files", {"a.clean.wav": 1, "a.noisy.wav": 2, "a.txt": "Hi."}))
    with pytest.raises(CorpusError, match=r'shard_members=\["clean.wav"\]'):
        load("speech", data_files=str(shard))
    assert load("speech", data_files=str(shard), shard_members=["noisy.wav"])["train"][0]["duration"] == 2


def test_a_sample_with_several_pictures(load, tmp_path):
    vision_corpora.write_files(tmp_path / "files", {"a.png": 1, "a.mask.png": 2, "a.txt": "Red."})
    shard = str(shard_of(tmp_path / "files"))
    with pytest.raises(CorpusError, match=r'shard_members=\["mask.png", "png"\]'):
        load("vision", data_files=shard)
    assert gist(load("vision", data_files=shard, shard_members=["png"])["train"][0])[:-2] == (1,)
    assert gist(load("vision", data_files=shard, shard_members=["png", "mask.png"])["train"][0])[:-2] == (1, 2)


def test_pairs_among_other_records(load, tmp_path):
    rows = [{"prompt": "Q", "chosen": "good", "rejected": "bad"}, {"question": "Q2", "answer": "A"}]
    vision_corpora.write_files(tmp_path, {"data.json": rows})
    with pytest.raises(CorpusError, match="keep_rejected=False.*keep_rejected=True"):
        load("vision", tmp_path)
    assert [gist(row)[-1] for row in load("vision", tmp_path, keep_rejected=False)["train"]] == ["good", "A"]
    assert load("vision", tmp_path, keep_rejected=True)["train"].num_rows == 1


def test_pictures_that_no_record_names(load, tmp_path):
    vision_corpora.write_files(tmp_path, {"logo.png": 1, "data.json": [{"question": "Q", "answer": "A"}]})
    with pytest.raises(CorpusError, match="no record names any.*data_files"):
        load("vision", tmp_path)
    assert gist(load("vision", data_files=str(tmp_path / "data.json"))["train"][0]) == ("Q", "A")


def test_a_manifest_without_speakers_is_asked_about_only_where_voices_are_learned(load, tmp_path):
    speech.write_files(tmp_path, {"a/1.wav": 1, "b/1.wav": 1, "m.csv": "audio,text\na/1.wav,One.\nb/1.wav,Two."})
    assert load("speech", tmp_path)["train"]["speakers"] == [[""], [""]]
    with pytest.raises(CorpusError, match='a/ and b/ name no speaker; pass speakers_per="folder"'):
        load("speech", tmp_path, processor=speech.toy_processor())
    rows = load("speech", tmp_path, processor=speech.toy_processor(), speakers_per="folder")["train"]
    assert speech.roles(rows) == [[0], [1]]


def clip_rows(folder, texts, **more):
    clip = {"bytes": speech.write_clip(folder / "a.wav", seconds=0.5).read_bytes(), "path": "a.wav"}
    return [{"id": str(number), "audio": clip, "text": text, **more} for number, text in enumerate(texts)]


SHAPES = [list, Dataset.from_list, lambda rows: Dataset.from_list(rows).to_iterable_dataset()]


@pytest.mark.parametrize("shape", SHAPES)
def test_process_stops_at_a_question(shape, tmp_path):
    rows = clip_rows(tmp_path, ["One.", "Two."], **{"from": 0.1, "to": 0.3})
    with pytest.raises(CorpusError, match="times that are not read"):
        list(process(shape(rows), speech.toy_processor()))
    assert len(list(process(shape(rows), speech.toy_processor(), keep_columns=["from", "to"]))) == 2


@pytest.mark.parametrize("shape", SHAPES)
def test_process_stops_where_most_rows_are_invalid(shape, tmp_path):
    rows = clip_rows(tmp_path, ["One.", "Two.", "[S1] Three.", "[S1] Four."])
    assert len(list(process(shape(rows[:3]), kind="speech"))) == 2
    with pytest.raises(CorpusError, match="2 of 3 records fail validation"):
        list(process(shape(rows[1:]), kind="speech"))


def test_a_collator_stops_at_a_question(tmp_path):
    rows = clip_rows(tmp_path, ["One."], **{"from": 0.1, "to": 0.3})
    with pytest.raises(CorpusError, match=r"(?s)times that are not read.*give them to polycorpus\.process"):
        DataCollatorForCSM(speech.toy_processor())(rows)
