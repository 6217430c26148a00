"""`transform=`, `path_pattern=`, `exclude=` and `encoding=` in every speech layout. The audio is synthetic."""

import numpy as np
import pytest

from polycorpus import CorpusError, report
from support.layouts import layouts, write
from support.opens import counting_opens
from support.speech import RATE, message, noise, samples_of, srt, texts, toy_processor, write_files

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")

TWO = [("ann", "café"), ("bo", "thé")]


def lines(template):
    return "".join(template.format(who=who, n=n, text=text) + "\n" for n, (who, text) in enumerate(TWO, 1))


def clips(template):
    return dict.fromkeys(lines(template).split(), 0.2)


def cut(who, text):
    recording = {"sources": [{"type": "file", "channels": [0], "source": f"{who}/a.wav"}]}
    supervisions = [{"id": who, "start": 0, "duration": 0.2, "text": text}]
    return {"id": who, "type": "MonoCut", "recording": recording, "supervisions": supervisions}


LOOSE = clips("{who}/a.wav")
KALDI = {"wav.scp": lines("{who} {who}/a.wav"), "text": lines("{who} {text}")}
CORPORA = {
    "table": LOOSE | {"m.csv": "audio,text\n" + lines("{who}/a.wav,{text}")},
    "pipes": LOOSE | {"m.csv": lines("{who}/a|{text} au lait")},
    "txt": LOOSE | {f"{who}/a.txt": text for who, text in TWO},
    "json": LOOSE | {f"{who}/a.json": {"text": text} for who, text in TWO},
    "srt": LOOSE | {f"{who}/a.srt": srt((0, 0.2, text)) for who, text in TWO},
    "whisper": LOOSE | {f"{who}/a.json": {"segments": [{"start": 0, "end": 0.2, "text": text}]} for who, text in TWO},
    "dailytalk": clips("{who}/0_0_d1.wav") | {f"{who}/0_0_d1.txt": text for who, text in TWO},
    "kaldi": LOOSE | KALDI,
    "segments": LOOSE | KALDI | {"segments": lines("{who} {who} 0 0.2")},
    "lhotse": LOOSE | {"cuts.jsonl": [cut(*each) for each in TWO]},
    "librispeech": clips("{who}/1-2-{n}.wav") | {"1-2.trans.txt": lines("1-2-{n} {text}")},
    "libritts": clips("{who}/1_2_{n}.wav") | {"1_2.trans.tsv": lines("1_2_{n}\t{text}\t{text}")},
}
MESSAGES = LOOSE | {"m.jsonl": [{"messages": [message(0, text, f"{who}/a.wav")]} for who, text in TWO]}
ONE_VOICE = {"speakers_per": "corpus"}


def first_words(rows):
    return [said[0].split()[0] for said in texts(rows)]


def shout(record):
    return None if record["text"].startswith("thé") else record | {"text": record["text"].upper(), "speaker": "cy"}


def twice(record):
    return [record | {"start": start, "end": start + 0.1} for start in (0, 0.1)]


@pytest.mark.parametrize("name", CORPORA)
def test_transform_changes_and_leaves_out(name, load, tmp_path):
    rows = load("speech", write_files(tmp_path, CORPORA[name]), transform=shout)["train"]
    assert (first_words(rows), list(rows["speakers"])) == (["CAFÉ"], [["cy"]])
    assert report(rows).reasons == {"left out by transform": 1}


