"""The shared ways to find named files, sidecars and side tables, and the loop over layouts."""

import cProfile
import pickle
import unicodedata
import zipfile
from functools import partial

import pytest

from polycorpus import BadRecord
from polycorpus.builders.corpus.layouts import ManifestLayout, claim_sources
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.corpus.resolving import AmbiguousFile, MissingFile
from polycorpus.builders.corpus.sidecars import lone_sidecars, sidecar_rows
from polycorpus.builders.formats.tables.columns import Columns
from polycorpus.builders.formats.tables.table import read_table

ROLES = {"audio": ("audio",), "text": ("text",)}


@pytest.fixture
def corpus_of(tmp_path_factory):
    """A dict among the files is a zip archive."""

    def make(files, **options):
        root = tmp_path_factory.mktemp("corpus")
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, dict):
                with zipfile.ZipFile(root / name, "w") as archive:
                    for member, text in content.items():
                        archive.writestr(member, text)
            else:
                (root / name).write_text(content)
        suffixes = (".wav", ".flac", ".csv", ".json", ".txt", ".srt")
        corpus = Corpus(str(root), suffixes, {}, root / ".cache", Columns(ROLES, **options))
        corpus.add(str(root))
        corpus.is_whole = True
        return corpus

    return make


def table(*references):
    return "audio,text\n" + "".join(f"{reference},hi\n" for reference in references)


def named(corpus, name):
    return corpus.listed[f"{corpus.root}/{name}"]


def found(corpus, reference, manifest="list.csv", **options):
    try:
        return corpus.resolve(reference, named(corpus, manifest), **options).name
    except BadRecord as error:
        return type(error)


@pytest.mark.parametrize(
    ("reference", "files", "expected"),
    [
        ("a.wav", {"deep/er/a.wav": ""}, "deep/er/a.wav"),
        ("C:\\old\\É.WAV", {unicodedata.normalize("NFD", "new/é.wav"): ""}, unicodedata.normalize("NFD", "new/é.wav")),
        ("set/parts/a.wav", {"set/parts.zip": {"parts/a.wav": ""}, "x/a.wav": ""}, "set/parts.zip/parts/a.wav"),
        ("parts/a.wav", {"parts.zip": {"a.wav": ""}, "x/a.wav": ""}, "parts.zip/a.wav"),
        ("/old/y/a.wav", {"n/x/a.wav": "", "n/y/a.wav": ""}, "n/y/a.wav"),
        ("a.wav", {"x/a.wav": "", "y/a.wav": ""}, AmbiguousFile),
        ("a.wav", {"x.zip": {"a.wav": ""}, "y.zip": {"a.wav": ""}}, AmbiguousFile),
        ("a", {"x/a.wav": "", "x/a.flac": ""}, "x/a.wav"),
        ("a", {"x/a.wav": "", "y/a.flac": ""}, AmbiguousFile),
        ("ann/1.wav", {"ann/2.wav": "", "bob/1.wav": ""}, MissingFile),
        ("b.wav", {"a.wav": ""}, MissingFile),
    ],
)
def test_a_name_is_found_wherever_it_is_unique(reference, files, expected, corpus_of):
    corpus = corpus_of({"list.csv": table(reference), **files})
    assert found(corpus, reference, suffixes=(".wav", ".flac")) == expected


@pytest.mark.parametrize(
    ("one", "other", "file", "has_it"),
    [
        ("a/list.csv", "b/list.csv", "a/1.wav", [True, False]),
        ("a/list.csv", "b/list.csv", "a/wavs/1.wav", [True, False]),
        ("a/list.csv", "b/list.csv", "clips/1.wav", [False, False]),
        ("train.csv", "test.csv", "test/1.wav", [False, True]),
        ("train.csv", "test.csv", "clips/1.wav", [False, False]),
        ("all.csv", "test.csv", "clips/1.wav", [True, True]),
    ],
)
def test_two_manifests_that_name_one_bare_file(one, other, file, has_it, corpus_of):
    corpus = corpus_of({one: table("1.wav"), other: table("1.wav"), file: ""})
    assert [found(corpus, "1.wav", each) for each in (one, other)] == [file if has else MissingFile for has in has_it]


def test_a_file_that_another_row_means_is_not_taken(corpus_of):
    corpus = corpus_of(
        {"list.csv": table("ann/1.wav", "bob/1.wav", "x/2.wav", "y/2.wav"), "ann/1.wav": "", "2.wav": ""}
    )
    assert [found(corpus, each) for each in ("bob/1.wav", "x/2.wav", "y/2.wav")] == [MissingFile] * 3


def test_a_lookup_takes_no_longer_among_many_files_of_one_name(corpus_of):
    def calls(count):
        files = {f"all/{number}/1.wav": "" for number in range(count)}
        references = [f"/old/{number}/1.wav" for number in range(count)]
        corpus = corpus_of({"list.csv": table(*references), **files})
        with cProfile.Profile() as profile:
            assert [found(corpus, reference) for reference in references] == list(files)
        return sum(each.callcount for each in profile.getstats())

    assert calls(160) < 10 * calls(20)


