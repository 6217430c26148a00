"""The sources that the vision layouts make."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.vision.reader import Entry


@dataclass(frozen=True)
class VisionSource(Source):
    is_uniform: bool = False  # its layout has no optional columns and no pairs, so a survey need not read it all


class ManifestRecords:
    """The `read` of a manifest's source. It can note which files the records name, which spares a pass to find out."""

    def __init__(self, read: Callable[[], Iterable[Entry]]) -> None:
        self.notes_media = False
        self._read = read
        self._media_paths: set[str] | None = None

    def __call__(self) -> Iterable[Entry]:
        if self.notes_media and self._media_paths is None:
            return self._read_and_note()
        return self._read()

    def media_paths(self) -> set[str]:
        """Return the paths of the files that the records name. It reads the manifest unless a pass has noted them."""
        if self._media_paths is None:
            for _ in self._read_and_note():
                pass
        assert self._media_paths is not None
        return self._media_paths

    def _read_and_note(self) -> Iterator[Entry]:
        paths: set[str] = set()
        for entry in self._read():
            if isinstance(entry, Record):
                paths.update(each.file.path for each in entry.content.media if each.file)
            yield entry
        self._media_paths = paths
