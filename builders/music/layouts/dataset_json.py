"""ACE-Step's dataset JSON, `{"metadata": {...}, "samples": [{"audio_path", "caption", ...}]}`, or its bare samples."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.manifest_folders import take_manifest_folders
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.formats.downloads import is_web_url, shown_url
from polycorpus.builders.formats.tables.json_values import JSON_SUFFIXES, read_document, read_json
from polycorpus.builders.formats.tables.rows import TableRow, object_row, transformed_rows, with_path_columns
from polycorpus.builders.formats.tables.table import NOT_THIS_TABLE, NotForTransform, NotThisTable
from polycorpus.builders.formats.tables.transform import MissingColumn
from polycorpus.builders.music.clips import stated_times
from polycorpus.builders.music.fields import cells_of, song_cells
from polycorpus.builders.music.records import (
    Context,
    Prompting,
    audio_reference,
    bare_record,
    find_song,
    has_lyrics_column,
)
from polycorpus.builders.music.sidecars import Sidecars
from polycorpus.errors import BadRecord
from polycorpus.media.audio import AUDIO_SUFFIXES
from polycorpus.reports import Skip

_NEEDS = 'give each sample an `audio_path`, or name its key, as in columns={"audio": "Datei"}'
_START_BYTES = 2**16


@dataclass
class DatasetJSONLayout:
    prompting: Prompting
    sidecars: Sidecars

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        named: dict[File, list[File]] = {}
        for file in files.with_suffix(*JSON_SUFFIXES):
            values = _read_values(file, files)
            try:
                manifest = self._manifest(corpus, file, values, files)
            except NotThisTable as error:
                files.reject(file, error, _NEEDS)
                continue
            if manifest is not None:
                named[file] = manifest.songs
                source = Source(file.name, manifest.read, joins_tables=True)
                files.manifests.append(source)
                yield source
        take_manifest_folders(files, files.with_suffix(*AUDIO_SUFFIXES), named)

    def _manifest(self, corpus: Corpus, file: File, values: list[Any], files: Unclaimed) -> "DatasetJSON | None":
        """Return the manifest, or None for JSON of another shape, which is most likely some program's settings."""
        top = cells_of(values[0]) if len(values) == 1 and isinstance(values[0], Mapping) else {}
        if "samples" in top:
            samples = top["samples"]
            if not isinstance(samples, list) or (samples and not any(isinstance(each, Mapping) for each in samples)):
                return None  # such as the manifest.json of a folder of tensors
            try:
                prompting = self.prompting.with_metadata(top.get("metadata"))
            except BadRecord as error:
                raise error.at(file.name) from error
            return DatasetJSON(corpus, file, _sample_rows(samples, file), prompting, self.sidecars)
        if is_note(file) and not any(_reference(value, file) for value in values):
            return None
        try:
            rows = _sample_rows(values, file)
        except MissingColumn as error:
            if any(_reference(value, file) for value in values) and not top:
                raise
            raise NotForTransform("table that transform cannot read", str(error), file.name) from error
        described = [row for row in rows if isinstance(row, TableRow)]
        references = [audio_reference(row.cells) for row in described]
        # A lone object that describes a song of its own name is that song's sidecar, even if the song is gone.
        is_sidecar = bool(top) and file.suffix == ".json" and _bare_name(file.name) in map(_bare_name, references)
        if not is_sidecar and (any(references) or (not described and any(_reference(each, file) for each in values))):
            return DatasetJSON(corpus, file, rows, self.prompting, self.sidecars)
        if "caption" in top:
            files.report(Skip(file.name, "no audio", "no song has this sidecar's name"))
        elif described and not top:
            raise NotThisTable(NOT_THIS_TABLE, f"it has {', '.join(described[0].cells)[:200]}", file.name)
        return None


