"""From a row of any layout to a record: its conversations, and where their media are."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record, as_skip
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.vision.doubts import questions_of, validate
from polycorpus.builders.vision.finder import Finder, Found, id_text
from polycorpus.builders.vision.roles import ID_COLUMNS, MEDIA_COLUMNS, READ_COLUMNS
from polycorpus.digest import digest
from polycorpus.errors import BadRecord, OptionError
from polycorpus.reports import Invalid, Skip
from polycorpus.rows.vision import Message, columns
from polycorpus.rows.vision.dialogues import Conventions
from polycorpus.rows.vision.pairs import NoTarget, Pair
from polycorpus.rows.vision.records import read_record
from polycorpus.rows.vision.tools import Tool
from polycorpus.rows.vision.values import first_filled, is_list

Entries = Iterator[Record["Sample"] | Skip]


class Sample(NamedTuple):
    conversations: list[list[Message]]  # several where a picture has several captions
    images: list[Found]
    videos: list[Found]
    tools: list[Tool] | None
    pair: Pair | BadRecord | None
    assumed_index: int | None  # of the right choice, where its number was taken to count from 0
    namesake: tuple[str, str] | None  # without media: a column, and its cell, which is the name of a picture
    invalid: Invalid | None = None

    @property
    def media(self) -> list[Found]:
        return self.images + self.videos


@dataclass
class Reader:
    finder: Finder
    conventions: Conventions
    pixel_bytes: int  # about what each image adds to its row
    noticed: frozenset[str] | None  # the columns that the user's options name; None for all
    shard_members: Sequence[str] = ()
    groups: dict[str, str] = field(default_factory=dict)  # see `linked_groups`

    def table(self, rows: Iterable[TableRow | Skip], manifest: File) -> Entries:
        for row in rows:
            yield from [row] if isinstance(row, Skip) else self.entries(row, manifest)

    def entries(
        self,
        row: TableRow,
        manifest: File,
        *,
        cells: Mapping[str, Any] | None = None,
        id: str = "",
        files: Sequence[File] = (),
    ) -> list[Record[Sample] | Skip]:
        """The row's record with any questions about it, or its skip.

        `cells` are read in place of the row's own, `id` serves if they have none, and `files` were read to make them.
        """
        cells = row.cells if cells is None else cells
        try:
            reading = read_record(self._with_image(cells, manifest), self.conventions)
            first = reading.chats[0]
            if any(map(is_list, first.videos)):
                raise BadRecord("video given as frames", "give them as `images`, or encode them as one file")
            images, videos = ([self.finder.find(cell, manifest) for cell in each] for each in first[1:3])
            namesake = None if images or videos else self.namesake(row)
            conversations, index = [chat.messages for chat in reading.chats], reading.dialogues.assumed_index
            sample = Sample(
                conversations, images, videos, first.tools, reading.pair, index, namesake, validate(row, cells, reading)
            )
            record = self._record((row.text("id") if "id" in cells else "") or id or row.place, sample, row.place)
        except NoTarget as error:
            return [Skip(row.place, error.reason, error.detail, fault=False)]
        except BadRecord as error:
            return [as_skip(error, row.place)]
        except OptionError as error:
            raise OptionError(f"{row.place}: {error}") from None
        record.rows, record.files = (row,), (*files, *(each.file for each in sample.media if each.file))
        return [*questions_of(row, cells, reading, self.noticed), record]

    def _with_image(self, cells: Mapping[str, Any], manifest: File) -> Mapping[str, Any]:
        """Corpora built on COCO, Open Images or Visual Genome give only the id of a picture."""
        if (id := first_filled(cells, *ID_COLUMNS)) is None or first_filled(cells, *MEDIA_COLUMNS) is not None:
            return cells
        if columns.numbered_images(cells) or _has_own_media(cells):
            return cells
        if file := self.finder.listed_as(id_text(id), manifest):
            return {**cells, "images": file}
        cure = "no picture has this id as its name; say where the images are with image_dir"
        raise BadRecord("missing file", cure, str(id)[:200])

    def namesake(self, row: TableRow) -> tuple[str, str] | None:
        """A column that is not read, with its cell, if that is the name of a picture."""
        for key, cell in row.cells.items():
            may_name = isinstance(cell, str | int) and key not in READ_COLUMNS and 0 < len(str(cell)) < 256
            if may_name and self.finder.has_stem(str(cell)):
                return row.header[key], str(cell)
        return None

    def _record(self, id: str, sample: Sample, place: str) -> Record[Sample]:
        media = sample.media
        group = self.groups.get(media[0].key, media[0].key) if media else digest(sample.conversations)
        identity = digest(sample.conversations, [each.identity for each in media], sample.tools, sample.pair)
        weight = (sum(each.weight for each in media) + self.pixel_bytes * len(sample.images)) * len(
            sample.conversations
        )
        source = (media[0].name if media else "") or place
        return Record(id, source, group, sample, place, identity=identity, weight=weight)


def _has_own_media(cells: Mapping[str, Any]) -> bool:
    """In the parts of its messages, or in tags."""
    if first_filled(cells, *columns.CHAT_COLUMNS, "prompt", "query") is None:
        return False
    try:
        chat = read_record(cells, Conventions()).chats[0]
    except (BadRecord, OptionError):
        return False
    return bool(chat.images or chat.videos)
