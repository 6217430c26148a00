"""ACE-Step's dataset JSON: `{"metadata": {...}, "samples": [{"audio_path", "caption", ...}]}`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PureWindowsPath
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record, as_skip
from polycorpus.builders.corpus.relocate import relocate
from polycorpus.builders.formats.downloads import is_web_url, shown_url
from polycorpus.builders.formats.tables.table import object_row
from polycorpus.builders.music.entries import AUDIO_COLUMNS, Prompting, bare_record, cells_of
from polycorpus.builders.music.sidecars import Sidecars
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip
from polycorpus.rows.song import parse_flag, stated


class DatasetJSON:
    def __init__(self, file: File, samples: list[Any], prompting: Prompting, sidecars: Sidecars) -> None:
        self.file, self.samples, self.prompting, self.sidecars = file, samples, prompting, sidecars
        references = filter(None, (_reference(sample, file) for sample in samples))
        self.found = relocate((each for each in references if not is_web_url(each)), file, sidecars.files)
        self.named = {file.path for file in self.found.values() if isinstance(file, File)}

    @classmethod
    def of(cls, file: File, values: list[Any], prompting: Prompting, sidecars: Sidecars) -> "DatasetJSON | None":
        """For a file of this shape, or of bare samples in an array or on lines; else None."""
        top = cells_of(values[0]) if len(values) == 1 and isinstance(values[0], Mapping) else {}
        if "samples" not in top:
            # A lone object that describes a song of its own name is that song's sidecar, even if the song is gone.
            is_sidecar = top and file.suffix == ".json" and _bare_name(_reference(top, file)) == _bare_name(file.name)
            is_list = any(_reference(each, file) for each in values) and not is_sidecar
            return cls(file, values, prompting, sidecars) if is_list else None
        samples = top["samples"]
        if not isinstance(samples, list) or (samples and not any(isinstance(each, Mapping) for each in samples)):
            return None  # such as the manifest.json of a folder of tensors
        try:
            prompting = prompting.with_metadata(top.get("metadata"))
        except BadRecord as error:
            raise error.at(file.name) from error
        return cls(file, samples, prompting, sidecars)

    def read(self) -> Iterator[Record | Skip]:
        seen: Counter[str] = Counter()
        for number, sample in enumerate(self.samples, 1):
            name = place = f"{self.file.name}#{number}"
            try:
                if isinstance(sample, Skip):
                    yield sample
                    continue
                if not isinstance(sample, Mapping):
                    raise BadRecord("malformed record", f"expected an object, found {type(sample).__name__}")
                row, audio = object_row(sample, place, self.file), self._audio(_reference(sample, self.file))
                name = audio.name if isinstance(audio, File) else shown_url(audio)
                seen[name] += 1
                record, cells = bare_record(audio, name, row, self.file), stated(row.cells)
                record.id, record.place = name if seen[name] == 1 else f"{name}#{seen[name]}", place
                if "lyrics" not in cells and not parse_flag(cells, "is_instrumental") and isinstance(audio, File):
                    beside = self.sidecars.lyrics(audio)
                    for each in (self.sidecars.tags(audio), *beside.values()):
                        cells |= stated({"lyrics": each.cells.get("lyrics")})
                    record.files = list(beside)
                yield from self.prompting.records(record, cells)
            except BadRecord as error:
                yield as_skip(error, name, place)

    def _audio(self, reference: str) -> File | str:
        if not reference:
            raise BadRecord("no audio", 'give the sample an `audio_path`, or name its key: columns={"audio": ...}')
        found = self.found.get(reference, reference)
        if isinstance(found, BadRecord):
            raise BadRecord(found.reason, found.detail, found.source)
        return found


def _bare_name(path: str) -> str:
    return PureWindowsPath(path).stem.lower()


def _reference(sample: Any, file: File) -> str:
    cells = object_row(sample, "", file).cells if isinstance(sample, Mapping) else {}
    paths = map(cells.get, AUDIO_COLUMNS)
    return next((path.strip() for path in paths if isinstance(path, str) and path.strip()), "")
