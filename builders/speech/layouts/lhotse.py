"""Lhotse manifests: cuts, or recordings with supervisions. The supervisions of one cut or recording are its turns."""

import posixpath
from collections.abc import Iterator, Set
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record, as_skip
from polycorpus.builders.formats.tables.table import TableRow, object_row, read_table
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.turns import Clip, Conversation, Turn, as_record
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip

COLUMNS = {
    name: (name,) for name in ("id", "recording_id", "start", "duration", "channel", "text", "speaker", "language")
}
Owners = dict[tuple[Any, ...], tuple[float, str]]  # for each supervision, the start and duration of its first cut
_UNSUPPORTED = "unsupported Lhotse entry"


def is_cuts(columns: Set[str]) -> bool:
    return {"id", "type"} <= columns and not columns.isdisjoint({"supervisions", "tracks", "recording"})


def is_recordings(columns: Set[str]) -> bool:
    return {"id", "sources", "sampling_rate"} <= columns


def is_supervisions(columns: Set[str]) -> bool:
    return {"recording_id", "start", "duration"} <= columns


def read_cuts(manifest: File, finder: ClipFinder) -> Iterator[Record | Skip]:
    owners: Owners = {}
    for cut in read_table(manifest, is_cuts):
        yield cut if isinstance(cut, Skip) else _record(cut, None, manifest, finder, owners)


def read_supervised(recordings: list[File], supervisions: File, finder: ClipFinder) -> Iterator[Record | Skip]:
    by_recording: dict[str, list[TableRow]] = {}
    for row in read_table(supervisions, is_supervisions):
        if isinstance(row, Skip):
            yield row
        else:
            by_recording.setdefault(str(row.get("recording_id")), []).append(row)
    # Its own recordings first: other folders may use the same ids, and need not be read at all.
    twin, home = supervisions.path.replace("supervisions", "recordings"), posixpath.dirname(supervisions.path) + "/"
    for manifest in sorted(recordings, key=lambda file: (file.path != twin, not file.path.startswith(home))):
        if not by_recording:
            break
        for row in read_table(manifest, is_recordings):
            if isinstance(row, TableRow) and (rows := by_recording.pop(str(row.get("id")), None)):
                yield _record(row, rows, manifest, finder, {})
    for id, rows in by_recording.items():
        yield Skip(rows[0].place, "supervision without a recording", f"no recordings manifest has {id!r}")


def _record(
    owner: TableRow, supervisions: list[TableRow] | None, manifest: File, finder: ClipFinder, owners: Owners
) -> Record | Skip:
    """`owner` is a recording with its `supervisions`, or a cut, which holds both."""
    place = supervisions[0].place if supervisions else owner.place
    try:
        if supervisions:
            recording, rows, offset = owner.cells, supervisions, 0.0
        elif (recording := owner.get("recording")) is not None:
            rows = [object_row(each, place, manifest) for each in owner.get("supervisions") or []]
            offset = owner.number("start") or 0.0
        else:
            detail = f"this {owner.get('type')} has no recording of its own; export it with save_audios"
            raise BadRecord(_UNSUPPORTED, detail)
        if any(source["type"] == "command" for source in recording["sources"]):
            detail = "commands are never run; export the audio with save_audios"
            raise BadRecord("Lhotse command source refused", detail)
        if recording.get("transforms"):
            raise BadRecord(_UNSUPPORTED, "its recording has transforms; export it with save_audios")
        if not rows:
            raise BadRecord("no transcript", "it has no supervisions")
        talk, kept, window = Conversation([], manifest), [], (offset, str(owner.get("duration")))
        for row in sorted(rows, key=lambda row: float(row.cells["start"])):
            row = _with_custom(row, manifest)
            clip = _clip(recording, row.cells, offset, manifest, finder)
            # Windows share the supervisions that straddle them. The first has all of it.
            if owners.setdefault((clip.name, row.text("id"), round(clip.start, 2), clip.channels), window) == window:
                talk.turns.append(_turn(row, clip, place))
                kept.append(row)
        if not kept:
            return Skip(place, "duplicate", "earlier cuts have all its supervisions", fault=False)
        talk.language = kept[0].text("language")
        return as_record(talk, kept, place, owner.text("id"))
    except BadRecord as error:
        return as_skip(error, place)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        return Skip(place, "malformed record", f"not as Lhotse writes it ({type(error).__name__}: {error})")


def _with_custom(row: TableRow, manifest: File) -> TableRow:
    """The keys of `custom` are columns like any other."""
    if not isinstance(custom := row.get("custom"), dict):
        return row
    own = {row.header[key]: cell for key, cell in row.cells.items() if key != "custom"}
    return object_row(own | {name: cell for name, cell in custom.items() if name not in own}, row.place, manifest)


def _clip(recording: Any, span: dict[str, Any], offset: float, manifest: File, finder: ClipFinder) -> Clip:
    channel = span.get("channel", 0)
    wanted = channel if isinstance(channel, list) else [channel]
    source = next((each for each in recording["sources"] if set(wanted) <= set(each["channels"])), None)
    if source is None or source["type"] not in ("file", "url"):
        raise BadRecord(_UNSUPPORTED, f"channel {channel} is not in one audio file; export it with save_audios")
    clip = finder.at(source["source"], manifest)
    # A supervision may stick out of its cut. Its text covers all of it, so all of it is read.
    start = offset + float(span["start"])
    clip.start, clip.end = max(start, 0.0), start + float(span["duration"])
    if len(source["channels"]) > 1:
        clip.channels = tuple(source["channels"].index(each) for each in wanted)
    return clip


def _turn(row: TableRow, clip: Clip, place: str) -> Turn:
    turn = Turn(row.text("speaker"), row.text("text"), clip, place=place)
    if not clip.start < (clip.end or 0) < float("inf"):
        turn.skip = as_skip(
            BadRecord("impossible segment", f"supervision {row.get('id')} has no length"), clip.name, place
        )
        clip.end = clip.start
    elif not turn.text:
        turn.skip = as_skip(BadRecord("no transcript", f"supervision {row.get('id')} has no text"), clip.name, place)
    return turn
