"""JSON arrays, JSON Lines and single JSON objects, read one value at a time."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from polycorpus.builders.corpus.file import File, has_surrogates
from polycorpus.builders.formats.streams import MAX_LINE_BYTES
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
MAX_VALUE_BYTES = MAX_LINE_BYTES
MAX_ITEMS = 2**24  # in one value; decoded, `{},` takes 70 bytes
MAX_NESTING = 100  # well short of where pickling a record for a worker would fail
_TOO_DEEP = ("JSON nested too deeply", f"over the limit of {MAX_NESTING} levels")
_BLOCK = 2**20
_SPACE = re.compile(r"[\s\ufeff]*")
_OPEN_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+\\?\Z', re.DOTALL)  # one that the end of the buffer has cut
_ESCAPED_SURROGATE = re.compile(r"\\u[dD]")
_NOT_MARKS = bytes(set(range(256)) - set(b'"[]{},'))
_DECODER = json.JSONDecoder(strict=False)


def read_json(file: File) -> Iterator[tuple[str, Any] | Skip]:
    """Yield each value with its place: "name:LINE" in JSON Lines, "name#NUMBER" otherwise, both counted from 1.

    A broken line is a `Skip`. A broken array raises, since nothing after the fault can be trusted.
    """
    with file.open_text() as text:
        values = Values(text)
        in_array = values.peek() == "["
        if in_array or file.suffix == ".json":
            for number, (value, spelling) in enumerate(values.array() if in_array else values.sequence(), 1):
                yield checked_entry(f"{file.name}#{number}", value, spelling)
            return
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            try:
                if len(line) > MAX_ITEMS:
                    _Extent().ends_within(line.lstrip())
                yield checked_entry(f"{file.name}:{number}", _DECODER.decode(line), line)
            except BadRecord as error:
                yield Skip(f"{file.name}:{number}", error.reason, error.detail)
            except RecursionError:
                yield Skip(f"{file.name}:{number}", *_TOO_DEEP)
            except ValueError as error:
                yield Skip(f"{file.name}:{number}", "broken JSON", str(getattr(error, "msg", error)))


def read_document(file: File) -> list[Any]:
    """Return the values of a small JSON file, an array's one by one. Raises `BadRecord` if any is unusable."""
    values = []
    for entry in read_json(file):
        if isinstance(entry, Skip):
            raise BadRecord(entry.reason, entry.detail, entry.source)
        values.append(entry[1])
    return values


def checked_entry(place: str, value: Any, spelling: str) -> tuple[str, Any] | Skip:
    """Return a value with its place, or a `Skip` if no row could hold it. `spelling` is its JSON text."""
    if spelling.count("[") + spelling.count("{") > MAX_NESTING and _is_too_deep(value):
        return Skip(place, *_TOO_DEEP)
    if _ESCAPED_SURROGATE.search(spelling) and has_surrogates(json.dumps(value, ensure_ascii=False)):
        return Skip(place, "text that is not valid Unicode", "it holds half of an escaped character")
    return place, value


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        level = [child for some in children for child in some if isinstance(child, (dict, list))]
        if not level:
            return False
    return True


class _Extent:
    """Follows a long value to its end without decoding it, and raises as soon as it is over a limit."""

    def __init__(self) -> None:
        self.size = self.items = self.depth = self.quotes = 0
        self.escape = b""

    def ends_within(self, text: str) -> bool:
        """Take the next stretch of the value's text, and return whether the value ends in it."""
        return any(self._scan(text[start : start + _BLOCK].encode()) for start in range(0, len(text), _BLOCK))

    def _scan(self, block: bytes) -> bool:
        self.size += len(block)
        if self.escape or b"\\" in block:
            block = (self.escape + block).replace(b"\\\\", b"").replace(b'\\"', b"")
            self.escape = b"\\" if block.endswith(b"\\") else b""
        marks = np.frombuffer(block.translate(None, _NOT_MARKS), np.uint8)
        quotes = self.quotes + np.cumsum(marks == ord('"'), dtype=np.int32)
        marks = marks[quotes % 2 == 0] | 0x20  # outside strings, with square brackets as curly ones
        steps = (marks == ord("{")).astype(np.int8) - (marks == ord("}"))
        depths = self.depth + np.cumsum(steps, dtype=np.int32)
        ends = np.flatnonzero(depths <= 0)
        self.items += marks[: ends[0] if len(ends) else None].tobytes().count(b",")
        if self.items > MAX_ITEMS:
            raise BadRecord("JSON value too large", f"over the limit of {MAX_ITEMS:,} items")
        self.quotes = int(quotes[-1]) if len(quotes) else self.quotes
        self.depth = int(depths[-1]) if len(depths) else self.depth
        ended = len(ends) > 0 or not (self.depth or self.quotes % 2)
        if self.size > MAX_VALUE_BYTES and not ended:
            raise BadRecord("JSON value too large", f"over the limit of {MAX_VALUE_BYTES:,} bytes")
        return ended


class Values:
    """The standard decoder over a sliding buffer.

    ijson refuses the NaN that Python and pandas write, and takes quadratic time over a long string.
    """

    def __init__(self, text: IO[str]) -> None:
        self.text = text
        self.buffer = ""
        self.position = 0  # in the buffer
        self.lines_before = 0  # the buffer's start

    def sequence(self) -> Iterator[tuple[Any, str]]:
        while self.peek():
            yield self.value()

    def array(self) -> Iterator[tuple[Any, str]]:
        self.position += 1
        while self.peek() != "]":
            yield self.value()
            if self.peek() == ",":
                self.position += 1
            elif self.peek() != "]":
                raise self.broken_at("Expecting ',' or ']'", self.position)
        self.position += 1
        if self.peek():
            raise self.broken_at("Extra data after the array", self.position)

    def peek(self) -> str:
        """Return the next character that is not white space; "" at the end."""
        while True:
            space = _SPACE.match(self.buffer, self.position)
            self.position = space.end() if space else self.position
            if self.position < len(self.buffer) or not self._refill():
                return self.buffer[self.position : self.position + 1]

    def value(self) -> tuple[Any, str]:
        """Return the next value, and its text."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self.buffer, self.position)
            except RecursionError:
                raise BadRecord(*_TOO_DEEP) from None
            except json.JSONDecodeError as error:
                may_go_on = len(self.buffer) - error.pos < 16 or _OPEN_STRING.match(self.buffer, error.pos)
                broken = self.broken_at(error.msg, error.pos)
                if not (may_go_on and self._refill()):
                    raise broken from None
            except ValueError as error:
                raise self.broken_at(str(error), self.position) from None
            else:
                # A number near the end of the buffer may have more digits.
                length = end - self.position
                if len(self.buffer) - end > 2 or not self._refill():
                    self.position += length
                    return value, self.buffer[self.position - length : self.position]

    def _refill(self) -> bool:
        more = self.text.read(_BLOCK)
        if not more:
            return False
        self.lines_before += self.buffer.count("\n", 0, self.position)
        is_long = len(self.buffer) - self.position >= _BLOCK
        self.buffer, self.position = self.buffer[self.position :] + more, 0
        if not is_long:
            return True
        extent = _Extent()  # decoding a long value anew after each block would take quadratic time
        if not extent.ends_within(self.buffer):
            held = bytearray(self.buffer.encode())
            while more := self.text.read(_BLOCK):
                held += more.encode()
                if extent.ends_within(more):
                    break
            self.buffer = held.decode()
        return True

    def broken_at(self, message: str, position: int) -> BadRecord:
        line = self.lines_before + self.buffer.count("\n", 0, position) + 1
        return BadRecord("broken JSON", f"{message} at line {line}")