def test_sidecars_go_by_the_exact_name_and_else_by_the_only_one_like_it(corpus_of):
    names = "a.wav A.wav a.txt b.wav B.TXT b.wav.json c.wav c_lyrics.wav c_lyrics.txt Dd.wav dD.wav dd.txt lost.txt"
    corpus = corpus_of(dict.fromkeys([*names.split(), "wav/e.wav", "txt/e.txt", "f.wav", "f.en.srt"], ""))
    media = [file for file in corpus.listed.values() if file.suffix == ".wav"]
    paired = corpus.sidecars(
        media,
        (".json", "_lyrics.txt", ".txt", ".srt"),
        sidecar_stems=lambda file: [file.path.removesuffix(".en.srt")],
        folder_key=lambda path: path.replace("/txt/", "/wav/"),
    )
    assert {file.name: [each.name for each in sidecars] for file, sidecars in paired.items()} == {
        "a.wav": ["a.txt"],
        "b.wav": ["b.wav.json", "B.TXT"],
        "c_lyrics.wav": ["c_lyrics.txt"],
        "f.wav": ["f.en.srt"],
        "wav/e.wav": ["txt/e.txt"],
    }
    assert [file.name for file in lone_sidecars(corpus.listed.values(), paired)] == ["dd.txt", "lost.txt"]


def test_a_sidecars_object_goes_through_transform(corpus_of):
    corpus = corpus_of({"a.json": '{"Said": "hi"}'}, transform=lambda record: {"text": record["Said"]})
    assert [row.cells for row in sidecar_rows(named(corpus, "a.json"))] == [{"text": "hi"}]


def test_the_records_that_transform_makes_of_one_have_places_of_their_own(corpus_of):
    corpus = corpus_of({"a.csv": "said\nx y\nz\n"}, transform=lambda row: [{"text": t} for t in row["said"].split()])
    assert [row.place for row in read_table(named(corpus, "a.csv"), bool)] == ["a.csv:2/1", "a.csv:2/2", "a.csv:3"]


def test_side_tables_join_rows_splits_and_path_columns(corpus_of):
    tables = {
        "moods/a.csv": "audio,mood\n1,calm\n3,sad\n",
        "test.csv": "audio,mood\n1.wav,wild\n",
        "z.csv": "x,y\n1,2\n",
    }
    corpus = corpus_of({**tables, "bach/1.wav": "", "liszt/2.wav": ""}, path_pattern="{composer}/*")
    first, second = named(corpus, "bach/1.wav"), named(corpus, "liszt/2.wav")
    said = corpus.side_tables([first, second], ["audio"], [named(corpus, name) for name in tables])
    assert said.row(first).cells == {"audio": "1", "mood": "calm", "split": "test", "composer": "bach"}
    assert said.row(second).header == {"composer": "composer"}
    assert said.disagreement(first)[0] == "mood"
    assert [skip.reason for skips in said.skips.values() for skip in skips] == ["missing file"]
    assert [file.name for file in said.unread] == ["z.csv"]


def test_a_pickled_corpus_keeps_its_transform_and_path_columns(corpus_of):
    options = {"transform": lambda record: {"audio": record["f"]}, "path_pattern": "{who}/*"}
    corpus = pickle.loads(pickle.dumps(corpus_of({"list.csv": "f\n1.wav\n", "ann/1.wav": ""}, **options)))
    assert [row.cells for row in read_table(named(corpus, "list.csv"), bool)] == [{"audio": "1.wav", "who": "ann"}]


class TableWith(ManifestLayout):
    NEEDS = "it needs audio"

    def __init__(self, column):
        self.column = column

    def source(self, corpus, file):
        next(read_table(file, lambda names: self.column in names))
        return Source(file.name, partial(iter, [self.column]))


class Captions:
    def reserve(self, corpus, files):
        self.paired = corpus.sidecars(files.with_suffix(".wav"), [".json"], among=files)
        files.take(sidecar for sidecars in self.paired.values() for sidecar in sidecars)

    def claim(self, corpus, files):
        if self.paired:
            yield Source("", partial(iter, ["caption"]))


def claimed(corpus):
    return claim_sources(corpus, list(corpus.listed.values()), [TableWith("audio"), TableWith("text"), Captions()])


def test_layouts_take_files_in_turn_and_the_rest_is_reported(corpus_of):
    files = {"a.csv": "text\nhi\n", "b.csv": table("x"), "c.wav": "", "c.json": '{"text": "hi"}', "d.csv": "x,y\n1,2\n"}
    *sources, skips = claimed(corpus_of({**files, "readme.csv": "x\n1\n", "settings.json": '{"x": 1}'}))
    assert [(each.name, *each.read()) for each in sources] == [("a.csv", "text"), ("b.csv", "audio"), ("", "caption")]
    assert [(skip.source, skip.detail) for skip in skips.read()] == [("d.csv", "it has 'x,y'; it needs audio")]


def test_with_no_layout_the_error_shows_a_record_and_a_transform_that_reads_it(corpus_of):
    files = {"list.csv": "Datei;Satz\na.wav;ja, gut\n"}
    with pytest.raises(BadRecord, match=r"""list.csv:2, is {"Datei": 'a.wav', "Satz": 'ja, gut'}""") as raised:
        claimed(corpus_of(files))
    transform = eval(str(raised.value).partition("transform=")[2].splitlines()[0])
    assert [source.name for source in claimed(corpus_of(files, transform=transform))] == ["list.csv"]
