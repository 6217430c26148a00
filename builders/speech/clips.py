"""Finding the audio that a manifest names."""

import posixpath
import re
from functools import cached_property

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.formats.downloads import is_web_url, shown_url
from polycorpus.builders.speech.turns import Clip
from polycorpus.errors import BadRecord
from polycorpus.evaluation import split_role
from polycorpus.media.audio import AUDIO_SUFFIXES

RECORDING_SUFFIXES = (*AUDIO_SUFFIXES, ".mkv", ".mov")
_AUDIO_FOLDERS = ("wavs/", "", "wav/", "audio/", "clips/")
_USUAL_SUFFIXES = (".wav", ".flac", ".mp3")
_STAND_IN = re.compile(r"DUMMY\d*/")  # in the lists of Tacotron and VITS, for the corpus's folder
_FORMAT_FOLDER = re.compile(
    r"(?:(?:wav|audio|flac)s?(?:_?(?:16|22|24|44|48)k?)?|(?:clip|mp3|opus|recording|video|txt|text|lab|label|transcript"
    r"|transcription|sub|subtitle|caption|srt|vtt|json)s?)(?:_files|_silence_trimmed)?",
    re.IGNORECASE,
)


def without_format_folders(path: str) -> str:
    """What a clip and its transcript have in common where each format has a folder.

    >>> without_format_folders("corpus/wav48/p225/a"), without_format_folders("corpus/txt/p225/a")
    ('corpus/p225/a', 'corpus/p225/a')
    """
    *folders, name = path.split("/")
    return "/".join([*(each for each in folders if not _FORMAT_FOLDER.fullmatch(each)), name])


def telling_folder(name: str) -> str:
    """A file's folder, less the parts that name a format, a split or a shard.

    >>> telling_folder("ann/train/wavs/a.wav")
    'ann'
    """
    folders = without_format_folders(name).split("/")[:-1]
    return "/".join(each for each in folders if not (split_role(each) or each == "data" or ".tar" in each))


class ClipFinder:
    """Never raises: `convert` reports a reference that leads nowhere, with its conversation."""

    def __init__(self, files: Corpus) -> None:
        self.files = files

    def at(self, reference: str, manifest: File) -> Clip:
        if is_web_url(reference):
            return Clip(shown_url(reference), reference=reference)
        try:
            file = self.files.resolve(reference, manifest)
        except BadRecord:
            return Clip(self.files.shown(reference), reference=reference)
        return Clip(file.name, file)

    def by_path(self, reference: str, manifest: File) -> Clip:
        """As it is written, or else as an id."""
        clip = self.at(reference, manifest)
        return clip if clip.file or not (other := self.by_id(reference.strip(), manifest)).file else other

    def by_id(self, id: str, manifest: File) -> Clip:
        """An id may lack its suffix, and the folder that is usual for clips."""
        has_suffix = id.lower().endswith(RECORDING_SUFFIXES)
        if is_web_url(id):
            return self.at(id, manifest)
        suffixes = [""] if has_suffix else AUDIO_SUFFIXES
        names = [folder + id + suffix for suffix in suffixes for folder in _AUDIO_FOLDERS]
        beside = posixpath.dirname(manifest.path)
        # The listing answers at once. Only a clip that is not in it is looked for on disk, and in other letter cases.
        file = next(filter(None, (self.files.listed.get(f"{beside}/{name}") for name in names)), None)
        if file := file or (self._by_name.get(posixpath.basename(id)) if _STAND_IN.match(id) else None):
            return Clip(file.name, file)
        clips = (self.at(name, manifest) for name in names if has_suffix or name.endswith(_USUAL_SUFFIXES))
        return next((clip for clip in clips if clip.file), None) or self.at(id if has_suffix else names[0], manifest)

    @cached_property
    def _by_name(self) -> dict[str, File | None]:
        """None for a name that two files have."""
        found: dict[str, File | None] = {}
        for path, file in self.files.listed.items():
            name = posixpath.basename(path)
            found[name] = None if name in found else file
        return found
