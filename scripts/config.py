"""`--config run.yaml`: the defaults of a command's flags, as a file."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import NoneType
from typing import Any, get_args

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from polycorpus.errors import OptionError
from polycorpus.options import OptionTypeError, alternatives
from polycorpus.scripts.flags import Flag, Form

_TRUTH_WORDS = {"true": "true", "yes": "true", "on": "true", "false": "false", "no": "false", "off": "false"}
_NULLS = ("", "~", "null", "Null", "NULL")
_MOST_VALUES = 100_000  # aliases can make a small file stand for billions
_DEEPEST = 20


class Config:
    """Gives each value as the text that its flag would get. YAML would take `no` for false, and `1e-5` for text."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._values_read = 0
        try:
            root = yaml.compose(Path(path).read_bytes(), yaml.BaseLoader)
        except OSError as error:
            raise OptionError(f"Cannot read --config {path}: {error.strerror}.") from error
        except (yaml.YAMLError, RecursionError) as error:
            raise OptionError(f"--config {path} is not YAML: {' '.join(str(error).split())}") from error
        if not isinstance(root, MappingNode):
            raise OptionError(f"--config {path} must hold lines of `flag: value`.")
        self._nodes = self._members(root, are_flags=True)

    @property
    def names(self) -> list[str]:
        """Its keys, with underscores."""
        return list(self._nodes)

    def place(self, name: str) -> str:
        """Return where a key is, for a message."""
        return self._place(self._nodes[name])

    def texts(self, flag: Flag) -> list[str]:
        """Return what the file gives for a flag. That is nothing if the key is missing or null."""
        node = self._nodes.get(flag.name)
        if node is None or _is_null(node):
            return []
        if flag.is_list:
            items = node.value if isinstance(node, SequenceNode) else [node]
            return [self._text(flag.name, item) for item in items]
        if self._takes_json(flag, node):
            is_text = flag.field is not None and all(each in (str, bool, NoneType) for each in _leaves(flag.hint))
            return [json.dumps(self._nested(node, is_text))]
        text = self._text(flag.name, node)
        if flag.form is Form.OPTIONAL and not _is_quoted(node):
            text = _TRUTH_WORDS.get(text.lower(), text)
        return [text]

    def _takes_json(self, flag: Flag, node: Node) -> bool:
        if isinstance(node, ScalarNode):
            return False
        if flag.field is None:  # `TrainingArguments` takes its dicts as text
            return isinstance(node, MappingNode)
        return alternatives(flag.hint) != [str]

    def _text(self, name: str, node: Node) -> str:
        if not isinstance(node, ScalarNode):
            raise OptionTypeError(f"{self._place(node)}: `{name}` takes one value. Put it in quotes if it is text.")
        return os.path.expanduser(node.value) if node.value.startswith("~/") else node.value  # as a shell would

    def _nested(self, node: Node, is_text: bool, depth: int = 0) -> Any:
        """Return a list or a dict. Only what JSON would write so is a number or a truth value there: `007` is text."""
        self._values_read += 1
        if self._values_read > _MOST_VALUES or depth > _DEEPEST:
            raise OptionError(f"{self._place(node)}: this value is too large, or holds itself.")
        if isinstance(node, MappingNode):
            return {name: self._nested(each, is_text, depth + 1) for name, each in self._members(node).items()}
        if isinstance(node, SequenceNode):
            return [self._nested(each, is_text, depth + 1) for each in node.value]
        if _is_null(node):
            return None
        if not (is_text or _is_quoted(node) or node.value in ("NaN", "Infinity")):
            with suppress(ValueError):
                return json.loads(node.value.lower())
        return node.value

    def _members(self, mapping: MappingNode, *, are_flags: bool = False) -> dict[str, Node]:
        members: dict[str, Node] = {}
        for key, node in mapping.value:
            name = self._text("a key", key)
            if are_flags:
                name = name.lstrip("-").replace("-", "_")
            if name in members:
                raise OptionError(f"{self._place(key)}: `{name}` is given twice.")
            members[name] = node
        return members

    def _place(self, node: Node) -> str:
        return f"{self.path}, line {node.start_mark.line + 1}"


def _is_quoted(node: Node) -> bool:
    return isinstance(node, ScalarNode) and bool(node.style)


def _is_null(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.style and node.value in _NULLS


def _leaves(hint: Any) -> Iterator[Any]:
    """Yield the plain types that a hint is made of."""
    if not get_args(hint):
        yield hint
    for each in get_args(hint):
        yield from _leaves(each)
