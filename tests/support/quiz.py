"""A kind of corpus with nothing particular to it, for the tests of what all builders share. The data is synthetic."""

import csv
import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq

import polycorpus
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, map_rows, read_table


class Quiz(polycorpus.CorpusBuilder):
    KIND = "quiz"
    SUFFIXES = (*TABLE_SUFFIXES, ".png")
    COLUMNS = {"image": ("image",), "text": ("text", "sentence"), "speaker": ("speaker", "speaker_id")}

    def columns(self):
        return {"text": datasets.Value("string")}

    def sources(self, files):
        return super().sources([file for file in files if file.suffix != ".png"])

    def read(self, file):
        def record(row):
            text = row.text(*self.COLUMNS["text"])
            return polycorpus.Record(text, row.place, text, {"text": text}, row.place, identity=text)

        rows = read_table(file, lambda names: not names.isdisjoint(self.COLUMNS["text"]), columns={"text", "sentence"})
        return map_rows(rows, record)


def write_table(path, rows):
    """Rows are dicts, or just their text."""
    rows = [{"text": row} if isinstance(row, str) else row for row in rows]
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix in (".json", ".jsonl"):
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        with path.open("w", newline="") as file:
            table = csv.DictWriter(file, rows[0], delimiter="\t" if path.suffix == ".tsv" else ",")
            table.writeheader()
            table.writerows(rows)
    return path


def texts(data):
    return {name: [row["text"] for row in split] for name, split in data.items()}
