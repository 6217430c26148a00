"""`path_pattern=`: columns from a file's path."""

import re

from polycorpus.errors import BadRecord, OptionError

NO_MATCH = "path that does not match path_pattern"
_TOKEN = re.compile(r"(\{[^{}/]*\}|\*\*/|\*\*|\*)")
_WILDCARDS = {"**/": "(?:[^/]+/)*?", "**": ".*?", "*": "[^/]*?"}
_REST = r"(?:/.*|\.[A-Za-z0-9]+(?:\.(?:gz|bgz|zst|bz2|xz))?)?"  # deeper folders, or the file's suffix
_ARCHIVE = re.compile(r"(?<![^/])([^/]+?)\.(?:zip|tar(?:\.\w+)?|tgz|tbz2|txz)/(?:\1/)?", re.IGNORECASE)


class PathPattern:
    """A path in which `{name}` makes a column, `*` is any text within one name, and `**` is any folders.

    >>> PathPattern("{composer}/*").columns("bach.zip/bach/fugues/1.mid")
    {'composer': 'bach'}
    >>> PathPattern("**/{speaker}_{take}").columns("day 1/ann_07.wav")
    {'speaker': 'ann', 'take': '07'}
    """

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.names: list[str] = []
        expression = ""
        for token in _TOKEN.split(pattern.replace("\\", "/").removeprefix("./").strip("/")):
            if token in _WILDCARDS:
                expression += _WILDCARDS[token]
            elif _TOKEN.fullmatch(token):
                self.names.append(token[1:-1].strip())
                expression += "([^/]+?)"
            elif "{" in token or "}" in token:
                raise OptionError(f"path_pattern={pattern!r} has a brace without its partner.")
            else:
                expression += re.escape(token)
        if not self.names or not all(self.names) or len(set(self.names)) < len(self.names):
            raise OptionError(f'path_pattern={pattern!r} must name each column once, as in "{{speaker}}/*".')
        self._expression = re.compile(expression + _REST, re.IGNORECASE | re.DOTALL)

    def columns(self, name: str) -> dict[str, str]:
        """Return the columns of a path below `data_dir`. An archive counts as a folder of its name.

        Raises:
            BadRecord: The path does not match.
        """
        match = self._expression.fullmatch(_ARCHIVE.sub(r"\1/", name)) or self._expression.fullmatch(name)
        if match is None:
            raise BadRecord(NO_MATCH, f"{self.pattern!r} is compared with the path below data_dir", name)
        return dict(zip(self.names, match.groups(), strict=True))
