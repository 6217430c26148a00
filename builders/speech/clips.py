"""Finding the audio that a manifest names."""

import io
import posixpath
import re
from collections.abc import Sequence
from functools import cached_property, lru_cache

from polycorpus.builders.corpus.file import File, fold, stem
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.paths import parents
from polycorpus.builders.corpus.resolving import AmbiguousFile
from polycorpus.builders.formats.downloads import is_web_url, shown_url
from polycorpus.builders.speech.commands import parse_decoder
from polycorpus.builders.speech.turns import Clip
from polycorpus.errors import BadRecord
from polycorpus.evaluation import split_role
from polycorpus.media.audio import AUDIO_SUFFIXES
from polycorpus.media.audio_track import open_track

RECORDING_SUFFIXES = (*AUDIO_SUFFIXES, ".mkv", ".mov")
_AUDIO_FOLDERS = ("wavs", "wav", "audio", "clips", "audios")
_LONGEST_NAME = 1000
_USUAL_SUFFIXES = (".wav", ".flac", ".mp3")
_FORMAT_FOLDER = re.compile(
    r"(?:(?:wav|audio|flac)s?(?:_?(?:16|22|24|44|48)k?)?|(?:clip|mp3|opus|recording|video|txt|text|lab|label|transcript"
    r"|transcription|sub|subtitle|caption|srt|vtt|json|rttm|tsv|sbv|ttml)s?)(?:_files|_silence_trimmed)?",
    re.IGNORECASE,
)


def without_format_folders(path: str) -> str:
    """Return what a clip and its transcript have in common where each format has a folder.

    >>> without_format_folders("corpus/wav48/p225/a"), without_format_folders("corpus/txt/p225/a")
    ('corpus/p225/a', 'corpus/p225/a')
    """
    name_start = path.rfind("/") + 1
    return _telling_parts(path[:name_start]) + path[name_start:]


@lru_cache(maxsize=1024)
def _telling_parts(folder: str) -> str:
    return "/".join(each for each in folder.split("/") if not _FORMAT_FOLDER.fullmatch(each))


def telling_folder(name: str) -> str:
    """Return a file's folder, less the parts that name a format, a split or a shard.

    >>> telling_folder("ann/train/wavs/a.wav")
    'ann'
    """
    folders = without_format_folders(name).split("/")[:-1]
    return "/".join(each for each in folders if not (split_role(each) or each == "data" or ".tar" in each))


