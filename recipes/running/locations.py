"""The values of flags that name files, as run.yaml holds them: absolute, and without credentials."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

SECRETS = ("token", "hub_token", "storage_options")
# A password may hold a slash, as those of S3 do. Digits before a slash are a port.
_LOGIN = re.compile(r"(?:(?<=http://)|(?<=https://))[^/\s]*@|(?<=://)[^/\s:*\[]*:(?!\d+/|:)\S*@")
_QUERY = re.compile(r"\?[^\s/?]*=\S*")
_FUNCTION = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")
_NAMED = re.compile(r"([^=/:]+=)(.+)")


class Location(str):
    """What was typed for a flag that names files: a path, a URL, `A,B`, `NAME=A,NAME=B`, `file.py:name` or JSON."""


def absolute(location: str) -> str:
    """Make each local path in it absolute. A name that no file has, such as a model's on the Hub, stays as it is."""
    return _map_paths(location, _absolute_path)


def without_credentials(location: str) -> Location:
    """Take the user, the password and the query out of each URL in it.

    >>> without_credentials("zip://*::https://me:key@host/a.zip?signature=1")
    'zip://*::https://host/a.zip'
    >>> without_credentials("a=hf://datasets/me/a@v2,b=s3://a/b?.mid")
    'a=hf://datasets/me/a@v2,b=s3://a/b?.mid'
    """
    return Location(_map_paths(location, _public_url))


def _absolute_path(path: str) -> str:
    function = _FUNCTION.fullmatch(path)
    if function and os.path.isfile(function["file"]):
        return f"{os.path.abspath(function['file'])}:{function['name']}"
    chain, separator, last = path.rpartition("::")
    is_local = "://" not in last and (os.path.exists(last) or "*" in last)
    return chain + separator + os.path.abspath(last) if is_local else path


def _public_url(path: str) -> str:
    return "::".join(_QUERY.sub("", _LOGIN.sub("", part)) if "://" in part else part for part in path.split("::"))


def _map_paths(location: str, change: Callable[[str], str]) -> str:
    if os.path.exists(location) or _FUNCTION.fullmatch(location):
        return change(str(location))
    with suppress(ValueError):
        stored = json.loads(location)
        if isinstance(stored, list | dict):
            changed = _map_json(stored, change)
            return str(location) if changed == stored else json.dumps(changed, ensure_ascii=False)
    # A comma within a URL's password or query starts no new item.
    items = re.split(r",(?=[^,]*://)" if _public_url(location) != location else ",", location)
    return ",".join(_map_item(item, change) for item in items)


def _map_item(item: str, change: Callable[[str], str]) -> str:
    named = None if os.path.exists(item) else _NAMED.fullmatch(item)
    return named[1] + change(named[2].strip()) if named else change(item.strip())


def _map_json(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_map_json(each, change) for each in value]
    if isinstance(value, dict):
        kept = {key: each for key, each in value.items() if key not in SECRETS}
        return {key: each if key in ("name", "where") else _map_json(each, change) for key, each in kept.items()}
    return change(value) if isinstance(value, str) else value
