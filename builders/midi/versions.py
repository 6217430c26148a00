"""Files whose names show that they are versions of one piece, as in POP909, ASAP and the Lakh collection."""

import posixpath
import re
from collections.abc import Iterable

from polycorpus.builders.corpus.file import format_suffix
from polycorpus.errors import OptionError

PIECE_COLUMN = "piece"
_VERSION_WORD = "(?:v|ver|version|take|chunk|seg|segment)[ _.-]?"
_MIDITOK_CHUNK = r"_t\d+_\d+"  # its track and its number
_VERSION = re.compile(rf"(?:[ _.-]\(?{_VERSION_WORD}\d{{1,3}}\)?|{_MIDITOK_CHUNK})$")
_NUMBERED = re.compile(r"\.\d{1,3}$")  # only beside the same name without a number: it may count movements
_VERSION_FOLDERS = ("versions", "takes", "performances")
_SCORES = ("midi_score", "score")  # the other files of its folder are its performances
_ANY_SIGN = re.compile(rf"{_VERSION_WORD}\d|_t\d|\.\d|versions|takes|performances|score")  # a quick first test
_MANY = 5  # one held-out piece in so many


def piece_names(names: Iterable[str]) -> dict[str, str]:
    """Return the piece of each file: a name that all its versions share.

    >>> names = ["001/001.mid", "001/versions/001-v2.mid", "bwv_846/midi_score.mid", "bwv_846/Shi05M.mid"]
    >>> list(piece_names(names).values())
    ['001/001', '001/001', 'bwv_846', 'bwv_846']
    """
    paths = {name: _without_suffix(name.lower()) for name in names}
    known = set(paths.values())
    scored = {folder for folder, stem in map(posixpath.split, known) if folder and stem in _SCORES}
    pieces = {}
    for name, path in paths.items():
        folder, stem = posixpath.split(path)
        if posixpath.basename(folder) in _VERSION_FOLDERS:
            folder = posixpath.dirname(folder)
        piece = posixpath.join(folder, _VERSION.sub("", stem))
        unnumbered = _NUMBERED.sub("", piece)
        if unnumbered in known:
            piece = unnumbered
        pieces[name] = folder if folder in scored else piece
    return pieces


def refuse_divided_versions(train: list[str], validation: list[str]) -> None:
    """Raise if the names show that many of the held-out files are versions of files in train."""
    if not _ANY_SIGN.search("\n".join([*train, *validation]).lower()):
        return
    pieces = piece_names([*train, *validation])
    trained = {pieces[name]: name for name in train}
    divided = [name for name in validation if trained.get(pieces[name], name) != name]
    if len(divided) > 1 and _MANY * len(divided) >= len(validation):
        raise OptionError(
            f"By their names, {len(divided)} of the {len(validation)} pieces that validation_fraction holds out are "
            f"versions of pieces in train, such as {divided[0]} and {trained[pieces[divided[0]]]}. To keep the "
            f'versions of a piece together, pass group_by="{PIECE_COLUMN}". If they are different pieces, pass '
            "near_duplicates=False."
        )


def _without_suffix(name: str) -> str:
    suffix = format_suffix(name)
    return name[: name.rindex(suffix)] if suffix in (".mid", ".midi", ".kar") else name
