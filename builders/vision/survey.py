"""What only the records together tell."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from polycorpus.builders.corpus.file import File, fold, stem
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.vision.reader import Sample
from polycorpus.builders.vision.shape import needs
from polycorpus.reports import Question

_MANY_INDICES = 5  # of so many right choices, one is likely to be the first


@dataclass
class Survey:
    plain: set[str] = field(default_factory=set)  # the optional columns and keys that rows of messages need
    paired: set[str] = field(default_factory=set)  # and that pairs do
    first_pair: str = ""  # each a record's place
    first_single: str = ""
    first_index: str = ""
    indices: int = 0
    least_index: int = 1
    has_media: bool = False
    named: set[str] = field(default_factory=set)  # the stems of the pictures that records have
    namesakes: dict[str, tuple[str, str]] = field(default_factory=dict)  # by stem: a record's place, and its column

    def observe(self, record: Record[Sample]) -> None:
        sample, place = record.content, record.place
        self.plain |= needs(sample, as_pair=False)
        if sample.pair:
            self.paired |= needs(sample, as_pair=True)
            self.first_pair = self.first_pair or place
        else:
            self.first_single = self.first_single or place
        if sample.assumed_index is not None:
            self.first_index, self.indices = self.first_index or place, self.indices + 1
            self.least_index = min(self.least_index, sample.assumed_index)
        self.has_media |= bool(sample.media)
        self.named.update(_stem(each.name) for each in sample.images if each.file)
        if sample.namesake:
            self.namesakes.setdefault(_stem(sample.namesake[1]), (place, sample.namesake[0]))

    def questions(self, media: list[File]) -> Iterator[Question]:
        """`media` are the corpus's own, if all its records were seen."""
        if self.indices >= _MANY_INDICES and self.least_index:
            cure = 'pass choice_key="index" if they count from 0, or choice_key="number" if from 1'
            yield Question(
                self.first_index, "the numbers of the right choices may count from 0 or from 1, since none is 0", cure
            )
        lost = next((each for name, each in self.namesakes.items() if name not in self.named), None)
        if media and lost:
            cure = f'if that is its picture, pass columns={{"image_id": "{lost[1]}"}}; else keep_columns=["{lost[1]}"]'
            yield Question(
                lost[0], f"a record without a picture has the name of one in {lost[1]!r}", cure, columns=(lost[1],)
            )
        elif media and (self.first_single or self.first_pair) and not self.has_media:
            cure = 'if a column names them, pass columns={"image": "its name"}; else give the table as data_files'
            yield Question(media[0].name, "the corpus has media, but no record names any", cure)


def _stem(name: str) -> str:
    return fold(stem(name.rpartition("/")[2])).lstrip("0")