@pytest.mark.parametrize("name", CORPORA)
def test_transform_cuts_a_clip_into_parts_with_distinct_ids(name, load, tmp_path):
    rows = load("speech", write_files(tmp_path, CORPORA[name]), transform=twice, **ONE_VOICE)["train"]
    parts = [samples_of(audio) for row in rows for audio in row["audios"]]
    np.testing.assert_array_equal(parts, np.concatenate([noise(0, 0.2), noise(1, 0.2)]).reshape(4, RATE // 10))
    assert len(set(rows["id"])) == len(rows)


@pytest.mark.parametrize("name", [*CORPORA, "messages"])
def test_a_path_gives_the_speaker(name, load, tmp_path):
    write_files(tmp_path, CORPORA.get(name, MESSAGES))
    rows = load("speech", tmp_path, path_pattern="{speaker}/{take}.wav", where={"speaker": "bo"})["train"]
    assert (first_words(rows), list(rows["speakers"])) == (["thé"], [["bo"]])
    assert report(rows).metadata["speakers"] == {"ann": 0, "bo": 1}


@pytest.mark.parametrize("name", CORPORA)
def test_transform_gives_the_split(name, load, tmp_path):
    def mark(record):
        return record | {"split": "test" if record["text"].startswith("thé") else "train"}

    data = load("speech", write_files(tmp_path, CORPORA[name]), transform=mark, **ONE_VOICE)
    assert {split: first_words(rows) for split, rows in data.items()} == {"train": ["café"], "test": ["thé"]}


def test_a_cue_that_is_left_out_does_not_decide_where(load, tmp_path):
    cues = srt((0, 1, "One."), (1, 2, "[Music]"), (2, 3, "Two."))
    write_files(tmp_path, {"ann/a.wav": 3, "ann/a.srt": cues})
    rows = load("speech", tmp_path, path_pattern="{speaker}/*", where={"speaker": "ann"})["train"]
    assert texts(rows) == [["One."], ["Two."]]


def test_a_path_gives_the_text_and_the_split(load, tmp_path):
    write_files(tmp_path, {"train-yes.wav": 0.1, "test-no.wav": 0.1})
    data = load("speech", tmp_path, path_pattern="{split}-{text}.wav")
    assert {split: texts(rows) for split, rows in data.items()} == {"train": [["yes"]], "test": [["no"]]}


@pytest.mark.parametrize("name", [*CORPORA, "messages"])
def test_another_encoding(name, load, tmp_path):
    files = CORPORA.get(name, MESSAGES)
    write_files(tmp_path, files)
    for path in (tmp_path / each for each in files if not each.endswith(".wav")):
        path.write_bytes(path.read_text(encoding="utf-8").replace("\\u00e9", "é").encode("cp1252"))
    assert first_words(load("speech", tmp_path, encoding="cp1252", **ONE_VOICE)["train"]) == ["café", "thé"]


@pytest.mark.parametrize("name", [name for name, layout in layouts().items() if layout.kind == "speech"])
def test_exclude_and_transform_reach_every_layout(name, load, tmp_path):
    write(tmp_path, layouts()[name].files)
    ids = list(load("speech", tmp_path)["train"]["id"])
    assert list(load("speech", tmp_path, exclude=ids[:1])["train"]["id"]) == ids[1:]
    seen = []
    rows = load("speech", tmp_path, transform=lambda record: seen.append(record) or record)["train"]
    assert list(rows["id"]) == ids and len(seen) >= len(ids)


def test_transform_reads_a_sidecar_of_any_shape(load, tmp_path):
    said = [{"from": 0, "to": 0.1, "words": "One."}, {"from": 0.1, "to": 0.3, "words": "Two."}]
    write_files(tmp_path, {"a.wav": 0.3, "a.json": {"said": said}})

    def parts(record):
        return [{"start": each["from"], "end": each["to"], "text": each["words"]} for each in record["said"]]

    rows = load("speech", tmp_path, transform=parts)["train"]
    assert (list(rows["id"]), texts(rows)) == (["a/1", "a/2"], [["One."], ["Two."]])
    assert list(rows["duration"]) == pytest.approx([0.1, 0.2])


@pytest.mark.slow
@pytest.mark.parametrize("has_conversations", [False, True])
@pytest.mark.parametrize("has_processor", [False, True])
def test_a_large_manifest_is_read_at_most_three_times(has_conversations, has_processor, load, tmp_path):
    rows = [
        {
            "audio": f"{n % 16}.wav",
            "text": "hi" if n < 16 else "no",
            "speaker": f"p{n % 3}",
            "split": "train" if n % 4 else "test",
        }
        | {"note": "x" * 200}
        | ({"conversation_id": n, "channel": 0} if has_conversations else {})
        for n in range(800)
    ]
    table = "".join(",".join(map(str, cells)) + "\n" for cells in [rows[0], *map(dict.values, rows)])
    write_files(tmp_path, {"m.csv": table} | {f"clips/{n}.wav": 0.1 for n in range(16)})
    options = {"validation_fraction": 0.3, "where": {"text": "hi"}}
    with counting_opens(large=True) as opens:
        data = load("speech", tmp_path, processor=toy_processor() if has_processor else None, **options)
    assert report(data).kept == 16
    assert opens["m.csv"] <= 2 + has_conversations


def test_a_late_language_is_kept_by_a_build_and_stops_a_stream(load, tmp_path, monkeypatch):
    monkeypatch.setattr("polycorpus.builders.speech.speech._SURVEYED", 2)
    rows = [{"audio": "a.wav", "text": "hi", "speaker": "ann"}] * 3
    write_files(tmp_path, {"a.wav": 0.1, "m.jsonl": [*rows, rows[0] | {"language": "de"}]})
    assert list(load("speech", tmp_path, speakers=["ann"])["train"]["language"]) == [None, None, None, "de"]
    with pytest.raises(CorpusError, match=r"m\.jsonl:4 has a language"):
        list(load("speech", tmp_path, speakers=["ann"], streaming=True)["train"])


def test_an_id_that_fits_two_clips_is_reported(load, tmp_path):
    files = {"m.csv": "a|One.\nb|Two.\n", "x/a.wav": 0.1, "y/a.wav": 0.1, "y/b.flac": 0.1}
    rows = load("speech", write_files(tmp_path, files))["train"]
    assert (texts(rows), report(rows).reasons) == ([["Two."]], {"ambiguous file name": 1})
