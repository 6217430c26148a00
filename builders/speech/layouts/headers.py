"""Telling a table's layout from its columns."""

from collections.abc import Mapping
from dataclasses import replace

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES

MANIFEST_SUFFIXES = (*TABLE_SUFFIXES, ".txt", ".list")


def as_written(file: File) -> File:
    """Return the file without `transform=` and `path_pattern=`, for a layout that is known by its own columns."""
    options = file.columns
    if options is None or (options.transformer is None and options.pattern is None):
        return file
    plain = replace(options, transform=None, path_pattern=None)
    plain.kept = options.kept
    return replace(file, columns=plain)


def with_columns(file: File, found: Mapping[str, str]) -> File:
    """Return the file as if `columns=` had also named these."""
    if not found or file.columns is None:
        return file
    given = file.columns.given if isinstance(file.columns.given, Mapping) else {}
    options = replace(file.columns, given={**given, **found}, _headers={})
    options.kept, options.media_name = file.columns.kept, file.columns.media_name
    return replace(file, columns=options)
