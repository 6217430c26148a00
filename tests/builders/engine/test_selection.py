"""`columns=`, `keep_columns=`, `where=`, `group_by=`, and the account of what was not read. The data is synthetic."""

import pytest

import polycorpus
from polycorpus import CorpusError
from support.quiz import texts, write_table

pytestmark = pytest.mark.filterwarnings("ignore:.*rows kept")

FORMATS = pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
ROWS = [
    {"text": "a", "MOS": 4.5, "speaker_id": "007", "Take No": 1, "good": True},
    {"text": "b", "MOS": 3, "speaker_id": "19", "Take No": 2, "good": False},
    {"text": "c", "MOS": None, "speaker_id": "19", "Take No": 10, "good": True},
]


@FORMATS
def test_columns_names_the_one_to_read_and_its_rival_steps_aside(name, quiz, tmp_path):
    write_table(tmp_path / name, [{"text": "wrong", "sentence": "worse", "Wortlaut": "right"}])
    data = quiz(tmp_path, columns={"text": "wortlaut"})
    assert texts(data) == {"train": ["right"]}
    assert polycorpus.report(data).unused == dict.fromkeys(["text", "sentence"], f"a column of {name}")


@pytest.mark.parametrize("separator", "|\t;,")
def test_a_list_names_the_columns_of_a_table_with_no_header(separator, quiz, tmp_path):
    (tmp_path / "a.csv").write_text("1|one|ann\n2|two|bob\n".replace("|", separator))
    data = quiz(tmp_path, columns=[None, "text", "speaker"], where={"speaker": "bob"})
    assert texts(data) == {"train": ["two"]} and list(polycorpus.report(data).unused) == ["column 1"]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"columns": {"txet": "text"}}, "none of ours: image, text"),
        ({"columns": {"speaker": "Sprecher"}}, "columns names the column 'Sprecher'.*MOS"),
        ({"keep_columns": ["mso"]}, "keep_columns names the column 'mso'"),
        ({"where": {"mso": 1}}, "where names the column 'mso'"),
        ({"where": lambda record: record["mso"]}, "where reads the column 'mso'"),
        ({"group_by": "room"}, "group_by names the column 'room'"),
    ],
)
def test_a_column_that_is_not_there_is_an_error(options, message, quiz, tmp_path):
    with pytest.raises(CorpusError, match=message):
        quiz(write_table(tmp_path / "a.csv", ROWS), **options)


@FORMATS
@pytest.mark.parametrize("options", [{}, {"num_proc": 2}, {"streaming": True}])
def test_kept_columns_have_the_same_values_in_any_format(name, options, quiz, tmp_path):
    path = write_table(tmp_path / name, ROWS)
    for _ in range(2):
        rows = quiz(path, keep_columns=True, split="train", **options)
        assert [{key: row[key] for key in ROWS[0]} for row in rows] == ROWS
    assert quiz(path, keep_columns=["mos", "text"])["train"].column_names[3:] == ["text", "mos", "source_text"]


def test_cells_of_no_one_type_are_kept_as_text(quiz, tmp_path):
    rows = [{"text": "a", "x": 1, "tags": []}, {"text": "b", "x": [2], "tags": ["q"]}, {"text": "c", "late": {"k": 1}}]
    data = quiz(write_table(tmp_path / "a.jsonl", rows), keep_columns=True)["train"][:]
    assert (data["x"], data["tags"], data["late"]) == (["1", "[2]", None], [[], ["q"], None], [None, None, {"k": 1}])


@FORMATS
@pytest.mark.parametrize(
    "where, kept",
    [
        ({"speaker": 19}, "bc"),
        ({"speaker_id": "007"}, "a"),
        ({"take_no": [1, "10"], "good": True}, "ac"),
        (lambda record: record["Take No"] > 1, "bc"),
        (lambda record: float(record["mos"] or 0) > 4, "a"),
    ],
)
def test_where(name, where, kept, quiz, tmp_path):
    data = quiz(write_table(tmp_path / name, ROWS), where=where, on_error="raise")
    assert texts(data) == {"train": list(kept)}
    assert polycorpus.report(data).reasons == {"left out by where": 3 - len(kept)}


def test_the_code_of_where_is_in_the_cache_key(quiz, tmp_path):
    path = write_table(tmp_path / "a.csv", ROWS)
    counts = [len(quiz(path, where=lambda record: record["take_no"] > least)["train"]) for least in (0, 1, 2)]  # noqa: B023
    assert counts == [3, 2, 1]


def test_group_by_keeps_a_value_on_one_side(quiz, tmp_path):
    rows = [{"text": str(n), "speaker_id": [f"s{n % 20}", f"s{n % 10}"][: 1 + (n > 90)]} for n in range(100)]
    data = quiz(write_table(tmp_path / "a.jsonl", rows), group_by="speaker", validation_fraction=0.4)
    train, validation = (
        {each for text in side for each in rows[int(text)]["speaker_id"]} for side in texts(data).values()
    )
    assert train and validation and train.isdisjoint(validation)


@FORMATS
@pytest.mark.filterwarnings("error::polycorpus.CorpusWarning")
def test_what_nothing_read_is_reported_without_a_warning(name, quiz, tmp_path):
    write_table(tmp_path / name, [{**row, "origin": "gone.png"} for row in ROWS])
    for other in ("README.md", "spare.png", ".hidden"):
        (tmp_path / other).touch()
    unused = polycorpus.report(quiz(tmp_path, keep_columns=["good"])).unused
    assert list(unused) == ["MOS", "Take No", "origin", "README.md", "spare.png"]


@pytest.mark.parametrize("streaming", [False, True])
def test_an_unread_column_of_media_stops_every_load(streaming, quiz, tmp_path):
    write_table(tmp_path / "a.jsonl", [*map(str, range(200)), {"text": "late", "img_name": "a.png"}])
    (tmp_path / "imgs").mkdir()
    (tmp_path / "imgs/a.png").touch()
    for _ in range(2):
        with pytest.raises(CorpusError, match='a.jsonl:201.*columns={"image": "img_name"}'):
            texts(quiz(tmp_path, streaming=streaming))
    assert texts(quiz(tmp_path, streaming=streaming, keep_columns=["img_name"]))


def test_a_record_in_two_manifests_is_kept_once_whoever_reads_the_stream(quiz, tmp_path):
    write_table(tmp_path / "a.csv", "abcdef")
    write_table(tmp_path / "b.jsonl", "efgh")
    stream = quiz(tmp_path, streaming=True, split="train")
    assert sorted(row["text"] for reader in range(2) for row in stream.shard(2, reader)) == list("abcdefgh")
    assert texts(quiz(tmp_path)) == {"train": list("abcdefgh")}
