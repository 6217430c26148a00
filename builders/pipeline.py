"""The one pipeline: files, source records, `where`, plain rows, steps, processor. It makes a builder's `Job`."""

import dataclasses
import inspect
import logging
import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from datasets import Features, Value
from datasets.features.features import FeatureType

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.collector import collector_paused
from polycorpus.builders.corpus.file import File, is_url
from polycorpus.builders.corpus.inputs import Inputs
from polycorpus.builders.corpus.layouts import transform_hint
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.paths import join
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.corpus.split_finder import SplitFinder
from polycorpus.builders.corpus.splits import free_name
from polycorpus.builders.engine.build import SplitSize, build
from polycorpus.builders.engine.convert import Job
from polycorpus.builders.engine.encode import Encoder
from polycorpus.builders.engine.exclusion import EXCLUDED, Exclusion
from polycorpus.builders.engine.near.apply import settled_job, small_corpus
from polycorpus.builders.engine.near.sketches import Deduplicator
from polycorpus.builders.engine.plan import SplitAssignment, SplitPlan
from polycorpus.builders.engine.reads import Reads
from polycorpus.builders.engine.replay import ScanRecorder
from polycorpus.builders.engine.scan import Scan, skimmed_records, source_records
from polycorpus.builders.engine.selection import Selection
from polycorpus.builders.engine.workers import Executor, local_executor
from polycorpus.builders.formats.downloads import shown_url
from polycorpus.builders.formats.tables.columns import Columns
from polycorpus.builders.formats.tables.rows import TableRow, with_path_columns
from polycorpus.builders.options import Options
from polycorpus.digest import digest
from polycorpus.errors import BadRecord, CorpusError, OptionError
from polycorpus.options import parse_options
from polycorpus.protocol import RowProcessor, processed_features
from polycorpus.registry import processor_names
from polycorpus.reports import Report, Skip
from polycorpus.store import Store
from polycorpus.user_code import code_digest

logger = logging.getLogger("polycorpus")
SHARED_COLUMNS = ("id", "source", "split")  # every row has these
_REVIEWED = 1000  # records of a stream, which stand for all of it


def check_processor(kind: str, processor: object) -> None:
    if processor is None or (isinstance(processor, RowProcessor) and kind in processor.kinds):
        return
    takes = " or ".join(f"a polycorpus.{name}" for name in processor_names(kind)) or "no processor"
    raise OptionError(f"./builders/{kind} takes {takes}, not a {type(processor).__name__}.")


