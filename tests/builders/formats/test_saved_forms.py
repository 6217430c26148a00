"""Every layout of every builder, as Windows, macOS, spreadsheets and people save it, gives the clean files' rows."""

import re
import unicodedata
import zipfile
from functools import partial

import pytest

from polycorpus import CorpusError, report
from support.layouts import layouts, write

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")

LAYOUTS = layouts()
ODD = layouts(["a b [1]", "naïve é", "x::y 50%"])
TABLES = ["speech table", "caption table", "song table", "sequence table", "variant table"]
TEXT = [name for name in LAYOUTS if name != "MIDI"]
BY_LINE = [*TABLES, "speech records", "conversation JSONL", "LJSpeech", "LibriSpeech", "OpenAI", "BED", "VCF"]
JSON = ["speech records", "conversation JSON", "Lhotse cuts", "LLaVA", "dataset JSON", "song JSON", "latents"]
APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        \xff\xfe"


def replacing(pattern, replacement):
    return partial(re.compile(pattern, re.MULTILINE).sub, replacement)


def in_german(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", re.sub(r"[,\t]", ";", text))


def title_case_header(text):
    header, _, rest = text.partition("\n")
    return f"{header.replace('_', ' ').title()}\n{rest}"


# By name: the layouts that it applies to, and what becomes of their text.
FORMS = {
    "BOM and CRLF": (TEXT, lambda text: "\ufeff" + text.replace("\n", "\r\n")),
    "CR, none at the end": (TEXT, lambda text: text.rstrip().replace("\n", "\r")),
    "blank lines around": (TEXT, lambda text: f"\n \n{text}\n\n"),
    "blank lines between": ([*BY_LINE, "FASTA"], replacing(r"\n", "\n\n")),
    "joined by cat": (BY_LINE, replacing(r"^(?=.)", "\ufeff")),
    "records joined by cat": (["FASTA", "GenBank"], replacing(r"^(?=>|LOCUS)", "\ufeff")),
    "semicolons and decimal commas": ([*TABLES, "BED"], in_german),
    "tabs": (TABLES, replacing(",", "\t")),
    "commas": (["BED"], replacing("\t", ",")),
    "empty cells and rows": (TABLES, replacing(r"\n", ",,\n,,,\n")),
    "every cell quoted": ([*TABLES, "LJSpeech", "BED"], replacing(r"[^,|\t\n]+", r'"\g<0>"')),
    "cells quoted by a spreadsheet": (["VCF"], replacing(r"(?<=\t)DP=.*|(?<=\t)T(?=\t)", r'"\g<0>"')),
    "header in another case": ([*TABLES], title_case_header),
    "VCF header in another case": (["VCF"], replacing(r"^#CHROM.*", lambda match: match[0].title())),
    "keys in another case": (
        JSON,
        replacing(r'"(audio|messages|supervisions|image|samples|caption)":', lambda key: key[0].upper()),
    ),
    "title row": ([*TABLES, "LJSpeech", "BED"], lambda text: f"Data of the spring term\n\n{text}"),
    "title row with empty cells": (TABLES, lambda text: f"Spring term,,,\n,,,\n{text}"),
    "title and header": (["LJSpeech"], lambda text: f"Spring term||\nID|Transcription|Normalized\n{text}"),
    "column names": (["BED"], lambda text: f"Chrom\tStart\tEnd\n{text}"),
    "positions from pandas": (["BED", "sequence table"], replacing(r"(?<=[,\t])\d+", r"\g<0>.0")),
    "positions from R": (["BED"], replacing(r"\t16", "\t1.6e+01")),
}

# What cannot be read without a guess: the layout, the change, and the message.
REFUSED = [
    ("speech table", replacing("0.375", '"1,375"'), "metadata.csv:2: ambiguous number"),
    ("speech table", replacing(r"0\.", "0,"), "metadata.csv:2: row with too many cells"),
    ("LJSpeech", replacing(r"\|", ";"), "metadata.csv: .*needs a header"),
    ("LibriSpeech", lambda text: f"Chapter one\n{text}", "Chapter.*missing file.*1-2.trans.txt:1"),
    ("conversation JSONL", lambda text: f"My calls\n{text}", "calls.jsonl:1: broken JSON"),
    ("latents", lambda text: f"My tensors\n{text}", "manifest.json: broken JSON.*line 1"),
    ("FASTA", lambda text: f"My genome\n{text}", "a.fa: text without a FASTA header"),
    ("GenBank", replacing(r"^LOCUS +null", " LOCUS null"), "a.gb: broken GenBank file: 1 of 3 records"),
    ("BED", replacing(r"^NA\t0", "NA\t#REF!"), "regions.bed:1: malformed BED line"),
    ("VCF", in_german, "b.vcf:4: malformed VCF line.*between tabs"),
    ("sequence table", replacing("NA,0", "NA,1.23E+08"), "a.csv:2: not a position"),
    ("variant table", lambda text: in_german(text).replace("NA;1", "NA;1.000"), "b.csv:2: not a position"),
    *((name, lambda text: text.encode("utf-16"), "not UTF-8 text") for name in TEXT),
]


def resaved(layout, change):
    """A FASTA file that only serves the layout's own files stays as it is."""
    texts = [name for name, content in layout.files.items() if isinstance(content, str)]
    names = [name for name in texts if not name.endswith(".fa")] or texts
    files = layout.files | {name: change(layout.files[name]) for name in names}
    assert files != layout.files
    return files


def faults(rows):
    return [str(skip) for skip in report(rows).skipped if skip.reason != "tail shorter than a window"]


def content(rows):
    """Without the columns that hold line numbers."""
    return rows.data.table.drop_columns(["id", "source"]).to_pylist()


def assert_right(rows, layout):
    values = rows.data[layout.column].to_pylist()
    if layout.column == "messages":
        values = [messages[-1]["content"][0]["text"] for messages in values]
    if layout.column == "source":
        values = [unicodedata.normalize("NFC", name.rpartition("/")[2]) for name in values]
    assert (values, faults(rows)) == (layout.values, [])


@pytest.mark.slow
@pytest.mark.parametrize("name", TEXT)
def test_saved_forms_give_the_same_rows(name, load, tmp_path):
    layout = LAYOUTS[name]
    clean = load(layout.kind, write(tmp_path / "clean", layout.files), **layout.options)["train"]
    assert_right(clean, layout)
    for form, (names, change) in FORMS.items():
        if name in names:
            rows = load(layout.kind, write(tmp_path / form, resaved(layout, change)), **layout.options)["train"]
            assert (content(rows), faults(rows)) == (content(clean), []), form


@pytest.mark.parametrize("name, change, message", REFUSED, ids=[name for name, *_ in REFUSED])
def test_what_is_ambiguous_is_named(name, change, message, load, tmp_path):
    layout = LAYOUTS[name]
    with pytest.raises(CorpusError, match=message):
        load(layout.kind, write(tmp_path, resaved(layout, change)), on_error="raise", **layout.options)


def with_litter(files, folder=""):
    return files | {f"{folder}._{name}": APPLE_DOUBLE for name in files} | {".DS_Store": APPLE_DOUBLE}


@pytest.mark.parametrize("name", ODD)
def test_odd_names_load_and_macos_files_do_not(name, load, tmp_path):
    layout = ODD[name]
    folder = write(tmp_path / "my [best]::data é", with_litter(layout.files))
    assert_right(load(layout.kind, folder, **layout.options)["train"], layout)
    everything = sorted(folder.glob("*.[a-z]*"))  # unlike a shell, it matches the ._ files
    assert_right(load(layout.kind, folder, data_files=everything, **layout.options)["train"], layout)


class MacEntry(zipfile.ZipInfo):
    """As Finder writes a name: decomposed UTF-8, without the flag for it."""

    def _encodeFilenameFlags(self):
        return unicodedata.normalize("NFD", self.filename).encode(), self.flag_bits


def write_mac_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in with_litter(files, "__MACOSX/").items():
            archive.writestr(MacEntry(name), content)


@pytest.mark.parametrize("name", ODD)
def test_a_zip_made_by_macos(name, load, tmp_path):
    layout = ODD[name]
    loose = {name: layout.files[name] for name in layout.options.values() if name in layout.files}
    packed = {name: content for name, content in layout.files.items() if name not in loose}
    write_mac_zip(write(tmp_path, loose) / "é [1]::x.zip", packed)
    assert_right(load(layout.kind, tmp_path, **layout.options)["train"], layout)


def test_a_manifest_beside_a_macos_zip_of_its_images(load, tmp_path):
    layout = ODD["LLaVA"]
    write_mac_zip(tmp_path / "images.zip", {name: file for name, file in layout.files.items() if name != "chat.json"})
    assert_right(load("vision", write(tmp_path, {"chat.json": layout.files["chat.json"]}))["train"], layout)


def test_lhotse_folders_may_use_the_same_ids(load, tmp_path):
    for folder in ("one", "two"):
        write(tmp_path / folder, LAYOUTS["Lhotse supervisions"].files)
    sources = load("speech", tmp_path)["train"]["source"]
    assert sources == [f"{folder}/{name}.wav" for folder in ("one", "two") for name in "abc"]
