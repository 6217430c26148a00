"""ACE-Step's manifests, of songs or of tensors, decide which files of their folders belong to the corpus."""

import posixpath
from collections.abc import Iterable, Mapping

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.paths import parents
from polycorpus.reports import Skip


def take_manifest_folders(files: Unclaimed, media: Iterable[File], named: Mapping[File, Iterable[File]]) -> None:
    """Take the media that a manifest names, and take and report those that a manifest above them leaves out."""
    folders = {posixpath.dirname(manifest.path): manifest for manifest in named}
    for listed in named.values():
        files.take(listed)
    for file in media:
        if not folders or file not in files:
            continue
        manifest = next((folders[folder] for folder in parents(file.path) if folder in folders), None)
        if manifest is not None:
            files.take([file])
            files.report(Skip(file.name, "not in the manifest", f"to use it, add it to {manifest.name}", fault=False))
