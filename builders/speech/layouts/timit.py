"""TIMIT: `TRAIN/DR1/FCJF0/SA1.TXT` holds the first and last sample of `SA1.WAV`, and then the sentence."""

import re

from polycorpus.builders.corpus.file import File

_CLIP = re.compile(r"/([fm][a-z]{3}\d)/s[axi]\d+\.\w+\Z", re.IGNORECASE)
_TEXT = re.compile(r"\d+ \d+ (.+)")


def is_timit(audio: File) -> bool:
    return bool(_CLIP.search(audio.path))


def timit_cells(audio: File, text: str) -> dict[str, str]:
    """Return the speaker and the text, or nothing for a clip of another corpus."""
    clip, sentence = _CLIP.search(audio.path), _TEXT.fullmatch(text)
    return {"speaker": clip[1], "text": sentence[1]} if clip and sentence else {}
