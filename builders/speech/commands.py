"""Shell commands that only decode an audio file, as Kaldi's `wav.scp` and Lhotse have them. None is ever run."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from polycorpus.builders.formats.cue import clock_seconds

_SHELL_SYNTAX = re.compile(r"[$`;&<>*?]")
_SILENCED = re.compile(r"\s2> ?/dev/null")
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:\.\d*)?)")
_PIPE = ("-", "pipe:", "pipe:0", "pipe:1", "/dev/stdin", "/dev/stdout")
_FFMPEG_FLAGS = ("-y", "-vn", "-nostdin", "-hide_banner", "-nostats", "-bitexact")
_FFMPEG_SETTINGS = ("-v", "-loglevel", "-f", "-ar", "-ab", "-b:a", "-acodec", "-c:a", "-sample_fmt", "-threads")
_SOX_FLAG = re.compile(r"-V\d?|-[qDGRs2]|--no-dither")
_SOX_SETTINGS = ("-r", "--rate", "-b", "--bits", "-e", "--encoding", "-c", "--channels")


@dataclass
class Decoding:
    """What a command takes of a file. Its rate and sample format make no difference, since the model sets those."""

    path: str = ""
    start: float = 0.0
    end: float | None = None
    channel: int | None = None  # from 0

    def cut(self, start: float, length: float | None) -> None:
        self.start += start
        if length is not None:
            self.end = min(self.start + length, self.end or self.start + length)

    def choose_channel(self, number: int) -> None:
        if number < 0 or (self.channel is not None and number):
            raise ValueError("no such channel")
        if self.channel is None:
            self.channel = number

    def read(self, path: str) -> None:
        """Note the input of one stage. The first reads a file, and the others read the pipe."""
        if bool(self.path) != (path in _PIPE) or "://" in path:
            raise ValueError("not one file")
        self.path = self.path or path


def parse_decoder(command: str) -> Decoding | None:
    """Return what a command decodes, or None if it does anything else, or has an option that is not known.

    >>> parse_decoder("sph2pipe -f wav -p -c 2 call.sph | sox -t wav - -r 16000 -t wav - |")
    Decoding(path='call.sph', start=0.0, end=None, channel=1)
    >>> parse_decoder("sox a.wav -t wav - speed 0.9 |")
    """
    command = _SILENCED.sub("", command).strip().removesuffix("|")
    if _SHELL_SYNTAX.search(command):
        return None
    decoding = Decoding()
    try:
        for stage in command.split("|"):
            program, *arguments = shlex.split(stage) if re.search(r"""["'\\]""", stage) else stage.split()
            _PROGRAMS[posixpath.basename(program)](iter(arguments), decoding)
    except (KeyError, ValueError, StopIteration):
        return None
    return decoding if decoding.path and (decoding.end is None or decoding.end > decoding.start) else None


def _seconds(word: str) -> float:
    time = _TIME.fullmatch(word)
    if time is None:
        raise ValueError("not a time")
    return clock_seconds(time[1], time[2] or "0", time[3])


def _plain(words: Iterator[str], decoding: Decoding, *, flags: str = "", settings: tuple[str, ...] = ()) -> None:
    """Read the arguments of a program that decodes a whole file. `flags` matches the options that take no value."""
    paths = []
    for word in words:
        if word in settings:
            next(words)
        elif word != "-" and word.startswith("-") and not re.fullmatch(flags, word):
            raise ValueError("unknown option")
        elif not word.startswith("-"):
            paths.append(word)
    (path,) = [path for path in paths if path not in _PIPE] or ["-"]
    decoding.read(path)


def _flac(words: Iterator[str], decoding: Decoding) -> None:
    _plain(words, decoding, flags=r"-[cdsfF]+|--(?:decode|stdout|silent|totally-silent|force)")


def _sph2pipe(words: Iterator[str], decoding: Decoding) -> None:
    for word in words:
        if word == "-c":
            decoding.choose_channel(int(next(words)) - 1)
        elif word == "-t":
            first, last = next(words).split(":")
            start = _seconds(first or "0")
            decoding.cut(start, _seconds(last) - start if last else None)
        elif word == "-f":
            next(words)
        elif not word.startswith("-"):
            decoding.read(word)
        elif word != "-p":
            raise ValueError("unknown option")


def _sox(words: Iterator[str], decoding: Decoding) -> None:
    has_input = False
    for word in words:
        if word in ("-t", "--type") or (has_input and word in _SOX_SETTINGS):  # before the input they would override it
            next(words)
        elif _SOX_FLAG.fullmatch(word):
            continue
        elif has_input and word == "-":
            return _sox_effects(list(words), decoding)
        elif has_input or (word.startswith("-") and word != "-"):
            raise ValueError("unknown option, or a second file")
        else:
            decoding.read(word)
            has_input = True
    raise ValueError("it writes to no pipe")


def _sox_effects(words: list[str], decoding: Decoding) -> None:
    while words:
        effect, *words = words
        count = next((n for n, word in enumerate(words) if word[:1].isalpha()), len(words))
        values, words = words[:count], words[count:]
        if effect == "remix" and values != ["-"]:
            (channel,) = values
            decoding.choose_channel(int(channel) - 1)
        elif effect == "trim" and len(values) == 1:
            decoding.cut(_seconds(values[0]), None)
        elif effect == "trim":
            first, last = values
            start = _seconds(first)
            decoding.cut(start, _seconds(last[1:]) - start if last.startswith("=") else _seconds(last))
        elif effect not in ("remix", "rate", "channels", "dither"):
            raise ValueError("it changes the sound")


def _ffmpeg(words: Iterator[str], decoding: Decoding) -> None:
    times: dict[str, float] = {}
    is_sought = False  # `-ss` came before the input, so that a `-to` after the input counts from there
    has_input = False
    for word in words:
        if word == "-i":
            decoding.read(next(words))
            has_input, is_sought = True, "-ss" in times and "-to" not in times
        elif word in ("-ss", "-t", "-to") and word not in times:
            times[word] = _seconds(next(words))
        elif word == "-map_channel":
            decoding.choose_channel(int(next(words).removeprefix("0.0.")))
        elif word in ("-v", "-loglevel") or (has_input and word in (*_FFMPEG_SETTINGS, "-ac")):
            next(words)
        elif word not in _FFMPEG_FLAGS and not (has_input and word in _PIPE):
            raise ValueError("unknown option")
    start = times.get("-ss", 0.0)
    length = times["-to"] - (0 if is_sought else start) if "-to" in times else None
    decoding.cut(start, times.get("-t", length))


_PROGRAMS: dict[str, Callable[[Iterator[str], Decoding], None]] = {
    "cat": _plain,
    "ffmpeg": _ffmpeg,
    "flac": _flac,
    "lame": partial(_plain, flags="--decode|--quiet|--silent"),
    "mpg123": partial(_plain, flags="-[qm]|--quiet|--mono|-w|--wav", settings=("-r", "--rate")),
    "oggdec": partial(_plain, flags="-Q|--quiet|-o"),
    "opusdec": partial(_plain, flags="--quiet|--force-wav|--no-dither", settings=("--rate",)),
    "sox": _sox,
    "sph2pipe": _sph2pipe,
    "wav-copy": _plain,
}
