"""Telling the layout of a speech corpus from its files."""

from collections.abc import Set
from functools import partial

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.manifests import find_manifests, is_note
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.formats.archives.shards import SHARD_SUFFIX
from polycorpus.builders.formats.tables.table import NotThisTable, read_table
from polycorpus.builders.speech.clips import RECORDING_SUFFIXES, ClipFinder
from polycorpus.builders.speech.layouts import commonvoice, lhotse
from polycorpus.builders.speech.layouts.kaldi import is_kaldi, kaldi_source
from polycorpus.builders.speech.layouts.librispeech import is_librispeech, read_librispeech
from polycorpus.builders.speech.layouts.libritts import is_libritts, is_libritts_book, read_libritts
from polycorpus.builders.speech.layouts.mls import is_mls, read_mls
from polycorpus.builders.speech.layouts.pipe_lists import is_pipe_list, pipe_list
from polycorpus.builders.speech.layouts.sidecars import SIDECAR_COLUMNS, Pairs
from polycorpus.builders.speech.layouts.table import Table, is_speech_table
from polycorpus.builders.speech.layouts.vctk import one_microphone
from polycorpus.builders.speech.layouts.webdataset import shard_sources
from polycorpus.builders.speech.options import SpeechOptions
from polycorpus.builders.speech.pairs import Pair, Sidecar, dailytalk_turn, find_sidecars
from polycorpus.builders.speech.subtitle_languages import SubtitleLanguages
from polycorpus.errors import BadRecord

_RECORDINGS = frozenset(RECORDING_SUFFIXES)
_BY_NAME = {"kaldi": is_kaldi, "librispeech": is_librispeech, "libritts": is_libritts, "mls": is_mls}
_BY_HEADER = {
    "cuts": lhotse.is_cuts,
    "recordings": lhotse.is_recordings,
    "table": is_speech_table,
    "supervisions": lhotse.is_supervisions,
}
_LISTS = {"librispeech": read_librispeech, "libritts": read_libritts, "mls": read_mls}
_LIST_COLUMNS = {name: (name,) for name in ("speaker", "original", "text", "language")}
_NEEDS = (
    "a speech table needs a header with `messages`, or `text` and one of file_name, path, audio, audio_file; "
    'or say which is which, as in columns={"text": "its name"}; '
    'with no header, pass columns=["audio", "text"]'
)


def find_sources(
    listed: list[File], files: Corpus, options: SpeechOptions, languages: SubtitleLanguages
) -> list[Source]:
    audio = one_microphone([file for file in listed if file.suffix in _RECORDINGS])
    shards = [file for file in listed if file.suffix == SHARD_SUFFIX]
    others = [file for file in listed if file.suffix not in _RECORDINGS and file.suffix != SHARD_SUFFIX]
    sidecars = find_sidecars(audio, others)
    paired = {each.file.path: each.file for some in sidecars.values() for each in some}
    others = [file for file in others if file.path not in paired]
    # A table that the user gives alone is read, whatever its name.
    passed_over = commonvoice.passed_over(others if len(listed) > 1 else [], official_splits=options.official_splits)
    others = [file for file in others if file not in passed_over]
    subtitled = {stem(file.path) for file in paired.values() if file.suffix in (".srt", ".vtt", ".json")}
    candidates = [
        file for file in others if (len(listed) == 1 and not file.suffix) or _may_be_a_manifest(file, subtitled)
    ]
    layouts, faults = find_manifests(candidates, _layout, _NEEDS, required=not (sidecars or shards))
    if shards and layouts:  # a manifest may name their members
        members = (member for shard in shards for member in files.add(shard.path, unpack=True))
        return find_sources(
            [*(file for file in listed if file.suffix != SHARD_SUFFIX), *members], files, options, languages
        )

    finder, recordings = ClipFinder(files), [file for file, layout in layouts.items() if layout == "recordings"]
    manifests = [
        _source(layout, file, finder, recordings) for file, layout in layouts.items() if layout != "recordings"
    ]
    if recordings and not manifests:
        raise BadRecord("no transcript", "Lhotse recordings need a supervisions manifest", recordings[0].name)

    # Where there is a manifest, it says which clips belong: only those with a transcript of their own join them.
    pairs = [Pair(file, sidecars.get(file, [])) for file in audio if not manifests or file in sidecars]
    among = {(path.rpartition("/")[0], file.suffix) for path, file in paired.items() if file.suffix != ".json"}
    for file in others:
        is_lone = (file.path.rpartition("/")[0], file.suffix) in among and not is_note(file)
        is_lone = (
            is_lone or file.suffix in (".srt", ".vtt") or (file.suffix == ".txt" and bool(dailytalk_turn(file.name)))
        )
        pairs += [Pair(None, [Sidecar(file)])] if is_lone and file not in layouts else []
    read = Pairs(pairs, languages, manifests).read
    has_json = any(file.suffix == ".json" for file in paired.values())
    return [
        *manifests,
        *shard_sources(shards, options.shard_members or ()),
        *([Source("", read, SIDECAR_COLUMNS, joins_tables=has_json)] if pairs else []),
        *([Source("", partial(iter, faults))] if faults else []),
    ]


def layout_of(source: Source) -> Table | Pairs | None:
    """If it is of one that can give a survey a sample."""
    return layout if isinstance(layout := getattr(source.read, "__self__", None), Table | Pairs) else None


def _may_be_a_manifest(file: File, subtitled: Set[str]) -> bool:
    if file.suffix == ".tsv" and stem(file.path) in subtitled:  # Whisper writes one beside its other formats
        return False
    return is_kaldi(file) or not (file.suffix in ("", ".scp", ".lab", ".srt", ".vtt") or is_libritts_book(file))


def _layout(file: File) -> str:
    if layout := next((layout for layout, accepts in _BY_NAME.items() if accepts(file)), None):
        return layout
    found: list[str] = []

    def is_header(columns: Set[str]) -> bool:
        found.extend(layout for layout, accepts in _BY_HEADER.items() if accepts(columns))
        return bool(found)

    try:
        next(read_table(file, is_header, columns=set()), None)
    except NotThisTable:
        if file.suffix in (".csv", ".txt", ".list") and not is_note(file) and is_pipe_list(file):
            return "pipes"
        raise
    return found[0]


def _source(layout: str, file: File, finder: ClipFinder, recordings: list[File]) -> Source:
    match layout:
        case "table":
            return Table(file, finder).source()
        case "pipes":
            return pipe_list(file, finder)
        case "kaldi":
            return kaldi_source(file, finder)
        case "cuts":
            return Source(file.name, partial(lhotse.read_cuts, file, finder), lhotse.COLUMNS)
        case "supervisions":
            return Source(
                file.name, partial(lhotse.read_supervised, recordings, file, finder), lhotse.COLUMNS, recordings
            )
    return Source(file.name, partial(_LISTS[layout], file, finder), _LIST_COLUMNS)