class ClipFinder:
    """Finds clips with `Corpus.resolve`. It never raises: `convert` reports a missing clip, with its conversation.

    Attributes:
        needs_text: Whether the layouts report a clip that has no transcript. If not, it is a turn with no text.
    """

    def __init__(self, corpus: Corpus, *, needs_text: bool = True) -> None:
        self.corpus, self.needs_text = corpus, needs_text
        self._folders: dict[str, list[str]] = {}  # by the path of a manifest
        self._rates: dict[str, int] = {}  # by the name of a clip

    def at(self, path: str, manifest: File) -> Clip:
        """Return the clip at a whole path or a URL."""
        return self._resolve(path, manifest, (), (), missing=path)

    def by_command(self, command: str, manifest: File) -> Clip | None:
        """Return the clip that a shell command would decode, or None if it does anything else. It is never run."""
        decoding = parse_decoder(command)
        if decoding is None:
            return None
        clip = self.at(decoding.path, manifest)
        clip.start, clip.end = decoding.start, decoding.end
        clip.channels = None if decoding.channel is None else (decoding.channel,)
        return clip

    def by_path(self, path: str, manifest: File) -> Clip:
        """Return the clip for a table's cell: a path, or else an id."""
        home = posixpath.dirname(manifest.path)
        return self._resolve(path, manifest, self._audio_folders(manifest, home), self._suffixes_for(path), path)

    def by_id(self, id: str, manifest: File) -> Clip:
        """Return the clip for an id, which may lack its suffix and the folder that is usual for clips."""
        home = posixpath.dirname(manifest.path)
        folders = [folder for folder in self._audio_folders(manifest, home) if folder != home]
        folders.insert(1 if f"{home}/wavs" in folders else 0, home)
        suffixes = self._suffixes_for(id)
        return self._resolve(id, manifest, folders, suffixes, missing=f"wavs/{id}.wav" if suffixes else id)

    def names_clip(self, cell: object, manifest: File) -> bool:
        """Return whether a cell is the path or the id of a recording. Any other text is quick to tell."""
        if not isinstance(cell, str) or not cell.strip() or len(cell) > _LONGEST_NAME or "://" in cell:
            return False
        name = fold(cell.strip().replace("\\", "/").rpartition("/")[2])
        has_suffix = name.endswith(RECORDING_SUFFIXES)
        if self._stems and not has_suffix and name not in self._stems:
            return False
        clip = self.by_path(cell, manifest)
        return bool(clip.ambiguity) or (clip.file is not None and clip.file.suffix in RECORDING_SUFFIXES)

    def sample_rate(self, clip: Clip) -> int:
        """Return the rate of a clip's file. Unlike the other methods, this raises `BadRecord`."""
        if clip.name not in self._rates:
            if clip.file is None and clip.content is None:
                raise BadRecord("missing file", "its times count samples, so its rate must be read", clip.name)
            with (
                clip.file.open() if clip.file else io.BytesIO(clip.content or b"") as stream,
                open_track(stream) as track,
            ):
                self._rates[clip.name] = track.rate
        return self._rates[clip.name]

    def _resolve(
        self, reference: str, manifest: File, folders: Sequence[str], suffixes: Sequence[str], missing: str
    ) -> Clip:
        if is_web_url(reference):
            return Clip(shown_url(reference), reference=reference)
        try:
            file = self.corpus.resolve(reference, manifest, folders=folders, suffixes=suffixes)
        except AmbiguousFile as error:
            return Clip(self.corpus.shown(reference), reference=reference, ambiguity=error.detail)
        except BadRecord:
            if self._is_converted(reference):
                return self._resolve(stem(reference.strip()), manifest, folders, self._suffixes, missing)
            return Clip(self.corpus.shown(missing), reference=missing)
        return Clip(file.name, file)

    def _is_converted(self, reference: str) -> bool:
        """Return whether the corpus has a missing clip's name, and no clip at all in its format."""
        name = fold(reference.strip().replace("\\", "/").rpartition("/")[2])
        suffix = posixpath.splitext(name)[1]
        is_gone = suffix in RECORDING_SUFFIXES and suffix not in self._listed_suffixes
        return is_gone and self.corpus.is_whole and stem(name) in self._stems

    def _audio_folders(self, manifest: File, home: str) -> list[str]:
        """Return the manifest's folder and the usual ones beside it, or nothing if there are none of those."""
        if manifest.path not in self._folders:
            usual = [f"{home}/{name}" for name in _AUDIO_FOLDERS]
            if self.corpus.is_whole:
                usual = [folder for folder in usual if folder in self._listed_folders]
            self._folders[manifest.path] = [home, *usual] if usual else []
        return self._folders[manifest.path]

    def _suffixes_for(self, reference: str) -> Sequence[str]:
        return () if reference.strip().lower().endswith(RECORDING_SUFFIXES) else self._suffixes

    @cached_property
    def _suffixes(self) -> list[str]:
        """The suffixes that an id's clip may have: those in the listing, and then the usual ones."""
        listed = (suffix for suffix in AUDIO_SUFFIXES if suffix in self._listed_suffixes)
        return list(dict.fromkeys([*listed, *_USUAL_SUFFIXES]))

    @cached_property
    def _listed_suffixes(self) -> set[str]:
        return {file.suffix for file in self.corpus.listed.values()}

    @cached_property
    def _stems(self) -> set[str]:
        """The folded names of the listed recordings, without their folders and suffixes."""
        recordings = (file for file in self.corpus.listed.values() if file.suffix in RECORDING_SUFFIXES)
        return {fold(stem(posixpath.basename(file.path))) for file in recordings}

    @cached_property
    def _listed_folders(self) -> set[str]:
        folders = {path.rpartition("/")[0] for path in self.corpus.listed}
        return folders.union(*map(parents, folders))
