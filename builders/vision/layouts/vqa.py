"""VQA v1 and v2, and OK-VQA: a file of `questions` and a file of `annotations`, joined by `question_id`."""

from dataclasses import dataclass, field
from functools import partial

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.formats.tables.json_members import Member
from polycorpus.builders.formats.tables.table import TableRow, object_row
from polycorpus.builders.vision.finder import id_text
from polycorpus.builders.vision.layouts.documents import joined, keyed_rows
from polycorpus.builders.vision.reader import Entries, Reader
from polycorpus.builders.vision.roles import ROLES
from polycorpus.builders.vision.skim import Skimmed, always
from polycorpus.evaluation import split_role
from polycorpus.reports import Skip
from polycorpus.rows.vision.columns import has_dialogue

_COLUMNS = {role: ROLES[role] for role in ("image", "image_id", "question", "choices")}
_COLUMNS |= {name: (name,) for name in ("question_id", "answers", "multiple_choice_answer")}


@dataclass
class VQAFiles:
    questions: list[File] = field(default_factory=list)
    annotations: dict[File, tuple[str, str]] = field(default_factory=dict)  # each with the ids of its first

    def take(self, file: File, first: Member) -> bool:
        """Whether the file is one."""
        row = object_row(first.value, first.place, file)
        if not first.is_item or "question_id" not in row.cells or has_dialogue(row.cells.keys()):
            return False
        if first.key == "questions" and "question" in row.cells:
            self.questions.append(file)
        elif first.key == "annotations" and "answers" in row.cells:
            self.annotations[file] = _ids(row)
        return file in self.questions or file in self.annotations

    def sources(self, reader: Reader) -> list[Source]:
        sources: list[Source] = []
        skips, lone = [], dict(self.annotations)
        for questions in self.questions:
            ids = {_ids(each[1]) for each in keyed_rows(questions, "questions") if not isinstance(each, Skip)}
            answering = [file for file, first in self.annotations.items() if first in ids]
            if len(answering) > 1:  # the splits number their questions alike, so the names must tell
                answering = [file for file in answering if _subset(file) == _subset(questions)]
            if len(answering) == 1:
                lone.pop(answering[0], None)
                read = partial(_read, reader, questions, answering[0])
                sources.append(Skimmed(questions.name, read, _COLUMNS, answering, joins_tables=True, is_plain=always))
            else:  # a test set has none
                cure = "give it with its one file of annotations, in data_files"
                skips.append(
                    Skip(questions.name, "questions without answers", cure, fault="test" not in questions.name)
                )
        skips += [Skip(file.name, "answers without questions", "give its file of questions too") for file in lone]
        return [*sources, Skimmed("", partial(iter, skips), is_plain=always)] if skips else sources


def _read(reader: Reader, questions: File, annotations: File) -> Entries:
    asked: dict[tuple[str, str], TableRow] = {}
    for entry in keyed_rows(questions, "questions"):
        if isinstance(entry, Skip):
            yield entry
        elif asked.setdefault(_ids(entry[1]), entry[1]) is not entry[1]:
            yield Skip(entry[1].place, "question_id given twice", "only its first question is read")
    for entry in keyed_rows(annotations, "annotations"):
        if isinstance(entry, Skip):
            yield entry
        elif (question := asked.pop(_ids(answer := entry[1]), None)) is None:
            yield Skip(answer.place, "answers without questions", f"{questions.name} has none for its ids")
        else:
            row = joined(question, answer.cells, answer.header)
            # The file's own choice of an answer stands, unless all of them are wanted.
            every = reader.conventions.answers == "all" and "multiple_choices" not in row.cells
            cells = row.cells | {"multiple_choice_answer": None} if every else None
            yield from reader.entries(row, questions, cells=cells, id=_ids(row)[0])
    yield from (Skip(row.place, "questions without answers", f"{annotations.name} has none") for row in asked.values())


def _ids(row: TableRow) -> tuple[str, str]:
    return id_text(row.get("question_id")), id_text(row.get("image_id"))


def _subset(file: File) -> list[str]:
    return [role for part in file.name.split("/") if (role := split_role(part))]
