"""Cutting many segments from one recording. FFmpeg finds a time in a newly opened MP3 by reading all that is before."""

import os
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, ExitStack
from typing import IO, Any, NamedTuple

from polycorpus.errors import BadRecord
from polycorpus.media.audio import decode_audio
from polycorpus.media.audio_track import PAST_THE_END, Track, Waveform, open_track, past_the_end

# Their samples and times are the same whether they are sought or decoded up to. Opus and AAC differ in the last bits.
_REPEATABLE = {"mp3", "flac", "wav", "w64", "aiff", "au", "nistsphere"}


class _Open(NamedTuple):
    key: Hashable
    process: int  # a forked worker must not share its parent's file position
    stack: ExitStack
    track: Track


class SegmentReader:
    """Keeps the last recording open, so that segments in the order of their times cost one decoding of it."""

    def __init__(self) -> None:
        self._open: list[_Open] = []  # a reader takes it out, so threads never share it
        self._too_far: tuple[Hashable, float, float] = (None, 0.0, 0.0)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def read(
        self,
        key: Hashable,
        opener: Callable[[], AbstractContextManager[IO[bytes]]],
        start: float,
        end: float,
        max_duration: float,
    ) -> Waveform:
        """Return a segment as `decode_audio` does. `key` tells recordings apart."""
        if key == self._too_far[0] and start >= self._too_far[1] and end >= self._too_far[2]:
            raise past_the_end(start, end)
        try:
            with ExitStack() as stack:  # it rewords an error, and closes the file after one
                held = self._take(lambda held: held.key == key and held.track.can_reach(start))
                if held:
                    stack.push(held.stack)
                    own, track = held.stack, held.track
                else:
                    own = stack.enter_context(ExitStack())
                    track = own.enter_context(open_track(own.enter_context(opener())))
                if track.holds(end - start):
                    waveform = track.segment(start, end, max_duration)
                    if not track.ended:  # what looks like the end may be a failure to read, which closing raises
                        self._open.append(_Open(key, os.getpid(), own.pop_all(), track))
                    return waveform
            with opener() as file:
                return decode_audio(file, start=start, end=end, max_duration=max_duration)
        except BadRecord as error:
            if error.reason == PAST_THE_END:
                self._too_far = (key, start, end)
            raise

    def forget_history(self) -> None:
        """Call between records, so that their samples do not depend on which worker read what before."""
        held = self._take(lambda held: held.track.container.format.name in _REPEATABLE)
        if held:
            self._open.append(held)

    def _take(self, serves: Callable[[_Open], bool]) -> _Open | None:
        try:
            held = self._open.pop()
        except IndexError:
            return None
        if held.process == os.getpid() and serves(held):
            return held
        held.stack.close()
        return None
