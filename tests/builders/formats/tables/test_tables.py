"""The shared table and JSON readers, on files as people save them."""

import csv
import gzip
import io
import json
import random

import pytest

from polycorpus import CorpusError
from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables import delimited, json_values
from polycorpus.builders.formats.tables.table import TableRow, read_table
from polycorpus.reports import Skip


@pytest.fixture
def file_of(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return File(name, str(path), path.stat().st_size, "", str(path))

    return write


def read(file):
    rows = read_table(file, {"file_name", "text"}.issubset)
    return [row if isinstance(row, Skip) else [row.text("file_name"), row.text("text")] for row in rows]


CLEAN = "file_name,text\na.wav,NA\nb.wav,007\nc.wav,null\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My clips, May,\n,\n" + CLEAN.replace("file_name,text", "File Name,TEXT"),
        CLEAN.replace("\n", ",,\n\n,,,\n"),
        CLEAN.replace("b.wav", "file_name,text\nb.wav").rstrip(),
    ],
)
def test_saved_forms_read_alike(content, file_of):
    assert read(file_of(content)) == [["a.wav", "NA"], ["b.wav", "007"], ["c.wav", "null"]]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_whatever_the_csv_module_writes_reads_back(separator, quoting, file_of):
    generator = random.Random(0)
    # In a tab or pipe file, a line with a separator in it is a row, even below an open quote.
    alphabets = ['ab ",;\t|', 'ab "\n'] if separator in "\t|" else ['ab ",;\t|\n']
    rows = [[f"{n}.wav", "x" + "".join(generator.choices(generator.choice(alphabets), k=6)) + "y"] for n in range(300)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([["file_name", "text"], *rows])
    assert read(file_of(text.getvalue())) == rows


@pytest.mark.parametrize("separator", "\t|")
def test_bare_quotes_are_text(separator, file_of):
    rows = [["a", '"Open'], ["b", 'close"'], ["c", '"Whole"'], ["d", '"Hi," she said'], ["e", 'a 12" record']]
    assert read(file_of("\n".join(map(separator.join, [["file_name", "text"], *rows])))) == rows


def test_an_unclosed_quote_swallows_no_rows(file_of):
    assert read(file_of('file_name,text\na,"Open\nb,two\nc,"three, four"\n')) == [
        ["a", '"Open'],
        ["b", "two"],
        ["c", "three, four"],
    ]


def test_an_unquoted_separator_is_reported_not_cut(file_of):
    (skip,) = read(file_of("file_name,text\na.wav,one, two\n"))
    assert (skip.source, skip.reason) == ("table.csv:2", "row with too many cells")


@pytest.mark.parametrize(
    "content, name, message",
    [
        ("file_name,text\na,é\n".encode("cp1252"), "t.csv", "t.csv: not UTF-8"),
        (CLEAN.encode("utf-16"), "t.csv", "t.csv: not UTF-8"),
        ("a,b\n1,2\n", "t.csv", "t.csv: table without the needed columns: it has 'a,b'"),
        ("file_name,text,Text\n", "t.csv", "two columns named 'text'"),
        ('[{"file_name": "a", "text": "b"},\n{"file', "t.json", "t.json: broken JSON.*line 2"),
        ("[" * 100_000, "t.json", "t.json: JSON nested too deeply"),
        (b"PAR1 no", "t.parquet", "t.parquet: unreadable file"),
        (gzip.compress(CLEAN.encode())[:-12], "t.csv.gz", "t.csv.gz: unreadable file"),
    ],
    ids=range(8),
)
def test_unreadable_files_are_named(content, name, message, file_of):
    with pytest.raises(CorpusError, match=message):
        read(file_of(content, name))


def test_json_may_nest_a_hundred_levels(file_of):
    lines = ("[" * depth + "[], 0" + "]" * depth for depth in (98, 99))
    kept, skip = read(file_of("\n".join(f'{{"file_name": "a", "text": "b", "x": {x}}}' for x in lines), "t.jsonl"))
    assert (kept, skip.reason) == (["a", "b"], "JSON nested too deeply")


def test_decimal_commas():
    assert [TableRow("t:1", {"x": text}).number("x") for text in ("1,5", "0,125", "1.5", "")] == [1.5, 0.125, 1.5, None]
    assert TableRow("t:1", {"x": "1,250"}, decimal_comma=True).number("x") == 1.25
    for text, message in [("1,250", "ambiguous number"), ("soon", "not a number"), ("inf", "not a number")]:
        with pytest.raises(CorpusError, match=f"t:1: {message}"):
            TableRow("t:1", {"x": text}).number("x")


@pytest.mark.parametrize("block", [1, 3, 7, 64, 2**20])
def test_an_array_streams_the_same_through_any_buffer(block, file_of, monkeypatch):
    monkeypatch.setattr(json_values, "_BLOCK", block)
    values = [{"a": ['é\\"]', None, True, -1.5e-7], "b": {}}, 1234567, "x" * 99, [], 2**70, 1.25e10, False] * 3
    for indent in (None, 2):
        assert [
            value for _, value in json_values.read_json(file_of(json.dumps(values, indent=indent), "t.json"))
        ] == values


def test_json_lines_with_a_bom_blank_lines_and_one_broken_line(file_of):
    content = '\ufeff{"File_Name": "a", "text": "b"}\r\n\r\n{"file_na\r\n{"file_name": "c", "text": NaN}\r\n'
    first, skip, last = read(file_of(gzip.compress(content.encode()), "t.jsonl.gz"))
    assert (first, skip.source, last) == (["a", "b"], "t.jsonl.gz:3", ["c", ""])


def test_a_quote_that_spans_transcripts_swallows_no_rows(file_of):
    rows = [["a.wav", '"Open'], ["b.wav", "go on"], ["c.wav", 'and close."']]
    assert read(file_of("\n".join(map(",".join, [["file_name", "text"], *rows])))) == rows


@pytest.mark.parametrize("cell", ["a, b " * 50_000 + "c", "a, b\n" * 50_000 + "c"], ids=["one line", "many lines"])
def test_a_long_quoted_cell_is_read_whole(cell, file_of):
    assert read(file_of(f'file_name,text\na.wav,"{cell}"\nb.wav,two\n')) == [["a.wav", cell], ["b.wav", "two"]]


@pytest.mark.parametrize("every", [1, 7, 2000])
def test_stray_quotes_cost_each_line_one_more_look(every, file_of, monkeypatch):
    looks, is_a_row = [], delimited._is_a_row
    monkeypatch.setattr(delimited, "_is_a_row", lambda *arguments: looks.append(1) or is_a_row(*arguments))
    rows = [[str(number), "words" if number % every else '"words'] for number in range(10_000)]
    assert read(file_of("\n".join(map(",".join, [["file_name", "text"], *rows])))) == rows
    assert len(looks) <= len(rows)


@pytest.mark.parametrize("separator", ",;\t|")
def test_cells_are_parsed_as_the_csv_module_parses_them(separator):
    generator = random.Random(0)
    for _ in range(5000):
        text = "".join(
            generator.choices(["a", " ", '"', '"', separator, separator, "\n", "\\"], k=generator.randrange(9))
        )
        try:
            expected = next(csv.reader([text.rstrip() + "\n"], delimiter=separator, strict=True, skipinitialspace=True))
        except csv.Error:
            expected = None
        assert delimited.parse_cells(text, separator) == expected, repr(text)


def test_reading_leaves_the_limit_of_the_csv_module_alone(file_of):
    before = csv.field_size_limit()
    assert read(file_of(f'file_name,text\na,"{"," * 2 * before}"\n')) == [["a", "," * 2 * before]]
    assert csv.field_size_limit() == before


def test_very_wide_lines(file_of):
    wide = "," * 3_000_000
    first, skip = read(file_of(f'{wide}x\nfile_name,text{wide}\n{wide}\na,"b, c"{wide}\n{wide}x\n'))
    assert (first, skip.reason) == (["a", "b, c"], "row with too many cells")
    with pytest.raises(CorpusError, match="table.csv: too many columns"):
        read(file_of(f"file_name,text{wide}x\n"))


@pytest.mark.parametrize("block", [3, 64])
def test_the_limits_of_a_json_value_count_that_value_alone(block, file_of, monkeypatch):
    for name, value in {"_BLOCK": block, "MAX_ITEMS": 80, "MAX_VALUE_BYTES": 2000}.items():
        monkeypatch.setattr(json_values, name, value)
    generator = random.Random(0)
    values = [["".join(generator.choices('\\"[]{},é', k=9)) for _ in range(80)] for _ in range(3)]
    assert json_values.read_document(file_of(json.dumps(values), "t.json")) == values
    for value, limit in (([0] * 200, "80 items"), ("a" * 3000, "2,000 bytes")):
        with pytest.raises(CorpusError, match=f"JSON value too large: over the limit of {limit}"):
            json_values.read_document(file_of(json.dumps([1, value]), "t.json"))
