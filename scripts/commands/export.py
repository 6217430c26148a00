"""What `build --out` and `push` share: the size of a shard, and writing the build as files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from datasets import DatasetDict
from datasets.utils.py_utils import convert_file_size_to_int

from polycorpus.filtered import report_for_card
from polycorpus.hub.export import Export, Sharding, exported
from polycorpus.hub.outside import name_outside_files
from polycorpus.options import OptionTypeError, option


@dataclass(kw_only=True)
class ExportOptions:
    max_shard_size: str = option("500MB", "of a Parquet file's rows, before compression")

    def __post_init__(self) -> None:
        size = self.max_shard_size
        try:
            self.shard_bytes = int(size) if size.isdecimal() else convert_file_size_to_int(size)
        except ValueError:
            self.shard_bytes = 0
        if self.shard_bytes < 1:
            raise OptionTypeError(f"max_shard_size must be a size such as 500MB, not {size!r}.")


@contextmanager
def exported_build(
    data: DatasetDict,
    processor: Any,
    source: str | None,
    family: str | None,
    options: ExportOptions,
    cache_dir: str | None,
) -> Iterator[Export]:
    """Yield a build as files, with its processor, which was loaded from `source`."""
    outside = name_outside_files(data.values())
    summary = report_for_card(list(data.values()))
    with exported(data, summary, Sharding(options.shard_bytes), processor=processor, cache_dir=cache_dir) as export:
        is_hub_name = source is not None and source != "default" and not os.path.exists(source)
        export.model = source if is_hub_name else None
        export.family, export.outside = family, outside
        yield export
