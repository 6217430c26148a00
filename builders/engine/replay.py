"""What the scan has read, kept in memory for the build, which then need not parse it again."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Generic, TypeVar

from polycorpus.builders.corpus.records import Record, Source
from polycorpus.reports import Skip

KEPT_BYTES = 2**28  # for all the sources of a corpus
ENTRY_BYTES = 2**10  # about what the objects of one record take, beyond its content

Item = TypeVar("Item")
Read = Callable[[], Iterable[Record | Skip]]


class Recording(Generic[Item]):
    """The items of one whole pass. They are given out once, since a build may change them, and are never pickled."""

    def __init__(self) -> None:
        self.items: deque[Item] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Recording, ()

    def take(self) -> Iterator[Item] | None:
        """Return the items, if there are any. The memory of each is freed once it has been used."""
        items, self.items = self.items, None
        if items is None:
            return None
        return (items.popleft() for _ in range(len(items)))


class ScanRecorder:
    """Keeps the entries of the sources that state their `content_bytes`, as far as there is room."""

    def __init__(self) -> None:
        self.room = KEPT_BYTES
        self.is_recording = True
        self._recordings: list[Recording[Record | Skip]] = []

    def recorded(self, source: Source) -> Source:
        """Return the source with a `read` that repeats the scan's entries from memory."""
        if source.content_bytes is None:
            return source
        read = _RecordedRead(self, source.read, source.content_bytes)
        self._recordings.append(read.recording)
        return replace(source, read=read)

    def has_room_for(self, sources: Iterable[Source]) -> bool:
        """Return whether all these sources state their size, and their content is small enough to keep."""
        return sum(math.inf if each.content_bytes is None else each.content_bytes for each in sources) <= self.room

    def stop(self, *, discard: bool) -> None:
        """End the scan. With `discard`, the build reads the sources anew."""
        self.is_recording = False
        if discard:
            for recording in self._recordings:
                recording.items = None


class _RecordedRead:
    def __init__(self, recorder: ScanRecorder, read: Read, content_bytes: int) -> None:
        self.recording: Recording[Record | Skip] = Recording()
        self._recorder, self._read, self._content_bytes = recorder, read, content_bytes

    def __call__(self) -> Iterable[Record | Skip]:
        if not self._recorder.is_recording:
            return self.recording.take() or self._read()
        if self.recording.items is not None:
            return iter(self.recording.items)
        return self._read_and_keep()

    def _read_and_keep(self) -> Iterator[Record | Skip]:
        recorder, size = self._recorder, self._content_bytes
        kept: deque[Record | Skip] = deque()
        entries = iter(self._read())
        for entry in entries:
            size += ENTRY_BYTES
            if size > recorder.room:
                kept.clear()
                yield entry
                yield from entries
                return
            kept.append(entry)
            yield entry
        if recorder.is_recording:
            recorder.room -= size
            self.recording.items = kept
