"""A Hub dataset: Parquet with each song's bytes in its `audio` column."""

from collections.abc import Iterator, Mapping
from pathlib import PureWindowsPath
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record, as_skip
from polycorpus.builders.formats.tables.table import NotThisTable, TableRow, read_table
from polycorpus.builders.music.entries import Prompting, bare_record
from polycorpus.digest import digest, digest_bytes
from polycorpus.errors import BadRecord
from polycorpus.media.audio import encode_wav, read_audio
from polycorpus.media.pcm import PCM, PCM_COLUMNS
from polycorpus.reports import Skip
from polycorpus.rows.song import stated


def read_parquet(table: File, prompting: Prompting) -> Iterator[Record | Skip]:
    needed = {"audio"} if prompting.given_tag else {"audio", "caption"}
    try:
        for row in read_table(table, needed.issubset):
            try:
                yield from [row] if isinstance(row, Skip) else prompting.records(_record(row), stated(row.cells))
            except BadRecord as error:
                yield as_skip(error, row.source if isinstance(row, Skip) else row.place)
    except NotThisTable as error:
        cure = 'it needs audio and caption; name them, as in columns={"caption": "text"}'
        yield Skip(table.name, error.reason, f"{error.detail}; {cure}")


def embedded_file(row: Mapping[str, Any]) -> bytes:
    """The file in a row. A processed row gives its song without the padding, at its true level."""
    if all(name in row for name in PCM_COLUMNS):
        return encode_wav(PCM.from_row(row).waveform())
    return row["audio"].get("bytes") or encode_wav(read_audio(row["audio"]))


def _record(row: TableRow) -> Record:
    cells = stated(row.cells)
    audio = cells["audio"] if isinstance(cells.get("audio"), Mapping) else {"bytes": cells.get("audio")}
    content = audio.get("bytes")
    if not (content and isinstance(content, bytes)) and audio.get("array") is None:
        raise BadRecord("no audio", "`audio` must hold the file's bytes, as push_to_hub embeds them")
    name = PureWindowsPath(str(audio.get("path") or "")).name or row.place
    record = bare_record({**cells, "audio": audio}, name, row)
    record.id, record.place = row.text("id") or row.place, row.place
    # Embedded files have lost their folders, and may all have one name.
    record.group = digest_bytes(content) if content else row.place
    record.identity = digest(record.group, str(cells.get("caption")))
    return record
