"""What only the records together tell: the columns that they need, and the questions that they leave open."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from polycorpus.builders.corpus.file import File, fold, stem
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.vision.example import Example
from polycorpus.builders.vision.schema import needed_columns
from polycorpus.reports import Question
from polycorpus.rows.vision import Message, texts_of
from polycorpus.rows.vision.validation import reads_as_question, reads_as_several

_MANY_INDICES = 5  # of so many right choices, one is likely to be the first
_NEARLY_ALL = 0.9


@dataclass
class VisionSurvey:
    """Facts about the records that `observe` has seen."""

    checks_captions: bool = True  # False where the user's prompt may ask for a question
    needed_by_messages: set[str] = field(default_factory=set)  # optional columns and keys
    needed_by_pairs: set[str] = field(default_factory=set)
    first_pair: str = ""  # the place of the first preference pair
    first_single: str = ""  # and of the first record that is no pair
    first_index: str = ""  # and of the first answer that was taken for an index
    index_count: int = 0
    has_index_zero: bool = False
    caption_count: int = 0
    asking_captions: int = 0  # how many of them read as questions
    first_asking: tuple[str, str] = ("", "")  # a place and a caption
    listing_captions: int = 0  # how many read as several, one on each line
    first_listing: str = ""
    list_readings: dict[str, str] = field(default_factory=dict)  # the first place of each
    has_media: bool = False
    used_stems: set[str] = field(default_factory=set)  # of the pictures that records have
    possible_image_columns: dict[str, tuple[str, str]] = field(default_factory=dict)  # by stem: a place and a column

    def observe(self, record: Record[Example]) -> None:
        example, place = record.content, record.place
        self.needed_by_messages |= needed_columns(example, as_pair=False)
        if example.pairs:
            self.needed_by_pairs |= needed_columns(example, as_pair=True)
            self.first_pair = self.first_pair or place
        else:
            self.first_single = self.first_single or place
        if example.assumed_index is not None:
            self.first_index = self.first_index or place
            self.index_count += 1
            self.has_index_zero |= example.assumed_index == 0
        if example.is_caption and self.checks_captions:
            self._observe_caption(example.conversations[0][-1], place)
        if example.list_reading:
            self.list_readings.setdefault(example.list_reading, place)
        self.has_media |= bool(example.media)
        self.used_stems.update(_stem(each.name) for each in example.images if each.file)
        column = example.possible_image_column
        if column:
            self.possible_image_columns.setdefault(_stem(column.cell), (place, column.name))

    def _observe_caption(self, message: Message, place: str) -> None:
        for caption in texts_of([message]) if message["role"] == "assistant" else ():
            self.caption_count += 1
            if reads_as_question(caption):
                self.first_asking = self.first_asking if self.asking_captions else (place, caption)
                self.asking_captions += 1
            if reads_as_several(caption):
                self.first_listing = self.first_listing or place
                self.listing_captions += 1

    def questions(self, media: list[File]) -> Iterator[Question]:
        """Yield the open questions. `media` are the corpus's files, or none unless all its records were seen."""
        if self.index_count >= _MANY_INDICES and not self.has_index_zero:
            reason = "the numbers of the right choices may count from 0 or from 1, since none is 0"
            fix = 'pass choice_key="index" if they count from 0, or choice_key="number" if from 1'
            yield Question(self.first_index, reason, fix)
        if 2 * self.asking_captions > self.caption_count:
            place, caption = self.first_asking
            fix = 'name their column: columns={"question": "its name"}, or columns={"caption": "its name"}'
            yield Question(place, f"most captions read as questions, such as {caption[:60]!r}", fix, role="caption")
        if self.listing_captions > _NEARLY_ALL * self.caption_count:
            fix = (
                'for a row of each, pass transform=lambda record: record | {"caption": record["caption"].splitlines()}'
            )
            fix += '; if the lines are one text, pass columns={"caption": "caption"}'
            yield Question(
                self.first_listing, "each line of a caption may be a caption of its own", fix, role="caption"
            )
        if len(self.list_readings) > 1:
            reason = f"an answer lists several, but the list at {self.list_readings['text']} may be one answer"
            fix = 'pass answers="most_common" or "all" if each lists several, or answers="as_written" if none does'
            yield Question(self.list_readings["answers"], reason, fix)
        if not media:
            return
        unused = [each for name, each in self.possible_image_columns.items() if name not in self.used_stems]
        if unused:
            place, column = unused[0]
            reason = f"a record without a picture has the name of one in {column!r}"
            fix = f'if that is its picture, pass columns={{"image_id": "{column}"}}; else keep_columns=["{column}"]'
            yield Question(place, reason, fix, columns=(column,))
        elif (self.first_single or self.first_pair) and not self.has_media:
            fix = 'if a column names them, pass columns={"image": "its name"}; else give the table as data_files'
            yield Question(media[0].name, "the corpus has media, but no record names any", fix)


def _stem(name: str) -> str:
    return fold(stem(name.rpartition("/")[2])).lstrip("0")
