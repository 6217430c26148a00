"""From a row of any layout to a record: its conversations, and where their media are."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record, as_skip
from polycorpus.builders.corpus.resolving import MissingFile
from polycorpus.builders.formats.tables.rows import TableRow, with_path_columns
from polycorpus.builders.vision.example import Example, PossibleImageColumn
from polycorpus.builders.vision.finder import MediaFinder, id_text
from polycorpus.builders.vision.roles import ID_COLUMNS, MEDIA_COLUMNS, READ_COLUMNS, is_chat_table, names_media
from polycorpus.digest import digest
from polycorpus.errors import BadRecord, OptionError
from polycorpus.reports import Invalid, Question, Skip
from polycorpus.rows.vision import columns
from polycorpus.rows.vision.cells import media_cells
from polycorpus.rows.vision.dialogues import Conventions
from polycorpus.rows.vision.pages import named_page
from polycorpus.rows.vision.pairs import NoTarget
from polycorpus.rows.vision.records import ParsedRecord, read_record, read_record_with_links
from polycorpus.rows.vision.unclear import questions_of
from polycorpus.rows.vision.validation import validate
from polycorpus.rows.vision.values import first_filled, is_list

Entry = Record[Example] | Skip
Cells = Mapping[str, Any]
_LONGEST_FILE_NAME = 255
_TARGET_COLUMNS = frozenset((*columns.CAPTION_COLUMNS, *columns.ANSWER_COLUMNS, "response", "output"))


@dataclass
class RecordReader:
    """Makes the records of all the layouts."""

    finder: MediaFinder
    conventions: Conventions
    pixel_bytes: int  # about what each image adds to its row
    named_columns: frozenset[str]  # those that the user's options name
    path_columns: Sequence[str]  # those that `path_pattern=` makes
    groups: dict[str, str] = field(default_factory=dict)  # see `linked_groups`

    def is_header(self, names: Set[str]) -> bool:
        """Return whether rows with these columns are records, once they have those of `path_pattern=` too."""
        if is_chat_table(names):
            return True
        if self.conventions.unlabelled and (names_media(names) or not names.isdisjoint(columns.QUESTION_COLUMNS)):
            return True
        return bool(self.path_columns) and names_media(names) and is_chat_table({*names, *self.path_columns})

    def read_row(
        self, row: TableRow, manifest: File, *, cells: Cells | None = None, id: str = "", files: Sequence[File] = ()
    ) -> list[Entry]:
        """Return any questions about the row and then its record, or else its skip.

        Args:
            row: What the user's options see.
            manifest: The file from which the row's paths start.
            cells: What to read, if not the row's own cells.
            id: The record's id, if the cells have none.
            files: Those that were read to make the cells.
        """
        if cells is None:
            cells = row.cells
        try:
            located = self._with_image(cells, manifest)
            if self.path_columns:
                row = with_path_columns(row, self._path_of(located, manifest), self.finder.corpus.columns)
                from_path = {key: row.cells[key] for key in self.path_columns}
                cells, located = {**cells, **from_path}, {**located, **from_path}
            located, text_files = self._with_texts_of_files(located, manifest)
            parsed = read_record_with_links(located, self.conventions, partial(self.finder.has_file, manifest=manifest))
            example = self._example(row, parsed, manifest)
            own_id = row.text("id") if "id" in cells else ""
        except NoTarget as error:
            return [Skip(row.place, error.reason, error.detail, fault=False)]
        except BadRecord as error:
            return [as_skip(error, row.place)]
        except OptionError as error:
            raise OptionError(f"{row.place}: {error}") from None
        record = self._record(own_id or id or row.place, example, row, (*files, *text_files))
        questions = questions_of(parsed, row.header, self.named_columns)
        return [*(Question(row.place, reason, fix) for reason, fix in questions), record]

    def _example(self, row: TableRow, parsed: ParsedRecord, manifest: File) -> Example:
        chat = parsed.chats[0]
        if any(map(is_list, chat.videos)):
            raise BadRecord("video given as frames", "give them as `images`, or encode them as one file")
        images = [self.finder.find(cell, manifest) for cell in chat.images]
        videos = [self.finder.find(cell, manifest) for cell in chat.videos]
        fault = validate(parsed, partial(self.finder.has_file, manifest=manifest))
        return Example(
            conversations=[each.messages for each in parsed.chats],
            images=images,
            videos=videos,
            tools=chat.tools,
            pairs=parsed.pairs,
            assumed_index=parsed.dialogues.assumed_index,
            possible_image_column=None if images or videos else self._possible_image_column(row),
            invalid=None if fault is None else Invalid(row.place, fault.reason, fault.detail),
            is_caption=parsed.dialogues.is_caption,
            references=parsed.references_of_each if self.conventions.unlabelled else (),
            choices=parsed.dialogues.choices,
            page=named_page(parsed.cells),
            list_reading=parsed.dialogues.list_reading,
        )

    def _record(self, id: str, example: Example, row: TableRow, files: Sequence[File]) -> Record[Example]:
        media = example.media
        if media:
            source, group = media[0].name or row.place, self.groups.get(media[0].key, media[0].key)
        else:
            source, group = row.place, digest(example.conversations)
        row_bytes = sum(each.weight for each in media) + self.pixel_bytes * len(example.images)
        return Record(
            id,
            source,
            group,
            example,
            row.place,
            identity=digest(example.conversations, [each.identity for each in media], *example.particulars),
            weight=row_bytes * len(example.conversations),
            rows=(row,),
            files=(*files, *(each.file for each in media if each.file)),
        )

    def _with_image(self, cells: Cells, manifest: File) -> Cells:
        """Add the picture where the cells have only its id, as in corpora built on COCO or Visual Genome."""
        id = first_filled(cells, *ID_COLUMNS)
        if id is None or first_filled(cells, *MEDIA_COLUMNS) is not None:
            return cells
        if columns.numbered_images(cells) or _media_in_messages(cells):
            return cells
        file = self.finder.by_id(id_text(id), manifest)
        if file is None:
            fix = "no picture has this id as its name; say where the images are with image_dir"
            raise MissingFile("missing file", fix, str(id)[:200])
        return {**cells, "images": file}

    def _with_texts_of_files(self, cells: Cells, manifest: File) -> tuple[Cells, list[File]]:
        """Read the caption or the answer where its cell names a `.txt` of the corpus. Return that file too."""
        for key in _TARGET_COLUMNS.intersection(cells):
            cell = cells[key]
            if isinstance(cell, str) and cell[-4:].lower() == ".txt" and len(cell) <= _LONGEST_FILE_NAME:
                file = self.finder.file_at(cell, manifest)
                if file is not None:
                    cells, others = self._with_texts_of_files({**cells, key: None}, manifest)
                    return {**cells, key: file.read_text().strip()}, [file, *others]
        return cells, []

    def _path_of(self, cells: Cells, manifest: File) -> str:
        """Return what `path_pattern=` is compared with: the name of the record's first media file, or the manifest."""
        images, videos = media_cells(cells)
        media = images.cells or videos.cells or _media_in_messages(cells)
        file = self.finder.find(media[0], manifest).file if media else None
        return (file or manifest).name

    def _possible_image_column(self, row: TableRow) -> PossibleImageColumn | None:
        for key, cell in row.cells.items():
            if key in READ_COLUMNS or not isinstance(cell, str | int):
                continue
            if 0 < len(str(cell)) <= _LONGEST_FILE_NAME and self.finder.is_id(str(cell)):
                return PossibleImageColumn(row.header[key], str(cell))
        return None


def _media_in_messages(cells: Cells) -> list[object]:
    """Return the media that a record names in the parts of its messages, or by tags."""
    if first_filled(cells, *columns.CHAT_COLUMNS, columns.GEMINI_CHAT, "prompt", "query") is None:
        return []
    try:
        chat = read_record(cells, Conventions(unlabelled=True)).chats[0]
    except (BadRecord, OptionError):
        return []
    return [*chat.images, *chat.videos]
