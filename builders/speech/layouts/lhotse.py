"""Lhotse manifests: cuts, or recordings with supervisions. The supervisions of one cut or recording are its turns."""

import posixpath
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import partial
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout, Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.formats.tables.table import IsHeader, NotThisTable, TableRow, object_row, read_table
from polycorpus.builders.speech.cells import transcript_of
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.layouts.headers import as_written
from polycorpus.builders.speech.rewriting import TurnRow, rewrite_conversation, turn_source
from polycorpus.builders.speech.turns import Clip, Conversation, SpeechTurn, as_record
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip

_OWN_COLUMNS = ("recording_id", "start", "channel")
Owners = dict[tuple[Any, ...], tuple[float, str]]  # for each supervision, the start and duration of its first cut
_UNSUPPORTED = "unsupported Lhotse entry"


class LhotseCuts(ManifestLayout):
    """Manifests of cuts, each of which holds its recording and its supervisions."""

    def __init__(self, finder: ClipFinder) -> None:
        self.finder = finder

    def source(self, corpus: Corpus, file: File) -> Source | None:
        if not _has_header(file, is_cuts):
            return None
        return turn_source(self.finder, file.name, partial(read_cuts, file, self.finder), *_OWN_COLUMNS)


class LhotseSupervisions(ManifestLayout):
    """Manifests of supervisions, whose audio is in manifests of recordings. It comes after all other manifests."""

    def __init__(self, finder: ClipFinder) -> None:
        self.finder = finder
        self._recordings: list[File] = []

    def reserve(self, corpus: Corpus, files: Unclaimed) -> None:
        self._recordings = []
        for file in files.with_suffix(*self.SUFFIXES):
            with suppress(BadRecord):  # the layout of tables reports it
                if _has_header(file, is_recordings):
                    self._recordings += files.take([file])

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        yield from super().claim(corpus, files)
        if self._recordings and not files.manifests and self.finder.needs_text:
            raise BadRecord("no transcript", "Lhotse recordings need a supervisions manifest", self._recordings[0].name)

    def source(self, corpus: Corpus, file: File) -> Source | None:
        if not _has_header(file, is_supervisions):
            return None
        read = partial(read_supervised, self._recordings, file, self.finder)
        return turn_source(self.finder, file.name, read, *_OWN_COLUMNS, files=self._recordings)


def _has_header(file: File, is_header: IsHeader) -> bool:
    try:
        next(read_table(as_written(file), is_header, columns=set()), None)
    except NotThisTable:
        return False
    return True


def is_cuts(columns: Set[str]) -> bool:
    return {"id", "type"} <= columns and not columns.isdisjoint({"supervisions", "tracks", "recording"})


def is_recordings(columns: Set[str]) -> bool:
    return {"id", "sources", "sampling_rate"} <= columns


def is_supervisions(columns: Set[str]) -> bool:
    return {"recording_id", "start", "duration"} <= columns


def read_cuts(manifest: File, finder: ClipFinder) -> Iterator[Record | Skip]:
    owners: Owners = {}
    for cut in read_table(as_written(manifest), is_cuts):
        yield cut if isinstance(cut, Skip) else _record(cut, None, manifest, finder, owners)


def read_supervised(recordings: list[File], supervisions: File, finder: ClipFinder) -> Iterator[Record | Skip]:
    by_recording: dict[str, list[TableRow]] = {}
    for row in read_table(as_written(supervisions), is_supervisions):
        if isinstance(row, Skip):
            yield row
        else:
            by_recording.setdefault(str(row.get("recording_id")), []).append(row)
    # Its own recordings first: other folders may use the same ids, and need not be read at all.
    twin, home = supervisions.path.replace("supervisions", "recordings"), posixpath.dirname(supervisions.path) + "/"
    for manifest in sorted(recordings, key=lambda file: (file.path != twin, not file.path.startswith(home))):
        if not by_recording:
            break
        for row in read_table(as_written(manifest), is_recordings):
            if isinstance(row, TableRow) and str(row.get("id")) in by_recording:
                yield _record(row, by_recording.pop(str(row.get("id"))), manifest, finder, {})
    for id, rows in by_recording.items():
        yield Skip(rows[0].place, "supervision without a recording", f"no recordings manifest has {id!r}")


