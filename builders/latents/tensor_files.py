"""Reading one sample from a `.pt` or `.safetensors` file."""

import json
import pickle
import warnings
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import safetensors.torch
import torch

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.streams import allowed_bytes, drain
from polycorpus.errors import BadRecord
from polycorpus.media.lfs import refuse_lfs_pointer
from polycorpus.rows.latents import load_metadata
from polycorpus.rows.tensors import MAX_SAMPLE_BYTES

_MAX_HEADER_BYTES = 2**24
_MAX_PICKLE_BYTES = 2**26  # all that is not a tensor


def read_sample(file: File, *, values: bool = True) -> Mapping[str, Any]:
    """Return the tensors by name, and `metadata`. Without `values` they have only their shapes, which is quick."""
    file.check_size(MAX_SAMPLE_BYTES)
    with file.open() as stream:
        refuse_lfs_pointer(stream.read(64))
        stream.seek(0)
        try:
            sample = _read_safetensors(stream, values) if file.suffix == ".safetensors" else _read_pt(stream, values)
        except (BadRecord, MemoryError, OSError):
            raise
        except pickle.UnpicklingError as error:
            detail = "it is broken, or holds objects that only running its code would rebuild; save plain tensors"
            raise BadRecord("refused by weights_only=True", detail) from error
        except Exception as error:  # a damaged pickle fails in any way at all
            detail = f"broken or cut off ({type(error).__name__}: {str(error).partition('. ')[0][:120]})"
            raise BadRecord("unreadable tensor file", detail) from error
    if not isinstance(sample, Mapping):
        raise BadRecord("missing key", f"it holds a {type(sample).__name__}, not a dict of tensors", file.name)
    return sample


def _check_records(stream: IO[bytes], *, checksums: bool) -> None:
    """Check a .pt file as a zip archive: torch trusts its sizes, and writes checksums but never compares them."""
    with zipfile.ZipFile(stream) as archive:
        records = archive.infolist()
        stored, size = sum(each.compress_size for each in records), sum(each.file_size for each in records)
        pickled = sum(each.file_size for each in records if each.filename.endswith(".pkl"))
        tensor_limit = min(MAX_SAMPLE_BYTES, allowed_bytes(stored))
        for what, found, limit in (("content", size, tensor_limit), ("plain values", pickled, _MAX_PICKLE_BYTES)):
            if found > limit:
                raise BadRecord("file too large", f"{found:,} bytes of {what}, over the limit of {limit:,}")
        for record in records:
            if checksums and record.CRC:  # torch can be told to write none
                with archive.open(record) as content:
                    drain(content)


def _read_pt(stream: IO[bytes], values: bool) -> Any:
    if stream.read(4) == b"PK\3\4":
        _check_records(stream, checksums=values)
    stream.seek(0)
    with warnings.catch_warnings(action="ignore"):  # on pickle protocols, before the error that we report
        return torch.load(stream, map_location="cpu" if values else "meta", weights_only=True)


def _read_safetensors(stream: IO[bytes], values: bool) -> dict[str, Any]:
    # The library gives the metadata only for a local path. The format: a length, then so many bytes of JSON.
    header = json.loads(stream.read(min(int.from_bytes(stream.read(8), "little"), _MAX_HEADER_BYTES)))
    notes = header.get("__metadata__") or {}
    if "metadata" in notes:
        metadata = load_metadata(notes["metadata"])
    else:
        metadata = {name: text for name, text in notes.items() if name != "format"}
    if values:
        stream.seek(0)
        tensors = safetensors.torch.load(stream.read())
    else:
        shapes = {name: entry["shape"] for name, entry in header.items() if name != "__metadata__"}
        tensors = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
    return {**tensors, "metadata": metadata}