class Pipeline:
    """One builder with the user's options and processor. `open` gives it its files."""

    builder: CorpusBuilder

    def __init__(
        self,
        builder_class: type[CorpusBuilder],
        processor: RowProcessor | None,
        given: Mapping[str, Any],
        other_arguments: tuple[str, ...] = (),
    ) -> None:
        self.builder_class, self.processor = builder_class, processor
        self.options = parse_options(builder_class.OPTIONS, given, other_arguments)
        self.executor: Executor = local_executor(None)
        declared = builder_class.OPTIONS
        own_where = declared is not Options and "where" in inspect.get_annotations(declared)
        self.selection = Selection(self.options, builder_class.COLUMNS, own_where=own_where)

    def table_columns(self) -> Columns:
        """Return what the options say of how tables and text files are read."""
        options = self.options
        return Columns(
            self.builder_class.COLUMNS,
            options.columns,
            self.selection.wanted,
            transform=options.transform,
            path_pattern=options.path_pattern,
            encoding=options.encoding,
        )

    def open(self, inputs: Inputs) -> None:
        """Make and configure the builder. No record is read yet."""
        self.exclusion = Exclusion.from_option(self.options.exclude, inputs.files)
        if self.exclusion.file is not None:  # it may lie among the corpus's files
            path = self.exclusion.file.path
            by_split = {
                split: [file for file in files if file.path != path] for split, files in inputs.by_split.items()
            }
            inputs = inputs._replace(by_split=by_split)
        self.builder = self.builder_class(self.options, self.processor, inputs)
        self.builder.configure()
        if self.builder._has_changed_processor:
            vars(self).pop("processor_fingerprint", None)
        self.steps = tuple(self.builder.steps())

    @cached_property
    def processor_fingerprint(self) -> str | None:
        return None if self.processor is None else self.processor.fingerprint()

    def recipe(self) -> str:
        """Return a digest of how the rows are made, whatever the files: the code, the options and the processor."""
        settings = {key: code_digest(value) if callable(value) else value for key, value in vars(self.options).items()}
        builder = self.builder_class
        return digest(builder.FORMAT_VERSION, code_digest(builder), self.processor_fingerprint, settings)

    def features(self) -> Features:
        """Return the columns of the rows. Some are known only once `job` has scanned the corpus."""
        return Features(self._built_columns())

    def _built_columns(self) -> dict[str, FeatureType]:
        features = {name: Value("string") for name in SHARED_COLUMNS} | self.builder.columns()
        for step in self.steps:
            features |= step.features()
        if self.builder.processor is not None:
            features |= processed_features(self.builder.processor)
        kept = {each.name: each.feature for each in self.selection.kept.values() if each.name not in features}
        return features | kept

    def array_columns(self) -> list[str]:
        """Return the columns to serve as NumPy arrays. A load without the Hub has no files, and so no open builder."""
        if "builder" in vars(self):
            return self.builder.array_columns()
        no_files = Inputs(Corpus("", (), {}, Path()), {}, "nobody")
        return self.builder_class(self.options, self.processor, no_files).array_columns()

    @cached_property
    def job(self) -> Job:
        """Find the sources, scan them, and return the job that turns their records into rows."""
        builder = self.builder
        columns = builder.files.columns
        with nullcontext() if columns is None else columns.kept.leaving_open():
            plan = self._scanned_plan()
        builder._usage.questions.check(plan.everything, is_stream=builder.is_stream)
        return Job(
            kind=builder.KIND,
            reads=builder.READS,
            files=builder.files,
            plan=plan,
            schema=pa.schema([]) if builder.is_batch else self.features().arrow_schema,  # a collator writes no table
            chunk_records=builder.CHUNK_RECORDS,
            duplicates_within_source=builder.DUPLICATES_WITHIN_SOURCE,
            prefetch=builder.prefetch,
            convert=builder.convert,
            steps=self.steps,
            encoder=self._encoder(),
            exclusion=self.exclusion,
            deduplicator=self._deduplicator() if self._seeks_copies(plan) else None,
        )

    def settle_copies(self) -> None:
        """Have `job` leave out its leaks by itself, at the cost of a pass. `write` needs no such pass."""
        job, options = self.job, self.options
        if job.deduplicator is None:
            return
        entries: Iterable[SplitAssignment] | None
        if self.builder.is_sample:
            entries = None
        elif options.check_leaks or options.near_mode or not self.builder.is_stream:
            entries = job.plan.everything()
        else:
            entries = small_corpus(job)
        if entries is None:
            logger.info("The stream is not searched for copies of held-out rows: check_leaks=True does that.")
            self.job = dataclasses.replace(job, deduplicator=None)
        else:
            self.job = settled_job(job, self.executor, entries)

    def write(self, folder: Path, name: str, reads: Reads) -> tuple[dict[str, SplitSize], Report]:
        """Write each split that has rows to `folder`, and return their sizes and the report."""
        builder = self.builder
        store = Store(builder.files.scratch, self.processor_fingerprint or "")
        job = dataclasses.replace(self.job, store=store, chunk_growth=builder.CHUNK_GROWTH)
        sizes, log = build(job, self.executor, folder, name, self._review, reads)
        if self.exclusion.ids and not (log.reasons[EXCLUDED] or self.options.limit or self.options.where):
            builder.doubt(min(self.exclusion.ids), "no row has an id that exclude lists", "see the rows' `id` column")
        summary = Report(
            builder.KIND,
            builder.FORMAT_VERSION,
            {split: size.rows for split, size in sizes.items()},
            dict(log.reasons.most_common()),
            _shown(vars(self.options)),
            builder.metadata(),
            log.name,
            log.first,
            job.plan.unused(),
            self.doubts(),
        )
        return sizes, summary

    def doubts(self) -> list[str]:
        return [str(doubt) for doubt in self.builder._usage.doubts.values()]

    def start_stream(self) -> None:
        """Prepare `job` for a stream, which warns at once and is reviewed by its first records."""
        self.builder.is_stream = self.builder._usage.warns = True
        self.settle_copies()
        job = self.job
        if self.builder_class.review is not CorpusBuilder.review:
            outcomes = job.without_steps()(list(islice(job.plan.everything(), _REVIEWED))).outcomes
            reasons = Counter(skip.reason for outcome in outcomes for skip in outcome.skips)
            self.builder.review(sum(outcome.rows for outcome in outcomes), reasons)

    def _scanned_plan(self) -> SplitPlan:
        builder = self.builder
        with collector_paused():
            sources = {split: self._find_sources(files) for split, files in builder.files_by_split.items()}
        if not any(sources.values()):
            raise self._nothing_to_read()
        recorder = ScanRecorder()
        keeps_all = False
        if self._may_reuse_records() and not self.options.limit:
            sources = {split: list(map(recorder.recorded, own)) for split, own in sources.items()}
            keeps_all = recorder.has_room_for(chain(*sources.values()))
        elif builder.is_stream and not self.options.limit:
            for own in sources.values():
                own[:] = [recorder.recorded(each) if each.is_kept_for_streams else each for each in own]
        with collector_paused() if keeps_all and self.options.transform is None else nullcontext():
            plan = self._scan(self._plan(sources))
        is_outdated = builder._survey_changed_records()
        recorder.stop(discard=is_outdated)
        if is_outdated:
            plan.recording.items = None
        return plan

    def _may_reuse_records(self) -> bool:
        """Return whether the build may take from memory the records that the scan has made."""
        return not self.builder.is_stream

    def _find_sources(self, files: list[File]) -> list[Source]:
        sources = list(self.builder.sources(files))
        if self.options.path_pattern is None:
            return sources
        corpus = self.builder.files
        return [dataclasses.replace(each, read=partial(_with_path_columns, each, corpus)) for each in sources]

    def _named_splits(self) -> tuple[str, ...]:
        return self.builder.named_splits()

    def _seeks_copies(self, plan: SplitPlan) -> bool:
        """Return whether the rows must be sketched. A corpus with one split is not, unless its copies are dropped."""
        may_leak = len(set(plan.tiers)) > 1 and self.options.check_leaks is not False
        return may_leak or self.options.near_mode == "drop"

    def _deduplicator(self) -> Deduplicator:
        return self.builder.deduplicator()

    def _review(self, kept: int, reasons: Mapping[str, int]) -> None:
        self.builder.review(kept, reasons)

    def _encoder(self) -> Encoder | None:
        builder = self.builder
        if builder.processor is None:
            return None
        return Encoder(builder.processor, builder.processor.stamp(), builder.encode, builder.finish)

    def _nothing_to_read(self) -> CorpusError:
        files = self.builder.files
        sentences = [f"Found nothing to read in {files.root}."]
        if files.skips:
            sentences.append(f"{files.skips[0]}.")
        if files.outputs:
            sentences.append(f"polycorpus wrote {files.outputs[0]}/, so that is read only if you name it.")
        sentences.append(f"This builder reads {self.builder.READS}.")
        hint = transform_hint(chain(*self.builder.files_by_split.values()))
        return CorpusError(" ".join(sentences) + hint)

    def _plan(self, sources: dict[str, list[Source]]) -> SplitPlan:
        """Return the plan for the splits as they were given. `_scan` adds the official ones."""
        builder, named_by = self.builder, self.builder.splits_named_by
        if named_by == "card" and self.options.validation_fraction:
            sources = {free_name(split): each for split, each in sources.items()}
        return SplitPlan(
            sources=sources,
            all_sources=list(chain(*sources.values())),
            official=None,
            named_splits=self._named_splits(),
            options=self.options,
            selection=self.selection,
            usage=builder._usage,
            as_given=named_by == "user",
            arrange=builder.arranger() or iter,
        )

    def _split_finder(self, sources: list[Source]) -> SplitFinder | None:
        named_by = self.builder.splits_named_by
        if named_by not in ("nobody", "list") or not self.options.official_splits:
            return None
        drawing = bool(self.options.validation_fraction)
        return SplitFinder(sources, self.builder.files, by_name=named_by == "nobody", drawing=drawing)

    def _scan(self, plan: SplitPlan) -> SplitPlan:
        """Read the corpus once, as far as anything needs it, and return the plan with its official splits."""
        builder, is_limited = self.builder, bool(self.options.limit)
        is_arranged = plan.arrange is not iter
        # Questions should stop a build before its processor runs. An arranger's own pass meets them all anyway.
        seeks_questions = builder.SCANS_FOR_QUESTIONS and builder.processor is not None
        seeks_questions = seeks_questions and not builder.is_stream and not builder.is_sample and not is_arranged
        observers = self.selection.observers(self._built_columns())
        if seeks_questions and not is_limited:
            observers.append(builder._usage.seek_questions)

        finder = self._split_finder(plan.all_sources)
        held_out_marks: dict[str, str] = {}
        scan = Scan(source_records(plan.all_sources, finder, builder._usage, held_out_marks), observers)
        is_skimmed = any(source.skim for source in plan.all_sources)
        is_limited_build = is_limited and not builder.is_stream
        if is_skimmed and is_limited_build and finder is not None and finder.has_text_table_of_splits():
            # One whole pass serves the survey, the splits and the held-out records. It asks nothing beyond the limit.
            scan = Scan(source_records(plan.all_sources, finder, None, held_out_marks), observers)
            builder.survey(scan)
        elif is_skimmed and (builder.is_stream or is_limited or not observers):
            builder.survey(Scan(skimmed_records(plan.all_sources)))
        elif not is_limited:
            builder.survey(scan)
        scan.finish()
        self.selection.finish_scan()

        official = None if finder is None else finder.find()
        if official is not None:
            held_out = {key: official.names[mark] for key, mark in held_out_marks.items() if mark in official.names}
            plan = dataclasses.replace(
                plan,
                sources=official.sources,
                official=official,
                held_out_splits=held_out if scan.is_complete else None,
            )
        if is_limited:  # a glance at a large corpus surveys only what it keeps
            is_reused = self._may_reuse_records() and not is_arranged
            placed = plan.everything_recorded() if is_reused else plan.everything()
            kept = ((plan.source_of(each), each.entry) for each in placed if isinstance(each.entry, Record))
            if not is_skimmed:
                builder.survey(Scan(kept))
            if seeks_questions:
                deque(kept, maxlen=0)
        if is_arranged:  # it decides in the corpus's order, though a stream's readers each take a part
            deque(plan.everything(), maxlen=0)
        return plan


def _with_path_columns(source: Source, files: Corpus) -> Iterator[Record | Skip]:
    """Yield a source's entries, with the columns of `path_pattern=` in any record whose layout has not added them."""
    keys = set(files.path_columns)
    for entry in source.read():
        if isinstance(entry, Skip) or (entry.rows and all(keys <= row.cells.keys() for row in entry.rows)):
            yield entry
            continue
        names = [*(file.name for file in entry.files), source.name, entry.source]
        name = entry.source if join(files.root, entry.source) in files.listed else next(filter(None, names), "")
        rows = entry.rows or [TableRow(entry.place or entry.source, {})]
        try:
            yield dataclasses.replace(entry, rows=[with_path_columns(row, name, files.columns) for row in rows])
        except BadRecord as error:
            yield as_skip(error, entry.source, entry.place)


def _shown(value: Any) -> Any:
    """Return an option's value for the report, which travels and so holds no local folder and no URL's secrets."""
    if isinstance(value, str):
        value = value.removeprefix("file://")
        if is_url(value):
            return shown_url(value)
        return os.path.basename(value) if os.path.isabs(value) else value
    if isinstance(value, dict):
        return {str(key): _shown(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_shown(item) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    return type(value).__name__
