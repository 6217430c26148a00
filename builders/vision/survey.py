"""What only the records together tell: the columns that they need, and the questions that they leave open."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from polycorpus.builders.corpus.file import File, fold, stem
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.vision.example import Example
from polycorpus.builders.vision.schema import needed_columns
from polycorpus.reports import Question

_MANY_INDICES = 5  # of so many right choices, one is likely to be the first


@dataclass
class VisionSurvey:
    """Facts about the records that `observe` has seen."""

    needed_by_messages: set[str] = field(default_factory=set)  # optional columns and keys
    needed_by_pairs: set[str] = field(default_factory=set)
    first_pair: str = ""  # the place of the first preference pair
    first_single: str = ""  # and of the first record that is no pair
    first_index: str = ""  # and of the first answer that was taken for an index
    index_count: int = 0
    has_index_zero: bool = False
    has_media: bool = False
    used_stems: set[str] = field(default_factory=set)  # of the pictures that records have
    possible_image_columns: dict[str, tuple[str, str]] = field(default_factory=dict)  # by stem: a place and a column

    def observe(self, record: Record[Example]) -> None:
        example, place = record.content, record.place
        self.needed_by_messages |= needed_columns(example, as_pair=False)
        if example.pair:
            self.needed_by_pairs |= needed_columns(example, as_pair=True)
            self.first_pair = self.first_pair or place
        else:
            self.first_single = self.first_single or place
        if example.assumed_index is not None:
            self.first_index = self.first_index or place
            self.index_count += 1
            self.has_index_zero |= example.assumed_index == 0
        self.has_media |= bool(example.media)
        self.used_stems.update(_stem(each.name) for each in example.images if each.file)
        column = example.possible_image_column
        if column:
            self.possible_image_columns.setdefault(_stem(column.cell), (place, column.name))

    def questions(self, media: list[File]) -> Iterator[Question]:
        """Yield the open questions. `media` are the corpus's files, or none unless all its records were seen."""
        if self.index_count >= _MANY_INDICES and not self.has_index_zero:
            reason = "the numbers of the right choices may count from 0 or from 1, since none is 0"
            fix = 'pass choice_key="index" if they count from 0, or choice_key="number" if from 1'
            yield Question(self.first_index, reason, fix)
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
