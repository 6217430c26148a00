"""TTML and DFXP subtitles. ttconv reads them, since pysubs2 knows neither `dur` nor ticks nor frames."""

import math
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from polycorpus.builders.formats.cue import Cue

if TYPE_CHECKING:
    from ttconv.model import ContentElement

_NAMESPACE = "http://www.w3.org/ns/ttml"
_DRAFT_NAMESPACE = re.compile(r"http://www\.w3\.org/2006/\d\d/ttaf1")
_AGENT = f"{{{_NAMESPACE}#metadata}}agent"
_ROLE = f"{{{_NAMESPACE}#metadata}}role"
_ID = "{http://www.w3.org/XML/1998/namespace}id"
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_TIME = re.compile(r"\d+(?:\.\d+)?(?:h|ms?|s|f|t)|\d{2,}:\d\d:\d\d(?:\.\d+|:\d{2,})?")
_LOOSE_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d+)?)")


def ttml_cues(text: str, name: str) -> list[Cue]:
    """Return a cue for each paragraph. Raises `ValueError` or `ParseError` if the text is not TTML."""
    from ttconv.imsc.reader import to_model

    root = ElementTree.fromstring(_DRAFT_NAMESPACE.sub(_NAMESPACE, text.strip()))
    if root.tag == "tt":
        for element in root.iter():
            element.tag = element.tag if element.tag.startswith("{") else f"{{{_NAMESPACE}}}{element.tag}"
    if root.tag != f"{{{_NAMESPACE}}}tt":
        raise ValueError("it is XML, but not TTML")
    _prepare(root)
    document = to_model(ElementTree.ElementTree(root))
    body = document.get_body() if document else None
    spans = _paragraphs(body, 0.0, math.nan) if body is not None else ()
    return [Cue(f"{name}#{number}", *span) for number, span in enumerate(spans, 1)]


def _prepare(root: ElementTree.Element) -> None:
    """Mend the times that ttconv would pass over, and write in the speakers, which it does not read."""
    names = {agent.get(_ID): " ".join("".join(agent.itertext()).split()) for agent in root.iter(_AGENT)}
    root.attrib.setdefault(_LANGUAGE, "")  # or it logs a warning
    for element in root.iter():
        for key in element.attrib.keys() & {"begin", "end", "dur"}:
            element.set(key, _standard_time(element.attrib[key].strip()))
        if element.get(_ROLE) in ("x-translation", "x-roman"):  # Apple's lyrics have these beside the words
            element.text, element[:] = "", []
        agent = element.get(_AGENT)
        if agent and element.tag.endswith(("}p", "}span")):
            element.text = f"[{names.get(agent) or agent}]: {element.text or ''}"


def _standard_time(time: str) -> str:
    if _TIME.fullmatch(time):
        return time
    loose = _LOOSE_TIME.fullmatch(time)
    if loose is None:
        raise ValueError(f"{time[:40]!r} is not a time like 00:01:02.500")
    hours, minutes, seconds = (float(part.replace(",", ".")) for part in loose.groups("0"))
    return f"{3600 * hours + 60 * minutes + seconds:.3f}s"


def _paragraphs(element: "ContentElement", origin: float, limit: float) -> Iterator[tuple[float, float, list[str]]]:
    """Yield each paragraph's start, end and lines. An element's times count from its parent's start, `origin`."""
    from ttconv.model import P

    start = origin + float(element.get_begin() or 0)
    end = limit if element.get_end() is None else origin + float(element.get_end())
    if not isinstance(element, P):
        for child in element:
            yield from _paragraphs(child, start, end)
        return
    timed = [child for child in element if child.get_end() is not None]
    if timed and element.get_begin() is None:  # only its words have times
        if element.get_end() is None:
            end = start + float(max(child.get_end() for child in timed))
        start += float(min(child.get_begin() or 0 for child in timed))
    yield round(start, 6), round(end, 6), _text(element).split("\n")


def _text(element: "ContentElement") -> str:
    """Return an element's text, with a new line for each `<br>`, and without the readings that ruby adds."""
    from ttconv.model import Br, Rp, Rt, Rtc, Text

    if isinstance(element, Text):
        return re.sub(r"\s+", " ", element.get_text())
    if isinstance(element, Br):
        return "\n"
    return "" if isinstance(element, Rt | Rtc | Rp) else "".join(map(_text, element))
