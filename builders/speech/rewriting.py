"""`transform=` and `path_pattern=` for the layouts that are not tables. Their source record is one turn."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.formats import spans
from polycorpus.builders.formats.tables.rows import TableRow, transformed_rows, with_path_columns
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.columns import COLUMNS, LANGUAGE_COLUMNS, TURN_COLUMNS, speaker_of
from polycorpus.builders.speech.turns import Clip, Conversation, SpeechTurn, as_record, with_cells
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip
from polycorpus.rows.marks import read_flag
from polycorpus.rows.speech import AUDIO_COLUMNS, TEXT_COLUMNS


class TurnRow(NamedTuple):
    """A turn, with the row that `where=` and the other options see of it."""

    turn: SpeechTurn
    row: TableRow


def is_rewritten(finder: ClipFinder) -> bool:
    """Return whether the user gave `transform=` or `path_pattern=`."""
    options = finder.corpus.columns
    return options is not None and (options.transformer is not None or options.pattern is not None)


def turn_columns(finder: ClipFinder, *more: str) -> dict[str, Sequence[str]]:
    """Return the columns that count as read in a layout that also has those named in `more`."""
    rewritable = ("start", "end", "training_mask") if is_rewritten(finder) else ()
    return {**TURN_COLUMNS, **{role: COLUMNS[role] for role in rewritable}, **{name: (name,) for name in more}}


def turn_source(
    finder: ClipFinder,
    name: str,
    read: Callable[[], Iterable[Record | Skip]],
    *more_columns: str,
    files: Sequence[File] = (),
) -> Source:
    """Return the source for a manifest that is no table of turns. Only the two options can give it a split column."""
    return Source(name, read, turn_columns(finder, *more_columns), files, joins_tables=is_rewritten(finder))


def rewrite_conversation(spoken: Iterable[TurnRow], file: File, finder: ClipFinder) -> list[TurnRow]:
    """Return `rewrite` of each turn. One that is left out borrows a kept turn's row, so `where=` judges by those."""
    made = [each for turn, row in spoken for each in rewrite(turn, row, file, finder)]
    kept_row = next((each.row for each in made if not each.turn.skip), None)
    if kept_row is None or not is_rewritten(finder):
        return made
    for number, (turn, row) in enumerate(made):
        if turn.skip:
            made[number] = TurnRow(turn, kept_row)
        else:
            kept_row = row
    return made


def rewrite(turn: SpeechTurn, row: TableRow, file: File, finder: ClipFinder) -> list[TurnRow]:
    """Return what the two options make of a turn that was read from `file`: at least one turn.

    The function gets the path's columns and has the last word.
    A turn that they leave out stays with its `skip`, so that it cuts its conversation.
    """
    if turn.skip or not is_rewritten(finder):
        return [TurnRow(turn, row)]
    if turn.clip and file.columns and file.columns.transformer:
        try:
            turn, row = with_path(TurnRow(turn, row), file)
        except BadRecord as error:
            if turn.clip and turn.clip.file:  # or else the function may yet tell where the clip is
                return [TurnRow(replace(turn, skip=as_skip(error, row.place)), row)]
    made = []
    for result in _transformed(turn, row, file, finder):
        try:
            made.append(result if result.turn.skip else with_path(result, file))
        except BadRecord as error:
            made.append(TurnRow(replace(result.turn, skip=as_skip(error, row.place)), result.row))
    return made


def with_path(spoken: TurnRow, file: File) -> TurnRow:
    """Return a turn with the columns that `path_pattern=` makes of its clip's name, or else of the name of `file`.

    Raises:
        BadRecord: The name does not match the pattern.
    """
    turn, row = spoken
    if file.columns is None or file.columns.pattern is None:
        return spoken
    name = turn.clip.name if turn.clip and turn.clip.content is None else file.name
    row = with_path_columns(row, name, file.columns)
    keys = file.columns.spelling(tuple(file.columns.pattern.names))
    own = TableRow(row.place, {key: row.cells[key] for key in keys})
    speaker, text, language = speaker_of(own), own.text(*TEXT_COLUMNS), own.text(*LANGUAGE_COLUMNS)
    if speaker:
        fragments = [replace(each, speaker=speaker) for each in turn.fragments]
        turn = replace(turn, speaker=speaker, number=None, fragments=fragments, is_renamed=True)
    if text:
        turn = replace(turn, text=text, fragments=())
    stated = {"speaker": speaker, "text": text, "language": language}
    return TurnRow(turn, with_cells(row, **{role: cell for role, cell in stated.items() if cell}))


