"""Telling a failure of the disk or the network, which may pass, from a fault in what a file holds."""

import errno

from polycorpus.errors import BadRecord, TransientError

# These follow from a path, or from a seek to where a damaged header points.
_LASTING = (errno.EINVAL, errno.EOVERFLOW, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP, errno.ENOENT)


def passing_cause(error: BaseException | None) -> OSError | None:
    """Return the system's error behind `error`, if it may pass. Libraries reword it: zipfile calls it "not a zip file".

    Decoders raise `OSError` for damage too, but with no error number.
    """
    while error is not None and not type(error).__module__.startswith("av."):  # FFmpeg's numbers describe content
        if isinstance(error, TimeoutError | ConnectionError | PermissionError):
            return error
        if isinstance(error, OSError) and error.errno and error.errno not in _LASTING:
            return error
        error = error.__cause__ or error.__context__
    return None


def read_failure(error: Exception, name: str) -> BadRecord:
    """Return what to raise for an error in opening or reading the file `name`."""
    cause = passing_cause(error)
    if cause:
        return TransientError("unreadable file", cause.strerror or str(cause), name)
    reason = "missing file" if isinstance(error, FileNotFoundError) else "unreadable file"
    return BadRecord(reason, getattr(error, "strerror", None) or str(error), name)
