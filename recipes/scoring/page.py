"""The page of an evaluation: one HTML file that loads nothing. Jinja escapes all that goes into it."""

import base64
import io
import os
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from polycorpus.errors import BadRecord, CorpusError
from polycorpus.media.image import read_image
from polycorpus.recipes.metrics.answers import normalise_answer
from polycorpus.recipes.metrics.base import Example
from polycorpus.recipes.scoring.tables import Table

_MOST_ROWS = 100  # of each list
_MOST_WORDS = 600  # of a text
_THUMBNAIL = (160, 160)


class ChangedRow(NamedTuple):
    example: Example
    baseline: Example | None
    values: list[str]  # of the metric: the baseline's if there is one, and the model's


def write_page(
    path: str | os.PathLike[str], tables: Sequence[Table], notes: Sequence[str], lists: Mapping[str, list[ChangedRow]]
) -> Path:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"marked_words": _marked_words, "thumbnail": _thumbnail, "shown": _shown}
    page = environment.get_template("page.jinja").render(tables=tables, notes=notes, lists=lists, most=_MOST_ROWS)
    return write_text(path, page)


def write_text(path: str | os.PathLike[str], text: str) -> Path:
    """Write a file, making its folder if need be."""
    target = Path(path).expanduser()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise CorpusError(f"Cannot write {target}: {error.strerror}.") from error
    return target


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_shown, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _marked_words(example: Example) -> list[tuple[str, bool]]:
    """Return the words of a prediction, each with whether the reference lacks it there."""
    words, right = (_shown(each).split()[:_MOST_WORDS] for each in (example.prediction, example.reference))
    if not isinstance(example.prediction, str) or len(set(example.references)) > 1:
        return [(word, False) for word in words]
    said, wanted = ([normalise_answer(word) for word in each] for each in (words, right))
    matcher = SequenceMatcher(None, said, wanted, autojunk=False)
    shared = {start + step for start, _, size in matcher.get_matching_blocks() for step in range(size)}
    return [(word, place not in shared) for place, word in enumerate(words)]


def _thumbnail(example: Example) -> str:
    """Return the example's picture as a data URL, or "" if it has none that can still be read."""
    if example.picture is None:
        return ""
    try:
        cell = example.picture()
        if cell is None:
            return ""
        picture = read_image(cell).copy()
    except (BadRecord, OSError):
        return ""
    picture.thumbnail(_THUMBNAIL)
    saved = io.BytesIO()
    picture.save(saved, "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(saved.getvalue()).decode()}"
