"""The one adapter between our builders and `datasets`, whose private hooks it overrides."""

import os
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import datasets

import polycorpus
from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.inputs import Location, list_inputs
from polycorpus.builders.engine.cache import Cache
from polycorpus.builders.engine.request import Request
from polycorpus.builders.engine.stream import Shard, StreamReader, plan_shards
from polycorpus.builders.engine.workers import Executor, local_executor
from polycorpus.builders.pipeline import Pipeline, check_processor
from polycorpus.digest import digest, digest_texts
from polycorpus.errors import CorpusWarning, OptionError
from polycorpus.filtered import filtered_description
from polycorpus.hub.pushable import CorpusDataset, CorpusDatasetDict
from polycorpus.protocol import Row, RowProcessor
from polycorpus.reports import Description, describe, parse_description, stored_fields
from polycorpus.seal import sealed_checksums
from polycorpus.store import disk_full_errors

# Otherwise `datasets` swaps `open`, `Path` and `os.path` in this module for versions that read URLs.
_patched_for_streaming = True
_STOCK_ARGUMENTS = ("dataset_name", "hash", "info")


class DatasetsAdapter(datasets.GeneratorBasedBuilder):
    """What `load_dataset` gets for `./builders/<kind>`. It serves a `Pipeline` from the cache, or as a stream."""

    def __init__(
        self,
        *,
        builder_class: type[CorpusBuilder],
        cache_dir: str | os.PathLike[str] | None = None,
        processor: RowProcessor | None = None,
        _executor: Executor | None = None,
        **given: Any,
    ) -> None:
        if given.pop("features", None) is not None or given.pop("config_name", None) not in (None, "default"):
            raise OptionError("These builders take neither features= nor a config name (for a Hub's, use repo_config).")
        check_processor(builder_class.KIND, processor)
        location = Location(**{name: given.pop(name) for name in Location._fields if name in given})
        options = {name: value for name, value in given.items() if name not in _STOCK_ARGUMENTS}
        self.pipeline = pipeline = Pipeline(builder_class, processor, options, ("processor", "repo_id", "repo_config"))
        self._executor = _executor
        if _executor is not None:
            pipeline.executor = _executor

        root = Path(os.path.abspath(os.path.expanduser(cache_dir or datasets.config.HF_DATASETS_CACHE)))
        dataset_name = f"polycorpus_{builder_class.KIND}"
        columns, official = pipeline.table_columns(), pipeline.options.official_splits
        listing = partial(list_inputs, location, builder_class.SUFFIXES, root, columns, official)
        with disk_full_errors(root):
            request = Request(location, listing, root, pipeline.options, pipeline.recipe())
            self._cache = Cache(root / dataset_name, request)
            known = self._cache.offline_build()
            if known is None:
                pipeline.open(listing())
                known = {"config_id": self._cache_key()}  # or `datasets` would pickle the processor to hash it
            super().__init__(cache_dir=str(root), dataset_name=dataset_name, **known)
        self.info.builder_name = builder_class.KIND

    def _cache_key(self) -> str:
        """Local files count by their size only, so that nothing is hashed yet. `Cache` compares their content."""
        builder, files = self.pipeline.builder, self.pipeline.builder.files
        states = [file.stamp if "://" in path else str(file.size) for path, file in files.listed.items()]
        return digest(
            [polycorpus.__version__, self.pipeline.recipe(), *(step.fingerprint() for step in self.pipeline.steps)],
            [files.root, builder.splits_named_by, files.links],
            {split: digest_texts([file.path for file in own]) for split, own in builder.files_by_split.items()},
            [digest_texts(files.listed), digest_texts(states)],
            [stored_fields(skip) for skip in files.skips],
        )

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(features=self.pipeline.features())

    def _build_cache_dir(self) -> str:
        if self.hash is None:
            builds = Path(super()._build_cache_dir())
            self.hash: str | None = self._cache.choose(builds, self.pipeline.builder.files).name
        return super()._build_cache_dir()

    def _use_legacy_cache_dir_if_possible(self, dataset_module: Any) -> None:
        """Do nothing: there is no legacy cache, and looking for one would hash the options."""

    def download_and_prepare(
        self, output_dir: Any = None, download_config: Any = None, download_mode: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        stock, modes = super().download_and_prepare, datasets.DownloadMode
        self.pipeline.executor = self._executor or local_executor(kwargs.get("num_proc"))

        def prepare(folder: Path, mode: Any = modes.FORCE_REDOWNLOAD) -> None:
            stock(str(folder), download_config, mode, *args, **kwargs)

        force = download_mode is not None and modes(download_mode) != modes.REUSE_DATASET_IF_EXISTS
        with disk_full_errors(self._cache.request.cache_root):
            if output_dir is None:
                output_dir = self._cache.prepare(prepare, lambda: self.pipeline.job, force=force)
                download_mode = None
                self.hash, self._cache_dir = output_dir.name, str(output_dir)
            prepare(output_dir, download_mode)
        summary = parse_description(self.info.description)[0]
        if summary.reasons:
            warnings.warn(f"{summary}\nSee polycorpus.report(dataset).skipped.", CorpusWarning, stacklevel=3)
        for doubt in summary.doubts:
            warnings.warn(doubt, CorpusWarning, stacklevel=3)

    def _download_and_prepare(self, dl_manager: Any, verification_mode: Any, **settings: Any) -> None:
        if settings["file_format"] != "arrow":
            raise OptionError("These builders cache Arrow only: call `to_parquet` on the dataset.")
        sizes, summary = self.pipeline.write(Path(self._output_dir), self.dataset_name, self._cache.reads)
        self.info.features = self.pipeline.features()  # the scan may have added columns
        self.info.splits, self.info.download_size = datasets.SplitDict(dataset_name=self.dataset_name), 0
        for split, size in sizes.items():
            self.info.splits.add(datasets.SplitInfo(split, num_bytes=size.bytes, num_examples=size.rows))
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
        dataset.info.description = description
        if self.pipeline.options.where or self.pipeline.options.exclude:
            dataset.info.description = filtered_description(description, dataset)
        columns = self.pipeline.array_columns()
        if columns:
            dataset.set_format("numpy", columns=columns, output_all_columns=True, dtype=None)
        return dataset

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        self.info.splits, self.info.description = None, ""  # read from a cached build, if there is one
        self._cache.require_files()
        self.pipeline.start_stream()
        self.info.features = self.pipeline.features()
        job = self.pipeline.job
        self._reader = StreamReader(job, self.info.features, self.pipeline.array_columns())
        shards = {name: plan_shards(job.plan, name) for name in job.plan.names}
        return [datasets.SplitGenerator(name, {"split": name, "shards": own}) for name, own in shards.items()]

    def _generate_examples(self, split: str, shards: tuple[Shard, ...]) -> Iterator[tuple[int, Row]]:
        return self._reader.examples(split, shards)

    def _get_examples_iterable_for_split(self, split_generator: datasets.SplitGenerator) -> Any:
        from polycorpus.builders.sharded import ShardedExamples

        return ShardedExamples(self._generate_examples, split_generator.gen_kwargs, self.info.features)
