"""Composing MIDI: a new piece for a row's conditions, or one that goes on from the start of the row's piece."""

import io
import json
from collections.abc import Iterator, Mapping
from typing import Any

from datasets import Value
from datasets.features.features import FeatureType

from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.midi.columns import condition_columns, is_midi_path
from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.collators.midi import DataCollatorForMidi
from polycorpus.errors import OptionError
from polycorpus.families.base import Family
from polycorpus.families.midi import MidiPredictorOptions
from polycorpus.media.midi import MIDI_COLUMNS
from polycorpus.processors.midi.processor import MidiProcessor
from polycorpus.protocol import Row
from polycorpus.recipes.prediction.base import Piece
from polycorpus.recipes.prediction.generation import ContinuingPredictor, Start
from polycorpus.rows.cells import first_cell


class MidiPredictor(ContinuingPredictor):
    suffix = ".mid"
    defaults = {"do_sample": True, "top_k": 50, "max_new_tokens": 512}

    options: MidiPredictorOptions
    processor: MidiProcessor

    @classmethod
    def load_processor(cls, family: Family, source: str, given: Mapping[str, Any], options: Any) -> MidiProcessor:
        tokenizer = given.get("tokenizer", source)
        return MidiProcessor() if tokenizer == "REMI" else MidiProcessor.from_pretrained(tokenizer)

    def builder_options(self) -> dict[str, Any]:
        """Keep every column that could be a condition. A corpus may lack some, which are then not stated."""
        return {"keep_columns": True} if self.processor.condition_on else {}

    def row_for(self, prompt: str) -> Row:
        """Read a MIDI file's path, or conditions: as JSON, or as `composer=Bach,year=1720`."""
        if is_midi_path(prompt):
            return {"midi": prompt}
        try:
            is_json = prompt.lstrip().startswith("{")
            pairs = (pair.split("=", 1) for pair in prompt.split(",") if pair.strip())
            conditions = json.loads(prompt) if is_json else {name.strip(): value for name, value in pairs}
        except ValueError:
            raise OptionError(
                f"The prompt {prompt!r} is neither a MIDI file nor conditions such as composer=Bach. "
                'An empty prompt, "", starts a new piece.'
            ) from None
        self.processor.prompt(conditions)  # which refuses unknown names
        return conditions

    def pieces(self, row: Row) -> Iterator[Piece]:
        conditions = self._conditions(row)
        has_music = row.get("input_ids") is not None or first_cell(row, MIDI_COLUMNS) is not None
        if not (has_music and self.options.prompt_tokens):
            yield self.piece(row, self.processor.prompt(conditions)["input_ids"][0].tolist())
            return
        first_track = DataCollatorForMidi(self.processor).prepare({**row, **conditions})[0]
        ids = [int(each) for each in first_track["input_ids"]]
        ids = ids[: self.processor._count_controls(first_track["input_ids"]) + self.options.prompt_tokens]
        yield self.piece(row, ids[:-1] if ids[-1] == self.processor.eos_token_id else ids)

    def predict(self, contents: list[Start], trial: ModelTrial) -> list[dict[str, Any]]:
        files = []
        for start, added in zip(contents, self.continuations(contents), strict=True):
            file = io.BytesIO()
            self.processor.decode([*start.ids, *added]).write(file)
            files.append({"bytes": file.getvalue(), "path": None})
        return files

    def features(self) -> dict[str, FeatureType | None]:
        return {"prediction": {"bytes": Value("binary"), "path": Value("string")}}

    def _conditions(self, row: Row) -> Row:
        """Return the row's cell for each of the processor's conditions, under any of its names."""
        cells = {column_name(name): cell for name, cell in row.items()}
        columns = condition_columns(self.processor.condition_on)
        return {name: next((cells[key] for key in keys if key in cells), None) for name, keys in columns.items()}
