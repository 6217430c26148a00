"""Finding the loose files that a table names."""

import posixpath
from collections.abc import Iterable

from polycorpus.builders.corpus.file import File, fold, stem
from polycorpus.builders.corpus.paths import is_within


class FilesByName:
    """Tables leave out a file's upper folders or its archive, and some its suffix."""

    def __init__(self, files: Iterable[File]) -> None:
        self._files: dict[str, list[File]] = {}
        for file in files:
            name = fold(posixpath.basename(file.path))
            for key in {name, stem(name)}:
                self._files.setdefault(key, []).append(file)

    def matches(self, reference: str, table: File) -> list[File]:
        """The files whose paths end in all of `reference`: those in the table's folder, if any are."""
        tail = "/" + fold(reference.replace("\\", "/")).removeprefix("./")
        named = self._files.get(posixpath.basename(tail), ())
        found = [file for file in named if fold(file.path).endswith(tail) or fold(stem(file.path)).endswith(tail)]
        return [file for file in found if is_within(file.path, posixpath.dirname(table.path))] or found