class DatasetJSON:
    """One manifest's samples, with the files that they name."""

    def __init__(
        self, corpus: Corpus, file: File, rows: list[TableRow | Skip], prompting: Prompting, sidecars: Sidecars
    ) -> None:
        self._file, self._rows, self._prompting, self._sidecars = file, rows, prompting, sidecars
        self._found: dict[str, File | BadRecord] = {}
        for reference in dict.fromkeys(audio_reference(row.cells) for row in rows if isinstance(row, TableRow)):
            if reference and not is_web_url(reference):
                try:
                    self._found[reference] = find_song(corpus, reference, file)
                except BadRecord as error:
                    self._found[reference] = error
        self._clips: dict[str, set[tuple[str, ...]]] = {}  # the times that each song is given
        described = [row.cells for row in rows if isinstance(row, TableRow)]
        for cells in described:
            self._clips.setdefault(audio_reference(cells), set()).add(stated_times(cells))
        self._expects_lyrics = sidecars.has_lyrics or any(map(has_lyrics_column, described))
        self.songs = [found for found in self._found.values() if isinstance(found, File)]

    def read(self) -> Iterator[Record | Skip]:
        seen: Counter[str] = Counter()
        for row in self._rows:
            if isinstance(row, Skip):
                yield row
                continue
            name = row.place
            try:
                audio = self._audio(audio_reference(row.cells))
                name = audio.name if isinstance(audio, File) else shown_url(audio)
                seen[name] += 1
                row = with_path_columns(row, name if isinstance(audio, File) else self._file.name, self._file.columns)
                record = bare_record(audio, name, row, self._file)
                record.id = name if seen[name] == 1 else f"{name}#{seen[name]}"
                record.place = row.place
                cells = self._sidecars.completed(record, song_cells(row.named_cells))
                has_other_clips = len(self._clips.get(audio_reference(row.cells), ())) > 1
                context = Context(self._expects_lyrics, has_other_clips, is_acestep_json=True)
                yield from self._prompting.describe(record, cells, context)
            except BadRecord as error:
                yield as_skip(error, name, row.place)

    def _audio(self, reference: str) -> File | str:
        if not reference:
            raise BadRecord("no audio", 'give the sample an `audio_path`, or name its key: columns={"audio": ...}')
        found = self._found.get(reference, reference)
        if isinstance(found, BadRecord):
            raise BadRecord(found.reason, found.detail, found.source)
        return found


def _read_values(file: File, files: Unclaimed) -> list[Any]:
    """Return a JSON file's values, with a `Skip` for each broken line. A file that is broken as a whole has none."""
    try:
        if file.suffix == ".json":
            return read_document(file)
        return [entry if isinstance(entry, Skip) else entry[1] for entry in read_json(file)]
    except BadRecord as error:
        # Going on without a dataset JSON would report each of its songs for want of a caption.
        if _mentions_samples(file):
            raise
        if not is_note(file):
            files.report(as_skip(error, file.name))
        return []


def _mentions_samples(file: File) -> bool:
    with suppress(BadRecord), file.open_decompressed() as stream:
        return b'"samples"' in stream.read(_START_BYTES).lower().replace(b"\0", b"")  # in UTF-16 too
    return False


def _sample_rows(samples: list[Any], file: File) -> list[TableRow | Skip]:
    rows: list[TableRow | Skip] = []
    for number, sample in enumerate(samples, 1):
        place = f"{file.name}#{number}"
        if isinstance(sample, Skip):
            rows.append(sample)
        elif isinstance(sample, Mapping):
            rows += transformed_rows(sample, place, file)
        else:
            rows.append(Skip(place, "malformed record", f"expected an object, found {type(sample).__name__}"))
    return rows


def _reference(sample: object, file: File) -> str:
    """Return the song that a sample names before `transform=`."""
    return audio_reference(object_row(sample, "", file).cells) if isinstance(sample, Mapping) else ""


def _bare_name(path: str) -> str:
    return PureWindowsPath(path).stem.lower()
