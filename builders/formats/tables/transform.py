"""`transform=`: the user's function from a source record to records with our column names."""

from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from polycorpus.errors import BadRecord, OptionError

TransformFunction = Callable[[dict[str, Any]], Any]


class MissingColumn(OptionError):
    """The function asked a record for a column that it lacks."""


class Transform:
    """Calls the function, and checks its result. A lambda survives the plain `pickle` that takes files to workers."""

    def __init__(self, function: TransformFunction) -> None:
        self._function: TransformFunction | None = function
        self._pickled: bytes | None = None
        self._pickling_error = ""

    def __getstate__(self) -> dict[str, Any]:
        """Most workers read no table, so a function that cannot be pickled is an error only where it is called."""
        if self._pickled is None and not self._pickling_error:
            try:
                self._pickled = cloudpickle.dumps(self._function)
            except Exception as error:
                self._pickling_error = repr(error)
        return vars(self) | {"_function": None}

    def __call__(self, record: Mapping[str, Any], place: str) -> list[Mapping[str, Any]]:
        """Return the records that the function makes of the one at `place`. It may raise `BadRecord` to skip it."""
        function = self._loaded()
        try:
            result = function(dict(record))
        except BadRecord:
            raise
        except Exception as error:
            failure = f"transform raised {error!r} at {place}, which has the columns {', '.join(map(str, record))}."
            raise (MissingColumn if isinstance(error, KeyError) else OptionError)(failure) from error
        if result is None:
            return []
        records = list(result) if isinstance(result, list | tuple) else [result]
        for each in records:
            if not isinstance(each, Mapping):
                found = type(each).__name__
                raise OptionError(
                    f"transform must return a dict, a list of dicts or None, but gave {found} at {place}."
                )
        return records

    def _loaded(self) -> TransformFunction:
        if self._function is not None:
            return self._function
        if self._pickled is None:
            raise OptionError(f"transform cannot be sent to another process: {self._pickling_error}.")
        function: TransformFunction = cloudpickle.loads(self._pickled)
        self._function = function
        return function
