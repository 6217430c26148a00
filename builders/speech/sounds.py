"""The clips of a conversation, decoded and cleaned."""

import io
import math
import posixpath
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import IO, Any, NamedTuple, cast

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.media import Media
from polycorpus.builders.corpus.records import Record, as_skip
from polycorpus.builders.engine.near.sketches import Sketch
from polycorpus.builders.speech.cleaning import at_loudness, trimmed, unfit
from polycorpus.builders.speech.deduplicator import ClipSketcher
from polycorpus.builders.speech.options import SpeechOptions
from polycorpus.builders.speech.transcripts.rate import impossible_rate
from polycorpus.builders.speech.turns import Clip, Conversation, SpeechTurn
from polycorpus.errors import BadRecord, InvalidRecord, TransientError
from polycorpus.media.audio import LazyAudio, Waveform, audio_seconds, decode_audio, encode_wav, measure_audio
from polycorpus.media.audio_segments import SegmentReader
from polycorpus.media.levels import measure_levels
from polycorpus.protocol import RowProcessor
from polycorpus.reports import Invalid, Question, Skip

_HELD_BYTES = 2**27  # of one conversation's samples, 11 minutes; the rest are decoded again when their turn comes
_ROUNDING = 1.0  # seconds by which a manifest may understate a file's length
_CUT_ROUNDING = 0.05  # seconds by which a clip may differ from the range that it was cut at
_LENGTHS_REMEMBERED = 4096


class Sound(NamedTuple):
    waveform: Waveform  # trimmed, but at its own level
    lead: float  # the seconds that were trimmed from its start
    is_whole: bool  # whether these are all the samples of its file
    problem: Invalid | Question | None


class DecodedTurn(NamedTuple):
    """A turn that is kept. One of text alone has nothing more."""

    turn: SpeechTurn
    audio: Any = None
    start: float | None = None
    measures: tuple[float, ...] = ()  # its seconds and, for a processor, its levels
    sketch: Sketch | None = None


