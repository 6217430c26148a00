"""`transform=`, `path_pattern=` and `encoding=` in a build, and how often a build opens its manifest."""

import gzip
import zipfile

import pandas as pd
import pytest

from polycorpus import CorpusError, report
from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.columns import Columns
from support.midi import notes, smf
from support.opens import counting_opens
from support.speech import roles, skips, texts, write_clip, write_files

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.CorpusWarning")
WRITERS = {
    "list.csv": lambda frame, path: frame.to_csv(path, index=False),
    "list.tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "list.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "list.json": lambda frame, path: frame.to_json(path, orient="records"),
    "list.parquet": lambda frame, path: frame.to_parquet(path),
}


def corpus(folder, name, **columns):
    for number in range(3):
        write_clip(folder / f"{number}.wav", number)
    WRITERS[name](pd.DataFrame(columns), folder / name)
    return folder


@pytest.mark.parametrize("name", WRITERS)
def test_transform_renames_splits_and_drops_records_and_keeps_their_split(name, load, tmp_path):
    def transform(record):
        said = record["Was Gesagt"].split("/")
        return None if said == ["-"] else [{"audio": f"{record['Nr']}.wav", "text": text} for text in said]

    columns = {"Nr": [0, 1, 2], "Was Gesagt": ["ja/nein", "-", "gut"], "Set": ["train", "train", "test"]}
    data = load("speech", corpus(tmp_path, name, **columns), transform=transform)
    assert {split: texts(rows) for split, rows in data.items()} == {"train": [["ja"], ["nein"]], "test": [["gut"]]}
    assert [(skip.reason, skip.fault) for skip in report(data).skipped] == [("left out by transform", False)]


@pytest.mark.parametrize("options", [{"num_proc": 2}, {"streaming": True}])
def test_a_lambda_works_in_workers_and_streams(options, load, tmp_path):
    folder = corpus(tmp_path, "list.csv", f=["0.wav", "1.wav"], t=["a", "b"])
    data = load("speech", folder, transform=lambda record: {"audio": record["f"], "text": record["t"]}, **options)
    assert texts(data["train"]) == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda record: {"audio": record["f"], "text": str(1 / int(record["t"]))}, "ZeroDivision.* at list.csv:3"),
        (lambda record: record["absent"], "KeyError.* at list.csv:2, which has the columns f, t"),
        (lambda record: record["f"], "gave str at list.csv:2"),
    ],
)
def test_a_failing_transform_names_the_record(transform, message, load, tmp_path):
    with pytest.raises(CorpusError, match=message):
        load("speech", corpus(tmp_path, "list.csv", f=["0.wav", "1.wav"], t=[1, 0]), transform=transform)


def test_path_pattern_gives_speakers_and_splits_by_where_the_media_lies(load, tmp_path):
    clips = ["train/ann/a.wav", "train/bob/b.wav", "train/ann/c.wav", "test/bob/d.wav", "e.wav"]
    table = "My clips\naudio,text\n" + "".join(f"{clip[-5:]},hi\n" for clip in clips)
    write_files(tmp_path, {"list.csv": table, **dict.fromkeys(clips, 0.1)})
    data = load("speech", tmp_path, path_pattern="{split}/{speaker}/*")
    assert {split: roles(rows) for split, rows in data.items()} == {"train": [[0], [1], [0]], "test": [[1]]}
    assert skips(data) == [("e.wav", "path that does not match path_pattern")]


def test_path_pattern_goes_by_the_table_where_rows_name_no_file(load, tmp_path):
    write_files(tmp_path, {"yeast/a.csv": "seq\n" + "ACGT" * 30, "fly/a.csv": "seq\n" + "GGCA" * 30})
    data = load("dna", tmp_path, path_pattern="{species}/*", keep_columns=["species"], where={"species": "fly"})
    assert data["train"]["species"] == ["fly"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_is_for_tables_sidecars_and_subtitles(encoding, load, tmp_path):
    write_files(tmp_path, {"a.wav": 0.1, "b.wav": 0.1, "c.wav": 2})
    files = {"list.csv": "audio,text\na.wav,é\n", "b.txt": "ü", "c.srt": "1\n00:00:00,000 --> 00:00:01,000\nà\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding=encoding)
    assert texts(load("speech", tmp_path, encoding=encoding)["train"]) == [["é"], ["ü"], ["à"]]
    with pytest.raises(CorpusError, match=r"not UTF-8 text: .*encoding="):
        load("speech", data_files=str(tmp_path / "list.csv"))


@pytest.mark.parametrize("name", WRITERS)
def test_a_build_opens_a_manifest_once(name, load, tmp_path):
    columns = {"audio": ["0.wav", "1.wav", "2.wav"], "text": [*"abc"], "split": ["train", "dev", "test"]}
    with counting_opens() as opens:
        assert len(load("speech", corpus(tmp_path, name, **columns), keep_columns=True)) == 3
    assert opens[name] == 1


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_readers_that_overtake_each_other_get_the_same_text(name, large, tmp_path):
    lines = [f"{number} é\n" for number in range(40_000)]
    content, path = "".join(lines).encode(), tmp_path / name
    path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    file = File(name, str(path), path.stat().st_size, "", str(path), columns=Columns())
    with counting_opens(large=large):
        slow = file.lines()
        start = [next(slow) for _ in range(10_000)]
        assert list(file.lines()) == lines == [*start, *slow]


def test_a_table_finds_files_in_a_zip_that_holds_their_folder(load, tmp_path):
    write_files(tmp_path, {"set/notes.md": "", "moods.csv": "midi,mood\nset/parts/a.mid,calm\n"})
    with zipfile.ZipFile(tmp_path / "set/parts.zip", "w") as archive:
        archive.writestr("parts/a.mid", smf(notes()))
    assert load("midi", tmp_path, keep_columns=["mood"])["train"]["mood"] == ["calm"]


def test_a_bare_song_has_no_unused_column(load, tmp_path):
    write_clip(tmp_path / "a.wav", seconds=6)
    assert report(load("music", tmp_path, custom_tag="my band", instrumental=True)).unused == {}
