"""Telling the layouts of a vision corpus from its files."""

from functools import partial

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.manifests import find_manifests
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.formats.archives.shards import SHARD_SUFFIX
from polycorpus.builders.vision.layouts import coco, keyed, shards, sidecars, table, vqa
from polycorpus.builders.vision.layouts.documents import first_members
from polycorpus.builders.vision.reader import Reader
from polycorpus.builders.vision.skim import Skimmed, always
from polycorpus.errors import BadRecord, TransientError

_NEEDS = (
    "a table needs `messages` or `conversations`, `question` and `answer`, or `image` and `caption`; "
    'or say which is which, as in columns={"image": "its name", "caption": "its name"}'
)


def find_sources(reader: Reader, listed: list[File]) -> list[Source]:
    tars = [file for file in listed if file.suffix == SHARD_SUFFIX]
    others = [file for file in listed if file.suffix != SHARD_SUFFIX]
    loose = sidecars.Loose(others + sidecars.unlisted_media(others, reader.finder.files))
    tables = shards.other_than_accounts(coco.other_than_shapes(loose.tables), tars)
    halves = vqa.VQAFiles()
    layout_of = partial(_layout_of, reader, halves)
    layouts, skips = find_manifests(tables, layout_of, _NEEDS, required=not (loose.has_samples or tars))
    manifests = [source for source in layouts.values() if source] + halves.sources(reader)
    if manifests and tars:  # a manifest may name their members, in any order
        members = [member for tar in tars for member in reader.finder.files.add(tar.path, unpack=True)]
        return find_sources(reader, [*loose.files, *members])
    skips += loose.lone_texts()
    return [
        *manifests,
        *shards.sources(reader, tars),
        *loose.sources(reader, manifests),
        *([Skimmed("", partial(iter, skips), is_plain=always)] if skips else []),
    ]


def _layout_of(reader: Reader, halves: vqa.VQAFiles, file: File) -> Source | None:
    """None for a file that is read together with another."""
    try:
        for member in first_members(file) if file.suffix == ".json" and not is_note(file) else ():
            if halves.take(file, member):
                return None
            if source := coco.source(reader, file, member) or keyed.source(reader, file, member):
                return source
    except TransientError:
        raise
    except BadRecord:  # read as a table, it gives its true fault, or the records before that
        pass
    return table.source(reader, file)
