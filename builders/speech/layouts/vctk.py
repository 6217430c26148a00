"""VCTK: `txt/p225/p225_001.txt`, with `wav48/p225/p225_001.wav` or, since 0.92, `p225_001_mic1.flac` and `_mic2`."""

import re

from polycorpus.builders.corpus.file import File

_CLIP = re.compile(r"/([ps]\d+)/\1_\d{3}(_mic[12])?\.\w+\Z")


def vctk_speaker(audio: File) -> str:
    """Return the speaker of a VCTK clip, or "" for a clip of another corpus."""
    match = _CLIP.search(audio.path)
    return match[1] if match else ""


def one_microphone(audio: list[File]) -> list[File]:
    """Return the clips with only the first of two microphones, since the second is missing for some speakers."""
    paths = {file.path for file in audio if "_mic1." in file.path}
    return [
        f for f in audio if not ("_mic2." in f.path and vctk_speaker(f) and f.path.replace("_mic2.", "_mic1.") in paths)
    ]


def without_microphone(audio: File) -> str:
    return re.sub(r"_mic[12](?=\.\w+$)", "", audio.path) if "_mic" in audio.path and vctk_speaker(audio) else audio.path