class Sounds:
    """Decodes and cleans the clips of conversations."""

    def __init__(self, media: Media, options: SpeechOptions) -> None:
        self.media, self.options, self.segments = media, options, SegmentReader()
        self.sketcher: ClipSketcher | None = None  # set if copies are sought
        self._lengths: dict[File | str, float] = {}  # of the files that segments name

    def decode(self, record: Record[Conversation], processor: RowProcessor | None) -> Iterator[DecodedTurn | Skip]:
        """Yield each turn with its audio, or why it is left out."""
        talk = record.content
        waiting = talk.turns[::-1]
        is_timed = talk.is_one_recording
        held_bytes = 0
        self.segments.forget_history()
        while waiting:
            turn = waiting.pop()
            clip = turn.clip
            if turn.skip:
                yield turn.skip
                continue
            try:
                if clip is None:
                    if processor is not None and not turn.text:
                        raise BadRecord("malformed message", "it has neither text nor audio")
                    yield DecodedTurn(turn)
                    continue
                if not turn.text and self._is_kept_as_it_is(clip):
                    yield self._untranscribed(turn, clip, talk.manifest)
                    continue
                sound = self.read(clip, talk.manifest)
                problem = sound.problem or self._unfit(turn, clip, sound)
                if problem:
                    yield problem
                    continue
                sketch = self.sketcher(clip, sound.waveform, turn.text) if self.sketcher and turn.trained else None
                held_bytes += sound.waveform.samples[0].nbytes
                audio = self._audio(clip, talk.manifest, sound, processor, may_hold=held_bytes <= _HELD_BYTES)
            except TransientError:
                raise
            except BadRecord as error:
                if turn.fragments:  # only some of its cues may be at fault
                    waiting += turn.fragments[::-1]
                else:
                    yield as_skip(error, record.source, turn.place or record.place)
                continue
            start = None
            if is_timed:
                start = clip.start + sound.lead
            elif clip.origin is not None and not talk.is_joined:
                start = clip.origin + sound.lead
            levels = measure_levels(sound.waveform.samples) if processor else ()
            yield DecodedTurn(turn, audio, start, (sound.waveform.duration, *levels), sketch)

    def _is_kept_as_it_is(self, clip: Clip) -> bool:
        """Return whether a clip to predict needs only its length, since its row holds the whole file unchanged."""
        options = self.options
        is_cleaned = options.trim_silence or options.loudness is not None or options.min_duration > 0
        is_whole = not (clip.is_segment or clip.channels or clip.stated) and clip.origin is None
        return options.unlabelled and is_whole and not is_cleaned

    def _untranscribed(self, turn: SpeechTurn, clip: Clip, manifest: File | None) -> DecodedTurn:
        """Return a turn with its whole file. The file may last hours, so its samples are counted and not held."""
        with self._open(clip, manifest) as stream:
            seconds = measure_audio(stream, max_duration=self.options.longest_clip)
        return DecodedTurn(turn, self._whole_cell(clip, manifest), None, (seconds,))

    def _whole_cell(self, clip: Clip, manifest: File | None) -> dict[str, Any]:
        content = clip.content or self._file(clip, manifest).read_bytes()
        return {"bytes": content, "path": posixpath.basename(clip.name)}

    def _unfit(self, turn: SpeechTurn, clip: Clip, sound: Sound) -> Skip | None:
        why = unfit(turn.text, sound.waveform.duration, self.options)
        if why is not None:
            return replace(as_skip(BadRecord(*why), clip.name, turn.place), fault=False)
        why = impossible_rate(turn.text, sound.waveform.duration) if self.options.validate_clips else None
        return None if why is None else as_skip(InvalidRecord(*why), clip.name, turn.place)

    def _audio(
        self, clip: Clip, manifest: File | None, sound: Sound, processor: RowProcessor | None, *, may_hold: bool
    ) -> dict[str, Any] | Waveform | LazyAudio:
        """Return a row's audio: a file's bytes, or for our own processors the samples, to spare a second decoding."""
        if processor is None or processor.is_customised():
            return self._cell(clip, manifest, sound)
        if may_hold:
            return self._samples(sound)
        return LazyAudio(partial(self._again, clip, manifest))

    def read(self, clip: Clip, manifest: File | None) -> Sound:
        """Return the clip's stretch and channels of its file, trimmed if the options say so."""
        if self._is_cut_already(clip, manifest):
            clip = replace(clip, start=0.0, end=None)
        opener, limit = partial(self._open, clip, manifest), self.options.longest_clip
        problem: Invalid | Question | None = None
        if clip.end is None:
            with opener() as stream:
                whole = decode_audio(stream, start=clip.start, max_duration=limit)
        else:
            whole = self.segments.read(clip.file or clip.reference or clip.name, opener, clip.start, clip.end, limit)
        if clip.stated and whole.duration > clip.stated + _ROUNDING and self.options.validate_clips:
            fix = "to cut it, give a table with a `start`; to read it whole, pass validate_clips=False"
            detail = f"it has {whole.duration:.1f} s, not {clip.stated:g} s; {fix}"
            problem = Invalid(clip.name, "clip longer than its stated duration", detail)
        waveform, channels = whole, len(whole.samples)
        shift = 1 if clip.last_channel and self.options.first_channel == 0 else 0
        wanted = [number + shift for number in clip.channels or ()]
        if wanted and max(wanted) >= channels and not (clip.may_be_mono and channels == 1):
            raise BadRecord("missing channel", f"the file has only {channels}", clip.name)
        if wanted and channels > 1:
            waveform = Waveform(whole.samples[wanted], whole.rate)
            if 0 < clip.last_channel < channels and self.options.first_channel is None:
                fix = f"no channel 0 is named, nor {channels}; pass first_channel=0 or first_channel=1"
                problem = Question(clip.name, "channels that may count from 0 or from 1", fix)
        waveform, lead = trimmed(waveform) if self.options.trim_silence else (waveform, 0.0)
        return Sound(waveform, lead, waveform is whole and not clip.is_segment, problem)

    def _is_cut_already(self, clip: Clip, manifest: File | None) -> bool:
        """Return whether the file is the segment itself, whose times are those of the recording that it came from."""
        if not clip.start or clip.end is None:
            return False
        length = self._file_seconds(clip, manifest)
        runs_past_end = clip.end - length > clip.start / 2  # by more than a rounded end would
        return runs_past_end and abs(clip.end - clip.start - length) <= _CUT_ROUNDING

    def _file_seconds(self, clip: Clip, manifest: File | None) -> float:
        key = clip.file or clip.reference or clip.name
        length = self._lengths.get(key)
        if length is None:
            try:
                with self._open(clip, manifest) as stream:
                    length = audio_seconds(stream, self.options.longest_clip)
            except TransientError:
                raise
            except BadRecord:  # too long to be one clip, or faulty, which reading it reports
                length = math.inf
            if len(self._lengths) >= _LENGTHS_REMEMBERED:
                self._lengths.clear()
            self._lengths[key] = length
        return length

    def seconds(self, clip: Clip, manifest: File | None) -> float:
        """Return the length that `read` will give. It decodes only where no manifest or header tells."""
        if self.options.trim_silence:
            return self.read(clip, manifest).waveform.duration
        if clip.end is not None:
            return clip.end - clip.start
        with self._open(clip, manifest) as stream:
            return max(audio_seconds(stream, self.options.longest_clip + clip.start) - clip.start, 0.0)

    def _again(self, clip: Clip, manifest: File | None, end: float | None) -> Waveform:
        return self._samples(self.read(clip, manifest))

    def _samples(self, sound: Sound) -> Waveform:
        loudness = self.options.loudness
        return sound.waveform.mono() if loudness is None else at_loudness(sound.waveform.mono(), loudness)

    def _cell(self, clip: Clip, manifest: File | None, sound: Sound) -> dict[str, Any]:
        """Return the file itself, or a WAV of what is kept of it."""
        name = posixpath.basename(clip.name)
        if sound.is_whole and self.options.loudness is None:
            return self._whole_cell(clip, manifest)
        start = f"@{clip.start:g}" if clip.is_segment else ""
        return {"bytes": encode_wav(self._samples(sound)), "path": f"{stem(name)}{start}.wav"}

    def _file(self, clip: Clip, manifest: File | None) -> File:
        if clip.ambiguity:
            raise BadRecord("ambiguous file name", clip.ambiguity, clip.name)
        return clip.file or self.media.file(clip.reference, cast(File, manifest))

    def _open(self, clip: Clip, manifest: File | None) -> AbstractContextManager[IO[bytes]]:
        return io.BytesIO(clip.content) if clip.content is not None else self._file(clip, manifest).open()
