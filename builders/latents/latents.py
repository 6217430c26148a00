"""`./builders/latents`: the tensors that ACE-Step's preprocessing leaves, one file a song."""

from collections import Counter
from collections.abc import Iterator, Set
from itertools import islice
from typing import Any

from datasets import Value
from datasets.features.features import FeatureType

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.layouts import Layout
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.near.sketches import Deduplicator
from polycorpus.builders.engine.scan import Scan
from polycorpus.builders.latents.deduplicator import latent_sketches
from polycorpus.builders.latents.layouts.files import FilesLayout
from polycorpus.builders.latents.layouts.manifest import TensorManifestLayout
from polycorpus.builders.latents.layouts.parquet import ParquetLayout
from polycorpus.builders.latents.records import SURVEYED, TENSOR_SUFFIXES, LatentsContent, LatentsReader
from polycorpus.builders.options import Options
from polycorpus.errors import BadRecord
from polycorpus.protocol import Row, RowProcessor
from polycorpus.reports import Invalid, Skip
from polycorpus.rows.latents import TENSORS, check_widths, dump_metadata, latent_columns, load_metadata


class Latents(CorpusBuilder):
    KIND = "latents"
    READS = '.pt or .safetensors files, with or without a manifest.json of {"samples": [paths]}, or its own Parquet'
    SUFFIXES = (*TENSOR_SUFFIXES, ".json", ".parquet")
    PLAIN_COLUMNS = TENSORS
    SCANS_FOR_QUESTIONS = False
    options: Options

    @classmethod
    def reads_rows_alone(cls, columns: Set[str], options: Options, processor: RowProcessor | None) -> bool:
        return True

    def configure(self) -> None:
        options = self.options
        reads_metadata = any((options.validation_fraction, options.where, options.keep_columns, options.group_by))
        self.reader = LatentsReader(self.files, opens_all=reads_metadata)

    def layouts(self) -> list[Layout]:
        manifests = TensorManifestLayout(self.reader, self.ask, self.options.official_splits)
        return [manifests, ParquetLayout(self.reader), FilesLayout(self.reader)]

    def survey(self, records: Scan) -> None:
        """Find the commonest widths, since rows of different widths cannot share a batch.

        A build reads past the first samples only if they disagree. If most others then differ from them, it stops.
        """
        self.reader.is_surveying = True
        widths = (record.content.widths for record in records if record.content.widths)
        votes = Counter(islice(widths, SURVEYED))
        if len(votes) > 1 and not self.is_stream:
            votes.update(widths)
        self.reader.is_surveying = False
        self.widths = dict(votes.most_common(1)[0][0]) if votes else {}
        self._stops_at_other_widths = self.is_sample or (self.is_stream and not records.is_complete)

    @classmethod
    def _row_deduplicator(cls, near: bool) -> Deduplicator:
        return Deduplicator(latent_sketches)

    def metadata(self) -> dict[str, Any]:
        return {"widths": self.widths}

    def columns(self) -> dict[str, FeatureType]:
        return {**latent_columns(), "length": Value("int32")}

    def array_columns(self) -> list[str]:
        return list(TENSORS)

    def convert(self, record: Record[LatentsContent]) -> Iterator[Row | Skip]:
        from polycorpus.rows.tensors import finite_cell, read_tensors  # imports torch, which --help must not

        sample = self.reader.cells(record.content)
        tensors, widths = read_tensors(sample)
        try:
            check_widths(widths, self.widths, "the first samples" if self.is_stream else "most of the corpus")
        except BadRecord as error:
            if self._stops_at_other_widths:
                raise self.misfit(record.source, f"other widths ({error.detail})") from error
            yield Invalid(record.source, error.reason, error.detail, fault=True)
            return
        cells = {name: finite_cell(tensor, name) for name, tensor in tensors.items()}
        metadata = dump_metadata(load_metadata(sample.get("metadata")))
        yield {**cells, "metadata": metadata, "length": len(tensors["target_latents"])}
