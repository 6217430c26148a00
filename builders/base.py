"""The base of every builder. A builder lists its sources and converts one record; the engine does the rest."""

import abc
import dataclasses
import inspect
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar

import datasets
from datasets import Features, Value

import polycorpus
from polycorpus.builders.corpus.collector import collector_paused
from polycorpus.builders.corpus.file import File, is_url
from polycorpus.builders.corpus.inputs import Location, list_inputs
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.corpus.splits import OfficialSplits, free_name
from polycorpus.builders.engine.build import build
from polycorpus.builders.engine.cache import Cache
from polycorpus.builders.engine.convert import Job
from polycorpus.builders.engine.encode import Encoder, Result
from polycorpus.builders.engine.near.apply import settled
from polycorpus.builders.engine.near.sketches import Deduplicator
from polycorpus.builders.engine.plan import SplitAssignment, SplitPlan
from polycorpus.builders.engine.request import Request
from polycorpus.builders.engine.selection import Selection
from polycorpus.builders.engine.stream import Shard, plan_shards, stream_rows
from polycorpus.builders.engine.stream_files import StreamFiles
from polycorpus.builders.engine.usage import UsageTracker
from polycorpus.builders.engine.workers import Executor, local_executor
from polycorpus.builders.formats.downloads import shown_url
from polycorpus.builders.formats.tables.columns import Columns, Roles
from polycorpus.builders.options import NearOptions, Options
from polycorpus.digest import digest, digest_texts
from polycorpus.errors import CorpusError, CorpusWarning, OptionError
from polycorpus.filtered import filtered_description
from polycorpus.hub.pushable import CorpusDataset, CorpusDatasetDict
from polycorpus.options import parse_options
from polycorpus.protocol import Row, RowProcessor, holds_numbers, processed_features
from polycorpus.registry import processor_names
from polycorpus.reports import Description, Doubt, Question, Report, Skip, describe, parse_description, stored_fields
from polycorpus.seal import sealed_checksums
from polycorpus.store import Store, disk_full_errors
from polycorpus.user_code import code_digest

_REVIEWED = 1000