def _record(
    owner: TableRow, supervisions: list[TableRow] | None, manifest: File, finder: ClipFinder, owners: Owners
) -> Record | Skip:
    """Return the record of a recording with its `supervisions`, or of a cut, which holds both."""
    place = supervisions[0].place if supervisions else owner.place
    try:
        found = _turns(owner, supervisions, place, manifest, finder, owners)
    except BadRecord as error:
        return as_skip(error, place)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        return Skip(place, "malformed record", f"not as Lhotse writes it ({type(error).__name__}: {error})")
    if not found:
        return Skip(place, "duplicate", "earlier cuts have all its supervisions", fault=False)
    spoken = rewrite_conversation(found, manifest, finder)
    rows = [each.row for each in spoken]
    try:
        talk = Conversation([each.turn for each in spoken], manifest, rows[0].text("language"))
        return as_record(talk, rows, place, owner.text("id"))
    except BadRecord as error:
        return as_skip(error, place)


def _turns(
    owner: TableRow, supervisions: list[TableRow] | None, place: str, manifest: File, finder: ClipFinder, owners: Owners
) -> list[TurnRow]:
    if supervisions:
        recording, rows, offset = owner.cells, supervisions, 0.0
    elif owner.get("recording") is not None:
        recording = owner.get("recording")
        rows = [object_row(each, place, manifest) for each in owner.get("supervisions") or []]
        offset = owner.number("start") or 0.0
    else:
        detail = f"this {owner.get('type')} has no recording of its own; export it with save_audios"
        raise BadRecord(_UNSUPPORTED, detail)
    # Resampling changes no time, and the model sets the rate.
    if any(transform["name"] != "Resample" for transform in recording.get("transforms") or ()):
        raise BadRecord(_UNSUPPORTED, "its recording has transforms; export it with save_audios")
    if not rows and finder.needs_text:
        raise BadRecord("no transcript", "it has no supervisions")
    if not rows:
        whole = {"start": 0.0, "duration": owner.get("duration"), "channel": owner.get("channel") or 0}
        rows = [object_row(whole, place, manifest)]
    window = offset, str(owner.get("duration"))
    turns = []
    for row in sorted(rows, key=lambda row: float(row.cells["start"])):
        row = _with_custom(row, manifest)
        clip = _clip(recording, row.cells, offset, manifest, finder)
        # Windows share the supervisions that straddle them. The first has all of it.
        if owners.setdefault((clip.name, row.text("id"), round(clip.start, 2), clip.channels), window) == window:
            turns.append(TurnRow(_turn(row, clip, place, finder.needs_text), row))
    return turns


def _with_custom(row: TableRow, manifest: File) -> TableRow:
    """Return the row with the keys of `custom` as columns like any other."""
    custom = row.get("custom")
    if not isinstance(custom, dict):
        return row
    own = {row.header[key]: cell for key, cell in row.cells.items() if key != "custom"}
    return object_row(own | {name: cell for name, cell in custom.items() if name not in own}, row.place, manifest)


def _clip(recording: Any, span: dict[str, Any], offset: float, manifest: File, finder: ClipFinder) -> Clip:
    channel = span.get("channel", 0)
    wanted = channel if isinstance(channel, list) else [channel]
    source = next((each for each in recording["sources"] if set(wanted) <= set(each["channels"])), None)
    if source is None or source["type"] not in ("file", "url", "command"):
        raise BadRecord(_UNSUPPORTED, f"channel {channel} is not in one audio file; export it with save_audios")
    find = finder.by_command if source["type"] == "command" else finder.at
    clip = find(source["source"], manifest)
    if clip is None:
        fix = "it does more than decode a file, and commands are never run; export the audio with save_audios"
        raise BadRecord("Lhotse command source refused", fix)
    # A supervision may stick out of its cut. Its text covers all of it, so all of it is read.
    start = clip.start + offset + float(span["start"])
    clip.start, clip.end = max(start, clip.start), start + float(span["duration"])
    if len(source["channels"]) > 1:
        clip.channels = tuple(source["channels"].index(each) for each in wanted)
    return clip


def _turn(row: TableRow, clip: Clip, place: str, needs_text: bool) -> SpeechTurn:
    turn = SpeechTurn(row.text("speaker"), transcript_of(row), clip, place=place)
    if not clip.start < (clip.end or 0) < float("inf"):
        turn.skip = as_skip(
            BadRecord("impossible segment", f"supervision {row.get('id')} has no length"), clip.name, place
        )
        clip.end = clip.start
    elif needs_text and not turn.text:
        turn.skip = as_skip(BadRecord("no transcript", f"supervision {row.get('id')} has no text"), clip.name, place)
    return turn
