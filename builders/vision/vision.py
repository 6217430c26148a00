"""`./builders/vision`: conversations about images and videos."""

from collections.abc import Iterator, Set
from functools import partial
from typing import Any

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.groups import linked_groups
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.engine.encode import Result
from polycorpus.builders.engine.near.sketches import Deduplicator, Sketch
from polycorpus.builders.formats.archives.shards import SHARD_SUFFIX
from polycorpus.builders.formats.downloads import download_all
from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES
from polycorpus.builders.vision.finder import Finder
from polycorpus.builders.vision.layouts import find_sources
from polycorpus.builders.vision.likeness import PictureSketcher, compare_pictures
from polycorpus.builders.vision.media import MediaReader
from polycorpus.builders.vision.options import VisionOptions
from polycorpus.builders.vision.reader import Reader, Sample
from polycorpus.builders.vision.roles import ROLES
from polycorpus.builders.vision.shape import OPTIONAL, Shape, needs
from polycorpus.builders.vision.skim import Skimmed
from polycorpus.builders.vision.survey import Survey
from polycorpus.errors import OptionError
from polycorpus.media.image import IMAGE_SUFFIXES
from polycorpus.media.suffixes import VIDEO_SUFFIXES
from polycorpus.protocol import Row, RowProcessor
from polycorpus.reports import Skip
from polycorpus.rows.vision import Message, texts_of
from polycorpus.rows.vision.dialogues import Conventions
from polycorpus.rows.vision.pairs import Pair

KEYWORDS = ("see", "image", "picture", "photo", "visual", "look", "show", "appear", "visible")
FIRST_RECORDS = 1000  # of a stream or of shards, which decide the columns
_MEDIA = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)


