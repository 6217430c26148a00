"""The base of the layouts that are told by their cells, and so try only the files that all others have left."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout, Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.turns import clips_of
from polycorpus.errors import BadRecord, TransientError


class LeftoverLayout(ManifestLayout):
    """A subclass defines `read_source`.

    Args:
        finder: Finds the clips.
        has_sidecar: Says whether a recording has a transcript file of its own.
        validates: The builder's `validate_clips`.
    """

    def __init__(self, finder: ClipFinder, has_sidecar: Callable[[File], bool], *, validates: bool) -> None:
        self.finder, self.has_sidecar, self.validates = finder, has_sidecar, validates
        self._earlier: list[Source] = []

    def read_source(self, file: File) -> Source | None:
        raise NotImplementedError

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        self._earlier = list(files.manifests)
        vars(self).pop("_listed", None)
        yield from super().claim(corpus, files)

    def source(self, corpus: Corpus, file: File) -> Source | None:
        try:
            return self.read_source(file)
        except TransientError:
            raise
        except BadRecord:  # an earlier layout has reported it, if it looks like a manifest
            return None

    def are_transcribed(self, references: Iterable[str], manifest: File, *, by_manifests: bool) -> bool:
        """Return whether most of these clips have a sidecar or, with `by_manifests`, are in an earlier manifest."""
        files = list(filter(None, (self.finder.by_path(reference, manifest).file for reference in references)))
        count = sum(self.has_sidecar(file) or (by_manifests and file.path in self._listed) for file in files)
        return 2 * count > len(files)

    def names_transcribed_clip(self, source: Source) -> bool:
        """Return whether any of a source's clips has a sidecar, or is in an earlier manifest."""
        return any(self.has_sidecar(file) or file.path in self._listed for file in _clip_files(source))

    @cached_property
    def _listed(self) -> set[str]:
        """The paths of the clips that earlier manifests name."""
        return {file.path for source in self._earlier for file in _clip_files(source)}


def _clip_files(source: Source) -> Iterator[File]:
    records = (entry for entry in source.read() if isinstance(entry, Record))
    return (clip.file for record in records for clip in clips_of(record) if clip.file)