def utterances(
    turn: SpeechTurn,
    row: TableRow,
    file: File,
    finder: ClipFinder,
    *,
    id: str,
    group: str = "",
) -> Iterator[Record | Skip]:
    """Yield the record of one clip in a list, or the records that `transform=` makes of it."""
    made = rewrite(turn, row, file, finder)
    for (each, own_row), own_id in zip(made, record_ids(made, row, id), strict=True):
        if each.skip:
            yield each.skip
        elif not each.text and finder.needs_text:
            yield Skip(each.clip.name if each.clip else row.place, "no transcript", f"its text is empty at {row.place}")
        else:
            talk = Conversation([each], file, own_row.text(*LANGUAGE_COLUMNS))
            yield as_record(talk, [own_row], own_row.place, own_id, group)


def row_turn(row: TableRow, clip: Clip) -> SpeechTurn:
    """Return the turn of a row that has a `text`, and perhaps a `speaker`."""
    return SpeechTurn(row.text("speaker"), row.text("text"), clip, place=row.place)


def record_ids(made: Sequence[TurnRow], row: TableRow, id: str) -> list[str]:
    """Return a distinct id for each turn that was made of `row`, whose own record would have had `id`."""
    ids = [each.row.text("id") if each.row.get("id") not in (None, row.get("id")) else id for each in made]
    if len(set(ids)) == len(ids):
        return ids
    return [f"{each}/{number}" for number, each in enumerate(ids, 1)]


def _transformed(turn: SpeechTurn, row: TableRow, file: File, finder: ClipFinder) -> Iterator[TurnRow]:
    if file.columns is None or file.columns.transformer is None or turn.clip is None:
        yield TurnRow(turn, row)
        return
    if row.get(*AUDIO_COLUMNS) is None:
        row = with_cells(row, audio=turn.clip.name)
    if turn.clip.is_segment:
        row = with_cells(row, start=turn.clip.start, end=turn.clip.end)
    header = row.header
    for result in transformed_rows({header[key]: cell for key, cell in row.cells.items()}, row.place, file):
        if isinstance(result, Skip):
            yield TurnRow(replace(turn, skip=result), row)
            continue
        result.is_text = row.is_text
        try:
            clip = _result_clip(result, row, turn.clip, file, finder)
            if finder.needs_text and not result.text(*TEXT_COLUMNS):
                raise BadRecord("no transcript", "transform gave it no `text`", clip.name)
            yield _read_result(result, TurnRow(turn, row), clip)
        except BadRecord as error:
            yield TurnRow(replace(turn, skip=as_skip(error, result.place)), row)


def _read_result(result: TableRow, given: TurnRow, clip: Clip) -> TurnRow:
    """Return the turn for a result of the transform. A speaker or a language that it does not mention stays."""
    names_speaker = not result.cells.keys().isdisjoint(COLUMNS["speaker"][:-1])
    speaker = speaker_of(result) if names_speaker else given.turn.speaker
    text = result.text(*TEXT_COLUMNS)
    is_same = (speaker, text, clip) == (given.turn.speaker, given.turn.text, given.turn.clip)
    turn = replace(
        given.turn,
        speaker=speaker,
        text=text,
        clip=clip,
        trained=read_flag(result.get("training_mask"), "training_mask") is not False,
        fragments=given.turn.fragments if is_same and result.get("training_mask") is None else (),
        is_renamed=speaker != given.turn.speaker,
    )
    cells: dict[str, Any] = {"speaker": speaker, "text": text}
    if result.cells.keys().isdisjoint(LANGUAGE_COLUMNS) and given.row.get(*LANGUAGE_COLUMNS):
        cells["language"] = given.row.get(*LANGUAGE_COLUMNS)
    return TurnRow(turn, with_cells(result, **cells))


def _result_clip(result: TableRow, given: TableRow, clip: Clip, file: File, finder: ClipFinder) -> Clip:
    """Return the clip with whatever file and times the transform has changed."""
    audio = result.get(*AUDIO_COLUMNS)
    if audio is not None and audio != given.get(*AUDIO_COLUMNS):
        other = finder.by_path(result.text(*AUDIO_COLUMNS), file)
        clip = replace(other, start=clip.start, end=clip.end, channels=clip.channels)
    times = result.get(*spans.START), result.get(*spans.END)
    if times not in ((None, None), (given.get(*spans.START), given.get(*spans.END))):
        clip = replace(clip, stated=None)
        spans.read_span(clip, result, is_cut_elsewhere=False)
    return clip
