"""The page, as an object that a notebook shows. Jinja escapes all that goes into it."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from polycorpus.errors import CorpusError


class Preview:
    """What `show` returns. `html` is the whole page, and `summary` its figures, warnings and skips as JSON values."""

    def __init__(self, summary: dict[str, Any], **drawn: Any) -> None:
        self.summary = summary
        self._drawn = drawn

    @property
    def html(self) -> str:
        return self._render("page.jinja")

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the page, making its folder if need be."""
        target = Path(path).expanduser()
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(self.html, encoding="utf-8")
        except OSError as error:
            raise CorpusError(f"Cannot write {target}: {error.strerror}.") from error
        return target

    def _repr_html_(self) -> str:
        """Return the page's body for a notebook. Its styles reach nothing outside it."""
        return self._render("body.jinja")

    def __repr__(self) -> str:
        return self._render("summary.jinja", escape=False).strip()

    def _render(self, template: str, *, escape: bool = True) -> str:
        page = _environment(escape).get_template(template).render(self.summary | self._drawn)
        return page.encode(errors="backslashreplace").decode()  # a file's name may hold lone surrogates


@cache
def _environment(escape: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=escape,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "percent": _percent, "counted": _counted, "hours": _hours}
    return environment


def _number(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")


def _percent(share: float) -> str:
    """Format a share. A little is never shown as nothing.

    >>> _percent(0), _percent(0.0001), _percent(0.256)
    ('0%', '<0.1%', '25.6%')
    """
    if share <= 0:
        return "0%"
    if share < 0.001:
        return "<0.1%"
    return f"{share:.1%}" if share < 1 else "100%"


def _hours(hours: float) -> str:
    if hours >= 1:
        return f"{_number(hours)} h"
    if hours >= 1 / 60:
        return f"{hours * 60:.1f} min"
    return f"{hours * 3600:.1f} s"


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