class Vision(CorpusBuilder):
    KIND = "vision"
    READS = "conversations, questions or captions in tables, COCO and VQA files, shards, or pictures with a .txt each"
    SUFFIXES = (*_MEDIA, *TABLE_SUFFIXES, ".txt", SHARD_SUFFIX)
    COLUMNS = ROLES
    PLAIN_COLUMNS = ("messages", "images")
    PROCESSORS_READ_TABLES = True
    OPTIONS = VisionOptions
    options: VisionOptions
    CHUNK_RECORDS = 64
    DUPLICATES_WITHIN_SOURCE = False

    shape = Shape()

    @classmethod
    def reads_rows_alone(cls, columns: Set[str], options: VisionOptions, processor: RowProcessor | None) -> bool:
        return True

    def configure(self) -> None:
        options = self.options
        pixel_bytes = 0
        if options.cache_pixels:
            if self.processor is None or not hasattr(self.processor, "with_pixels"):
                raise OptionError("cache_pixels stores pixels at the model's size, so it needs a processor that can.")
            pixel_bytes = self.processor.picture_bytes()  # type: ignore[attr-defined]
            self.processor = self.processor.with_pixels()
        if options.keep_rejected and self.processor is not None:
            raise OptionError("A processor learns one answer: leave out processor= for pairs, or else keep_rejected.")
        finder = Finder(self.files, options.image_dir, options.image_base_url, options.allow_urls)
        conventions = Conventions(options.caption_prompt, options.answers, options.choice_key)
        kept = [options.keep_columns] if isinstance(options.keep_columns, str) else options.keep_columns or []
        named = [*(options.where if isinstance(options.where, dict) else ()), options.group_by or ""]
        noticed = frozenset(map(column_name, [*(kept if isinstance(kept, list) else ()), *named]))
        self.reader = Reader(finder, conventions, pixel_bytes, noticed, options.shard_members or ())
        self._sources: list[Source] = []
        for_pixels = options.cache_pixels or bool(self.processor and self.processor.is_customised())
        self.media = MediaReader(options.min_image_size, options.embed_images, for_pixels=for_pixels)
        words = KEYWORDS if options.require_keywords is True else options.require_keywords or ()
        self.keywords = [word.casefold() for word in words]

    def sources(self, files: list[File]) -> list[Source]:
        self._sources += (found := find_sources(self.reader, files))
        return found

    def survey(self, records: Iterator[Record[Sample]]) -> None:
        options, survey, links = self.options, Survey(), []
        suffixes = {file.suffix for file in self.files.listed.values()}
        is_brief = self.is_stream or SHARD_SUFFIX in suffixes
        is_whole = not (options.limit or options.where)
        for count, record in enumerate(records, 1):
            survey.observe(record)
            if options.validation_fraction and len(media := record.content.media) > 1:
                links.append([each.key for each in media])
            if count == FIRST_RECORDS and not options.validation_fraction and (is_brief or self._is_plain(survey)):
                is_whole = False
                break
        self.reader.groups = linked_groups(links)
        media_files = [file for file in self.files.listed.values() if is_whole and file.suffix in _MEDIA]
        for question in survey.questions(media_files):
            self.ask(question.source, question.reason, question.detail, question.columns, question.role)
        are_pairs = self._are_pairs(survey)
        self.shape = Shape(OPTIONAL if options.all_columns else survey.paired if are_pairs else survey.plain, are_pairs)

    def columns(self) -> dict[str, Any]:
        # Processed rows leave decoding to the collator: `datasets` decodes the first image of a list twice.
        return self.shape.features(decode=self.processor is None)

    def prefetch(self, records: list[Record[Sample]]) -> None:
        remote = (record.content for record in records if any(each.url for each in record.content.media))
        wanted = (sample for sample in remote if not all(map(self._filtered, sample.conversations)))
        urls = (each.url for sample in wanted for each in sample.media if each.url)
        self.media.downloads = download_all(urls, self.files.scratch, self.options)

    def convert(self, record: Record[Sample]) -> Iterator[Result]:
        sample, media = record.content, None
        if sample.invalid:
            yield sample.invalid
            return
        for number, messages in enumerate(sample.conversations):
            row: Row = {"id": f"{record.id}#{number}" if len(sample.conversations) > 1 else record.id}
            verdict = self._filtered(messages)
            if self.shape.are_pairs and isinstance(sample.pair, Pair) and not verdict:
                verdict = self._too_long(sample.pair.prompt + sample.pair.rejected)
            if verdict:
                yield _left_out(record, row, *verdict)
                continue
            lacking = needs(sample, as_pair=self.shape.are_pairs) - self.shape.optional if self.is_sample else None
            if lacking:
                raise self.misfit(record.place, f"`{min(lacking)}`", "pass all_columns=True")
            row |= self.shape.texts(sample, messages)
            media = media or self._media_cells(sample)
            yield self.shape.typed(row | media)

    def finish(self, record: Record[Sample], row: Row) -> Iterator[Row | Skip]:
        verdict = self._over("max_tokens", row["length"])
        yield _left_out(record, row, *verdict) if verdict else row | row["_stored"]

    def deduplicator(self) -> Deduplicator:
        return Deduplicator(partial(self._sketches, PictureSketcher(self.media)), compare_pictures)

    def _sketches(self, sketcher: PictureSketcher, record: Record[Sample]) -> Iterator[Sketch]:
        if not all(map(self._filtered, record.content.conversations)):
            yield from sketcher.sketches(record.place, record.content)

    def _is_plain(self, survey: Survey) -> bool:
        """Whether the records to come can add nothing to it."""
        is_settled = survey.has_media and not survey.namesakes and not self.options.limit
        return is_settled and all(isinstance(source, Skimmed) and source.is_plain() for source in self._sources)

    def _are_pairs(self, survey: Survey) -> bool:
        if self.options.keep_rejected is not None or not survey.first_pair:
            return bool(self.options.keep_rejected)
        if self.processor is not None:  # it learns one answer, which is the chosen one
            return False
        if not survey.first_single:
            return True
        fix = "pass keep_rejected=False to train on the chosen answers, or keep_rejected=True to keep only the pairs"
        self.ask(survey.first_pair, "preference pairs among other records", f"{survey.first_single} is no pair; {fix}")
        return False

    def _media_cells(self, sample: Sample) -> Row:
        """A processor gets what has been checked, so that it need not decode it again."""
        images, videos = [*map(self.media.image, sample.images)], [*map(self.media.video, sample.videos)]
        stored = {"images": [cell for _, cell in images], "videos": [cell for _, cell in videos]}
        if "videos" not in self.shape.optional:
            del stored["videos"]
        if self.processor is None:
            return stored
        if self.processor.is_customised():
            return stored | {"images": [picture.rgb for picture, _ in images], "_stored": stored}
        checked = {"images": [picture for picture, _ in images], "videos": [video for video, _ in videos]}
        return {name: checked[name] for name in stored} | {"_stored": stored}

    def _filtered(self, messages: list[Message]) -> tuple[str, str] | None:
        """The reason and the detail, if a filter that needs no image leaves this out."""
        texts = texts_of(messages)
        if self.keywords and not any(word in text for text in map(str.casefold, texts) for word in self.keywords):
            return "none of require_keywords", ", ".join(self.keywords)[:80]
        return self._too_long(messages)

    def _too_long(self, messages: list[Message]) -> tuple[str, str] | None:
        characters = sum(map(len, texts_of(messages)))
        return (
            self._over("max_turns", len(messages))
            or self._over("max_characters", characters)
            or (self._over("max_tokens", characters / 4) if self.processor is None else None)
        )

    def _over(self, name: str, count: float) -> tuple[str, str] | None:
        limit = getattr(self.options, name)
        return (f"over {name}", f"{count:g} > {limit}") if limit is not None and count > limit else None


def _left_out(record: Record[Sample], row: Row, reason: str, detail: str) -> Skip:
    return Skip(record.source, reason, f"{detail} (id {row['id']}, in {record.place})", fault=False)