class CorpusBuilder(datasets.GeneratorBasedBuilder):
    """The base of every builder. A subclass sets `KIND` and `SUFFIXES`, and defines `columns` and `read`."""

    KIND: ClassVar[str]
    SUFFIXES: ClassVar[tuple[str, ...]]  # of every file it may read, in lower case, without ".gz"
    READS: ClassVar[str] = "files of its own suffixes"  # completes "This builder reads ..."
    COLUMNS: ClassVar[Roles] = {}  # the names for `columns=`, the media's first, each with the columns that hold it
    OPTIONS: ClassVar[type[Options]] = Options
    FORMAT_VERSION: ClassVar[int] = 1  # of its rows
    CHUNK_RECORDS: ClassVar[int] = 16  # sent to a worker at a time
    DUPLICATES_WITHIN_SOURCE: ClassVar[bool] = True  # False: one manifest may repeat a record on purpose

    _CHUNK_GROWTH: ClassVar[int] = 1  # above 1 only where records give their `weight`
    _SCANS: ClassVar[bool] = True  # for questions, before a processor runs; False where reading is the costly part

    options: Any  # of the class `OPTIONS`
    _is_stream = False
    _num_proc: int | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Otherwise `datasets` swaps `open`, `Path` and `os.path` in these modules for versions that read URLs.
        for module in filter(None, map(sys.modules.get, (cls.__module__, __name__))):
            vars(module)["_patched_for_streaming"] = True

    def __init__(self, *, cache_dir: Any = None, processor: RowProcessor | None = None, **given: Any) -> None:
        if given.pop("features", None) is not None or given.pop("config_name", None) not in (None, "default"):
            raise OptionError("These builders take neither features= nor a config name (for a Hub's, use repo_config).")
        if not (processor is None or (isinstance(processor, RowProcessor) and self.KIND in processor.kinds)):
            takes = " or ".join(f"a polycorpus.{name}" for name in processor_names(self.KIND)) or "no processor"
            raise OptionError(f"./builders/{self.KIND} takes {takes}, not a {type(processor).__name__}.")
        self.processor = processor
        self._executor: Executor | None = given.pop("_executor", None)
        location = Location(**{name: given.pop(name) for name in Location._fields if name in given})
        given = {name: value for name, value in given.items() if name not in ("dataset_name", "hash", "info")}
        self.options = parse_options(self.OPTIONS, given, ("processor", "repo_id", "repo_config"))
        root = Path(os.path.abspath(os.path.expanduser(cache_dir or datasets.config.HF_DATASETS_CACHE)))
        self._fingerprint, name = self.processor and self.processor.fingerprint(), f"polycorpus_{self.KIND}"
        own_where = self.OPTIONS is not Options and "where" in inspect.get_annotations(self.OPTIONS)
        self._selection = Selection(self.options, self.COLUMNS, own_where=own_where)
        columns = Columns(self.COLUMNS, self.options.columns, self._selection.wanted)
        listing = partial(list_inputs, location, self.SUFFIXES, root, columns, self.options.official_splits)
        with disk_full_errors(root):
            self._cache = Cache(root / name, Request(location, listing, root, self.options, self._recipe()))
            if not (known := self._cache.offline_build()):
                self.files, self._by_split, self._named_by = listing()
                self._accounts = UsageTracker(self.files, self.COLUMNS, self.options)
                self.configure()
                known = {"config_id": self._cache_key()}  # or `datasets` would pickle the processor to hash it
            super().__init__(cache_dir=str(root), dataset_name=name, **known)

    @abc.abstractmethod
    def columns(self) -> dict[str, Any]:
        """The features of its rows, without the processor's and those that every row has."""

    def read(self, file: File) -> Iterable[Record | Skip]:
        """The records of one file, in a fixed order. They are cheap to make: costly work belongs in `convert`."""
        raise OptionError(f"{type(self).__name__} must define read or sources.")

    def sources(self, files: list[File]) -> Iterable[Source]:
        """Tell the layout of one split's files, where they are not each read alone. Not called on a cache hit."""
        return [Source(file.name, partial(self.read, file)) for file in files]

    def convert(self, record: Record) -> Iterable[Result]:
        """The record's plain rows, and skips for any part left out. Raising `BadRecord` skips all of it."""
        return [record.content]

    def encode(self, rows: Sequence[Row]) -> Sequence[Any]:
        assert self.processor
        return self.processor.encode_rows(rows)

    def finish(self, record: Record, row: Row) -> Iterable[Row | Skip]:
        """What to store for a row that has been through the processor: the place to cut or filter by `length`."""
        return [row]

    def configure(self) -> None:
        """Check the options against the processor, and list the files that options name. Runs at every load."""

    def survey(self, records: Iterator[Record]) -> None:
        """Learn what `convert` needs to know of the whole corpus. `records` reads it, as far as it is asked to."""

    def prefetch(self, records: list[Record]) -> None:
        """Start on a chunk as a whole, before `convert` gets its records one by one."""

    def doubt(self, source: str, reason: str, cure: str) -> None:
        """Have every load warn of something that cannot change a row."""
        self._accounts.doubt(Doubt(source, reason, cure))

    def ask(self, source: str, reason: str, fix: str) -> None:
        """Stop the load, with all other open questions, where two readings give different rows."""
        self._accounts.doubt(Question(source, reason, fix))

    def named_splits(self) -> tuple[str, ...]:
        """The splits that records may name themselves."""
        return ()

    def review(self, kept: int, reasons: Mapping[str, int]) -> None:
        """Raise where the counts of a finished build show that something is wrong with all of it."""

    def metadata(self) -> dict[str, Any]:
        """Small JSON facts to keep with the dataset, as `report(dataset).metadata`."""
        return {}

    def array_columns(self) -> list[str]:
        """The columns to serve as NumPy arrays, which are far quicker to fetch than lists."""
        declared = self.processor.features() if self.processor else {}
        return [name for name, feature in declared.items() if holds_numbers(feature)]

    def _arrange(self, placed: Iterator[SplitAssignment]) -> Iterator[SplitAssignment]:
        """Join or leave out records once their splits are known. `survey` sees the result."""
        return placed

    def _likeness(self) -> Deduplicator:
        """How to tell near-duplicates, for a builder whose options are `NearOptions`."""
        raise NotImplementedError

    def _workers(self) -> Executor:
        return self._executor or local_executor(self._num_proc)

    def _recipe(self) -> str:
        """How the rows are made, whatever the files. `configure` may change it, by completing the processor."""
        settings = {key: code_digest(value) if callable(value) else value for key, value in vars(self.options).items()}
        return digest(self.FORMAT_VERSION, code_digest(type(self)), self._fingerprint, settings)

    def _cache_key(self) -> str:
        """Local files count by their size only, so that nothing is hashed yet. `Cache` compares their content."""
        states = [file.stamp if "://" in path else str(file.size) for path, file in self.files.listed.items()]
        return digest(
            [polycorpus.__version__, self._recipe()],
            [self.files.root, self._named_by, self.files.links],
            {split: digest_texts([file.path for file in files]) for split, files in self._by_split.items()},
            [digest_texts(self.files.listed), digest_texts(states)],
            [stored_fields(skip) for skip in self.files.skips],
        )

    @cached_property
    def _job(self) -> Job:
        """Making it lists the sources and surveys them."""
        with collector_paused():
            sources = {split: list(self.sources(files)) for split, files in self._by_split.items()}
        if not any(sources.values()):
            why = f" {self.files.skips[0]}." if self.files.skips else ""
            if self.files.outputs:
                why += f" polycorpus wrote {self.files.outputs[0]}/, so that is read only if you name it."
            raise CorpusError(f"Found nothing to read in {self.files.root}.{why} This builder reads {self.READS}.")
        official, drawing = None, bool(self.options.validation_fraction)
        if self._named_by == "card" and drawing:
            sources = {free_name(split): each for split, each in sources.items()}
        elif self._named_by in ("nobody", "list") and self.options.official_splits:
            by_name = self._named_by == "nobody"
            official = OfficialSplits.find(sources["train"], self.files, by_name=by_name, drawing=drawing)
        self._selection.survey(chain(*sources.values()), self._info().features)
        sources, as_given = official.sources if official else sources, self._named_by == "user"
        plan = SplitPlan(
            sources,
            official,
            self.named_splits(),
            self.options,
            self._selection,
            self._accounts,
            as_given,
            self._arrange,
        )
        self.survey(placed.entry for placed in plan.everything() if isinstance(placed.entry, Record))
        scan = self._SCANS and self.processor is not None
        self._accounts.questions.check(plan.everything, scan=scan, is_stream=self._is_stream)
        self.info.features, encoder = self._info().features, None  # the surveys may have added columns
        if (processor := self.processor) is not None:
            encoder = Encoder(processor, processor.stamp(), frozenset(processor.features()), self.encode, self.finish)
        sizes = self.info.features.arrow_schema, self.CHUNK_RECORDS, self.DUPLICATES_WITHIN_SOURCE
        job = Job(self.KIND, self.READS, self.files, plan, *sizes, self.prefetch, self.convert, encoder)
        if isinstance(self.options, NearOptions) and self.options.near_duplicates:
            return settled(job, self._workers(), self._likeness(), drop=self.options.near_duplicates == "drop")
        return job

    # The hooks of `datasets`.

    def _info(self) -> datasets.DatasetInfo:
        features = {name: Value("string") for name in ("id", "source", "split")} | self.columns()
        if self.processor is not None:
            features |= processed_features(self.processor)
        kept = {each.name: each.feature for each in self._selection.kept.values() if each.name not in features}
        return datasets.DatasetInfo(features=Features(features | kept))

    def _build_cache_dir(self) -> str:
        if self.hash is None:
            self.hash: str | None = self._cache.choose(Path(super()._build_cache_dir()), self.files).name
        return super()._build_cache_dir()

    def _use_legacy_cache_dir_if_possible(self, dataset_module: Any) -> None:
        """There is no legacy cache, and looking for one would hash the options."""

    def download_and_prepare(
        self, output_dir: Any = None, download_config: Any = None, download_mode: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        stock, modes = super().download_and_prepare, datasets.DownloadMode
        self._num_proc = kwargs.get("num_proc")

        def prepare(folder: Path, mode: Any = modes.FORCE_REDOWNLOAD) -> None:
            stock(str(folder), download_config, mode, *args, **kwargs)

        force = download_mode is not None and modes(download_mode) != modes.REUSE_DATASET_IF_EXISTS
        with disk_full_errors(self._cache.request.cache_root):
            if output_dir is None:
                output_dir, download_mode = self._cache.prepare(prepare, lambda: self._job, force=force), None
                self.hash, self._cache_dir = output_dir.name, str(output_dir)
            prepare(output_dir, download_mode)
        if (summary := parse_description(self.info.description)[0]).reasons:
            warnings.warn(f"{summary}\nSee polycorpus.report(dataset).skipped.", CorpusWarning, stacklevel=3)
        for doubt in summary.doubts:
            warnings.warn(doubt, CorpusWarning, stacklevel=3)

    def _download_and_prepare(self, dl_manager: Any, verification_mode: Any, **settings: Any) -> None:
        if settings["file_format"] != "arrow":
            raise OptionError("These builders cache Arrow only: call `to_parquet` on the dataset.")
        store = Store(self.files.scratch, self._fingerprint or "")
        job = dataclasses.replace(self._job, store=store, chunk_growth=self._CHUNK_GROWTH)
        executor = self._executor or local_executor(settings.get("num_proc"))
        sizes, log = build(job, executor, Path(self._output_dir), self.dataset_name, self.review, self._cache.reads)
        self.info.splits, self.info.download_size = datasets.SplitDict(dataset_name=self.dataset_name), 0
        for split, (rows, size) in sizes.items():
            self.info.splits.add(datasets.SplitInfo(split, num_bytes=size, num_examples=rows))
        counts = {split: rows for split, (rows, _) in sizes.items()}, dict(log.reasons.most_common())
        facts = _shown(vars(self.options)), self.metadata()
        accounts = job.plan.unused(), list(map(str, self._accounts.doubts.values()))
        summary = Report(self.KIND, self.FORMAT_VERSION, *counts, *facts, log.name, log.first, *accounts)
        self.info.description = describe(summary)

    def _get_dataset_fingerprint(self, split: Any) -> str:
        """The folder's name does not tell the content: a cleared cache gives it to the next build."""
        content = sealed_checksums(Path(self._output_dir))
        return digest(super()._get_dataset_fingerprint(split), self.info.description, content)

    def as_dataset(self, *args: Any, **kwargs: Any) -> Any:
        loaded = super().as_dataset(*args, **kwargs)
        return CorpusDatasetDict(loaded) if isinstance(loaded, dict) else loaded

    def _as_dataset(self, *args: Any, **kwargs: Any) -> datasets.Dataset:
        dataset = super()._as_dataset(*args, **kwargs)
        dataset.__class__ = CorpusDataset
        description = Description(self.info.description)
        description.folders = (Path(self._output_dir),)
        dataset.info.description = filtered_description(description, dataset) if self.options.where else description
        if columns := self.array_columns():
            dataset.set_format("numpy", columns=columns, output_all_columns=True, dtype=None)
        return dataset

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        self.info.splits, self.info.description = None, ""  # read from a cached build, if there is one
        self._cache.require_files()
        self._is_stream = self._accounts.warns = True
        plan = self._job.plan
        self._stream_files = StreamFiles(self.files, plan)
        if type(self).review is not CorpusBuilder.review:  # a stream has no end, so its first records stand for all
            first = dataclasses.replace(self._job, encoder=None, schema=Features().arrow_schema)
            outcomes = first(list(islice(plan.everything(), _REVIEWED))).outcomes
            skips = Counter(skip.reason for each in outcomes for skip in each.skips)
            self.review(sum(each.rows for each in outcomes), skips)
        return [
            datasets.SplitGenerator(name, {"split": name, "shards": plan_shards(plan, name)}) for name in plan.names
        ]

    def _generate_examples(self, split: str, shards: tuple[Shard, ...]) -> Iterator[tuple[int, Row]]:
        """`datasets` takes a stream's rows as they come, so their images are decoded here."""
        rows = stream_rows(self._job, self._stream_files, split, shards, self.array_columns())
        features = self.info.features
        has_images = any(isinstance(getattr(each, "feature", each), datasets.Image) for each in features.values())
        return enumerate(map(features.decode_example, rows) if has_images else rows)

    def _get_examples_iterable_for_split(self, split_generator: datasets.SplitGenerator) -> Any:
        from polycorpus.builders.sharded import ShardedExamples

        return ShardedExamples(self._generate_examples, split_generator.gen_kwargs, self.info.features)


def _shown(value: Any) -> Any:
    """For the report, which travels and so holds no local folder and no URL's secrets."""
    if isinstance(value, str):
        value = value.removeprefix("file://")
        return shown_url(value) if is_url(value) else os.path.basename(value) if os.path.isabs(value) else value
    if isinstance(value, dict):
        return {str(key): _shown(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_shown(item) for item in value]
    return value if value is None or isinstance(value, int | float) else type(value).__name__
