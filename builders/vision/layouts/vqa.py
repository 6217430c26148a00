"""VQA v1 and v2, and OK-VQA: a file of `questions` and a file of `annotations`, joined by `question_id`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import Skips, Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.formats.tables.rows import TableRow
from polycorpus.builders.vision.finder import id_text
from polycorpus.builders.vision.layouts.documents import Outlines, first_row, list_rows
from polycorpus.builders.vision.layouts.rows import has_transform, transformed, with_cells
from polycorpus.builders.vision.layouts.sources import ManifestRecords, VisionSource
from polycorpus.builders.vision.reader import Entry, RecordReader
from polycorpus.builders.vision.roles import MEDIA_COLUMNS, ROLES, names_media
from polycorpus.evaluation import split_role
from polycorpus.reports import Skip
from polycorpus.rows.vision.columns import has_dialogue

Ids = tuple[str, str]  # of a question, and of its image

_COLUMNS = {role: ROLES[role] for role in ("image", "image_id", "question", "choices")}
_COLUMNS |= {name: (name,) for name in ("question_id", "answers", "multiple_choice_answer")}


@dataclass
class VQALayout:
    reader: RecordReader
    outlines: Outlines

    def claim(self, corpus: Corpus, files: Unclaimed) -> list[Source]:
        questions = self._first_ids(files, "questions", "question")
        annotations = self._first_ids(files, "annotations", "answers")
        files.take([*questions, *annotations])
        sources: list[Source] = []
        skips: list[Skip] = []
        unpaired = dict(annotations)
        for file in questions:
            answers = _annotations_of(file, annotations)
            if answers is None and self.reader.conventions.unlabelled:
                sources.append(self._source(file, None))
            elif answers is None:  # a test set has none
                fix = "give it with its one file of annotations, in data_files"
                skips.append(Skip(file.name, "questions without answers", fix, fault="test" not in file.name))
            else:
                unpaired.pop(answers, None)
                sources.append(self._source(file, answers))
        skips += [Skip(file.name, "answers without questions", "give its file of questions too") for file in unpaired]
        if skips:  # as a manifest, so that the pictures are not reported one by one as lacking captions
            sources.append(Skips("", partial(iter, skips)))
        files.manifests += sources
        return sources

    def _first_ids(self, files: Unclaimed, list_key: str, column: str) -> dict[File, Ids]:
        """Return the files that hold half of each record in such a list, each with the ids of its first item."""
        found = {}
        for file in files.with_suffix(".json"):
            for member in self.outlines.of(file):
                if member.is_item and member.key == list_key:
                    row = first_row(member, file)
                    if row.cells.keys() >= {"question_id", column} and not has_dialogue(row.cells.keys()):
                        found[file] = _ids(row)
        return found

    def _source(self, questions: File, annotations: File | None) -> Source:
        others = [annotations] if annotations else []
        is_transformed = has_transform(questions)
        return VisionSource(
            questions.name,
            ManifestRecords(partial(_read, self.reader, questions, annotations)),
            None if is_transformed else _COLUMNS,
            others,
            joins_tables=True,
            may_have_split_column=is_transformed or any(map(self.outlines.has_split_column, (questions, *others))),
            is_uniform=True,
        )


def _annotations_of(questions: File, annotations: dict[File, Ids]) -> File | None:
    """Return the one file whose first annotation answers one of these questions.

    Splits may number their questions alike, so a file whose name tells the same split comes first.
    """
    same_split = [file for file in annotations if _split_roles(file) == _split_roles(questions)]
    wanted, asked = set(annotations.values()), set()
    for row in list_rows(questions, "questions"):
        if isinstance(row, TableRow) and _ids(row) in wanted:
            asked.add(_ids(row))
            if len(same_split) == 1 and annotations[same_split[0]] in asked:
                return same_split[0]
    answering = [file for file, first in annotations.items() if first in asked]
    if len(answering) > 1:
        answering = [file for file in answering if file in same_split]
    return answering[0] if len(answering) == 1 else None


def _read(reader: RecordReader, questions: File, annotations: File | None) -> Iterator[Entry]:
    unanswered: dict[Ids, TableRow] = {}
    for row in list_rows(questions, "questions"):
        if isinstance(row, Skip):
            yield row
        elif unanswered.setdefault(_ids(row), row) is not row:
            yield Skip(row.place, "question_id given twice", "only its first question is read")
    for answer in list_rows(annotations, "annotations") if annotations else ():
        if isinstance(answer, Skip):
            yield answer
            continue
        question = unanswered.pop(_ids(answer), None)
        if question is None:
            yield Skip(answer.place, "answers without questions", f"{questions.name} has none for its ids")
        else:
            yield from _read_joined(reader, questions, with_cells(question, answer.cells, answer.header))
    for row in unanswered.values():
        if annotations is None or reader.conventions.unlabelled:
            yield from _read_joined(reader, questions, row)
        else:
            yield Skip(row.place, "questions without answers", f"{annotations.name} has none")


def _read_joined(reader: RecordReader, file: File, joined: TableRow) -> Iterator[Entry]:
    """Yield the record of a question with its annotation. What `transform=` makes of it keeps the picture."""
    for entry in transformed(joined, file, _ids(joined)[0]):
        if isinstance(entry, Skip):
            yield entry
            continue
        row, id = entry
        cells = dict(row.cells)
        if not names_media(cells.keys()):
            cells |= {key: joined.cells[key] for key in ("image_id", *MEDIA_COLUMNS) if key in joined.cells}
        if reader.conventions.answers == "all" and "answers" in cells and "multiple_choices" not in cells:
            cells["multiple_choice_answer"] = None  # the file's own choice among the answers
        yield from reader.read_row(row, file, cells=cells, id=id)


def _ids(row: TableRow) -> Ids:
    return id_text(row.get("question_id")), id_text(row.get("image_id"))


def _split_roles(file: File) -> list[str]:
    return list(filter(None, map(split_role, file.name.split("/"))))
