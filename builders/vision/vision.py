"""`./builders/vision`: conversations about images and videos."""

from collections.abc import Iterator, Set

from datasets.features.features import FeatureType

from polycorpus.builders.base import Arranger, CorpusBuilder
from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.groups import linked_groups
from polycorpus.builders.corpus.layouts import Layout, Skips
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.engine.near.sketches import Deduplicator
from polycorpus.builders.engine.scan import Scan
from polycorpus.builders.engine.steps import Result
from polycorpus.builders.formats.archives.shards import SHARD_SUFFIX
from polycorpus.builders.formats.downloads import download_all
from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES
from polycorpus.builders.vision.example import Example
from polycorpus.builders.vision.filters import Filters, Rejection
from polycorpus.builders.vision.finder import MediaFinder
from polycorpus.builders.vision.layouts.caption_lines import TOKEN_SUFFIX, CaptionLinesLayout
from polycorpus.builders.vision.layouts.coco import CocoLayout
from polycorpus.builders.vision.layouts.documents import Outlines
from polycorpus.builders.vision.layouts.keyed import KeyedLayout
from polycorpus.builders.vision.layouts.shards import ShardLayout
from polycorpus.builders.vision.layouts.sidecars import SidecarLayout
from polycorpus.builders.vision.layouts.sources import VisionSource
from polycorpus.builders.vision.layouts.table import TableLayout
from polycorpus.builders.vision.layouts.vqa import VQALayout
from polycorpus.builders.vision.media import Cell, MediaReader
from polycorpus.builders.vision.near_duplicates import record_deduplicator, row_deduplicator
from polycorpus.builders.vision.options import VisionOptions
from polycorpus.builders.vision.reader import RecordReader
from polycorpus.builders.vision.references import join_captions
from polycorpus.builders.vision.roles import MEDIA_SUFFIXES, ROLES
from polycorpus.builders.vision.schema import OPTIONAL_COLUMNS, RowSchema, needed_columns
from polycorpus.builders.vision.survey import VisionSurvey
from polycorpus.errors import BadRecord, OptionError
from polycorpus.media.image import Picture
from polycorpus.media.video import Video
from polycorpus.protocol import Row, RowProcessor
from polycorpus.reports import Skip
from polycorpus.rows.vision import Message
from polycorpus.rows.vision.columns import CAPTION_COLUMNS
from polycorpus.rows.vision.dialogues import CAPTION_PROMPT, Conventions
from polycorpus.rows.vision.pairs import Pair

FIRST_RECORDS = 1000  # of a stream, which decide its columns
_PAIRS_FIX = "pass keep_rejected=False to train on the chosen answers, or keep_rejected=True to keep only the pairs"


class Vision(CorpusBuilder):
    KIND = "vision"
    READS = "conversations, questions or captions in tables, COCO and VQA files, shards, or pictures with a .txt each"
    SUFFIXES = (*MEDIA_SUFFIXES, *TABLE_SUFFIXES, ".txt", TOKEN_SUFFIX, SHARD_SUFFIX)
    COLUMNS = ROLES
    PLAIN_COLUMNS = ("messages", "images")
    PROCESSORS_READ_TABLES = True
    OPTIONS = VisionOptions
    options: VisionOptions
    CHUNK_RECORDS = 64
    DUPLICATES_WITHIN_SOURCE = False

    schema = RowSchema()

    @classmethod
    def reads_rows_alone(cls, columns: Set[str], options: VisionOptions, processor: RowProcessor | None) -> bool:
        """Return False for a table like MMBench's, whose rows may borrow the picture of another row."""
        if options.unlabelled and not columns.isdisjoint(CAPTION_COLUMNS):  # a picture's captions become one row
            return False
        is_renamed = isinstance(options.columns, dict) and "image" in options.columns
        return is_renamed or not columns >= {"index", "image"}

    def configure(self) -> None:
        options = self.options
        if options.prompt_only and self.processor is not None:
            raise OptionError("prompt_only=True gives rows that the trainer encodes itself: leave out processor=.")
        if options.unlabelled and self.processor is not None:
            raise OptionError("unlabelled=True gives rows to predict from, not to train on: leave out processor=.")
        pixel_bytes = 0
        if options.cache_pixels:
            if self.processor is None or not hasattr(self.processor, "with_pixels"):
                raise OptionError("cache_pixels stores pixels at the model's size, so it needs a processor that can.")
            pixel_bytes = self.processor.picture_bytes()  # type: ignore[attr-defined]
            self.processor = self.processor.with_pixels()
        if options.keep_rejected and self.processor is not None:
            raise OptionError("A processor learns one answer: leave out processor= for pairs, or else keep_rejected.")
        self.reader = RecordReader(
            MediaFinder(self.files, options.image_dir, options.image_base_url, options.allow_urls),
            Conventions(options.caption_prompt, options.answers, options.choice_key, options.unlabelled),
            pixel_bytes,
            _named_columns(options),
            self.files.path_columns,
        )
        for_pixels = options.cache_pixels or bool(self.processor and self.processor.is_customised())
        self.media = MediaReader(
            options.min_image_size, options.embed_images, for_pixels=for_pixels, first_frame=options.first_frame
        )
        self.filters = Filters(options, estimates_tokens=self.processor is None)
        self._are_sources_uniform = options.transform is None and options.path_pattern is None

    def layouts(self) -> list[Layout]:
        reader, outlines = self.reader, Outlines()
        return [
            VQALayout(reader, outlines),
            CocoLayout(reader, outlines),
            KeyedLayout(reader, outlines),
            TableLayout(reader),
            CaptionLinesLayout(reader),
            ShardLayout(reader, self.options.shard_members or ()),
            SidecarLayout(reader),
        ]

    def sources(self, files: list[File]) -> list[Source]:
        sources = list(super().sources(files))
        self._are_sources_uniform &= all(map(_is_uniform, sources))
        return sources

    def survey(self, records: Scan) -> None:
        options = self.options
        survey = VisionSurvey(checks_captions=options.caption_prompt == CAPTION_PROMPT)
        links: list[list[str]] = []  # pictures that share a record, and so must share a split
        for count, record in enumerate(records, 1):
            survey.observe(record)
            if options.validation_fraction:
                if len(record.content.media) > 1:
                    links.append([each.key for each in record.content.media])
            elif count == FIRST_RECORDS and (self.is_stream or self._are_sources_uniform):
                break
        self.reader.groups = linked_groups(links)

        media_files = []
        if records.is_complete and not (options.limit or options.where):
            media_files = [file for file in self.files.listed.values() if file.suffix in MEDIA_SUFFIXES]
        for question in survey.questions(media_files):
            self.ask(question.source, question.reason, question.detail, question.columns, question.role)

        are_pairs = self._are_pairs(survey)
        needed = survey.needed_by_pairs if are_pairs else survey.needed_by_messages
        optional = OPTIONAL_COLUMNS if options.all_columns else needed
        self.schema = RowSchema(optional, are_pairs, options.unlabelled, options.prompt_only)

    def arranger(self) -> Arranger | None:
        return join_captions if self.options.unlabelled else None

    def _survey_changed_records(self) -> bool:
        return bool(self.reader.groups)

    def columns(self) -> dict[str, FeatureType]:
        # Processed rows leave decoding to the collator: `datasets` decodes the first image of a list twice.
        return self.schema.features(decode=self.processor is None)

    def prefetch(self, records: list[Record[Example]]) -> None:
        urls: list[str] = []
        for record in records:
            own = [each.url for each in record.content.media if each.url]
            if own and self.filters.keep_any(record.content):
                urls += own
        self.media.downloads = download_all(urls, self.files.scratch, self.options)

    def convert(self, record: Record[Example]) -> Iterator[Result]:
        example = record.content
        if example.invalid:
            yield example.invalid
            return
        self._check_pairing(record)
        versions = self._versions(example)
        media = None
        for number, conversations in enumerate(versions):
            id = f"{record.id}#{number}" if len(versions) > 1 else record.id
            if isinstance(conversations, BadRecord):
                yield as_skip(conversations, record.source, record.place)
                continue
            chosen, *rejected = conversations
            rejection = self.filters.check(chosen) or next(filter(None, map(self.filters.check_length, rejected)), None)
            if rejection:
                yield _left_out(record, id, rejection)
                continue
            self._check_columns(record)
            media = media or self._media_cells(example)
            media_cells, page_counts = media
            yield self.schema.storable({"id": id} | self.schema.text_cells(example, number, page_counts) | media_cells)

    def _versions(self, example: Example) -> list[list[list[Message]] | BadRecord]:
        """Return the whole conversations of each row that an example makes: one, or a chosen and a rejected one."""
        if not self.schema.are_pairs:
            return [[messages] for messages in example.conversations]
        if not example.pairs:
            raise BadRecord("no rejected answer", "the other records are pairs; see keep_rejected")
        return [
            [pair.prompt + pair.chosen, pair.prompt + pair.rejected] if isinstance(pair, Pair) else pair
            for pair in example.pairs
        ]

    def finish(self, record: Record[Example], row: Row) -> Iterator[Row | Skip]:
        rejection = self.filters.check_tokens(row["length"])
        yield _left_out(record, row["id"], rejection) if rejection else row | row["_stored"]

    def deduplicator(self) -> Deduplicator:
        return record_deduplicator(self.media, near=self.options.compares_near, drop=self.options.near_mode == "drop")

    @classmethod
    def _row_deduplicator(cls, near: bool) -> Deduplicator:
        return row_deduplicator(near)

    @property
    def _records_decide_pairs(self) -> bool:
        """Whether no option says if the rows are pairs. A processor learns one answer, which is the chosen one."""
        return self.options.keep_rejected is None and self.processor is None and not self.options.unlabelled

    def _are_pairs(self, survey: VisionSurvey) -> bool:
        if not self._records_decide_pairs:
            return bool(self.options.keep_rejected)
        if survey.first_pair and survey.first_single:
            fix = f"{survey.first_single} is no pair; {_PAIRS_FIX}"
            self.ask(survey.first_pair, "preference pairs among other records", fix)
            return False
        return bool(survey.first_pair)

    def _check_pairing(self, record: Record[Example]) -> None:
        """Stop at a pair in a stream that began with other records, and the other way round."""
        is_pair = bool(record.content.pairs)
        if self._records_decide_pairs and is_pair != self.schema.are_pairs:
            what = "a rejected answer" if is_pair else "an answer without a rejected one"
            raise self.misfit(record.place, what, _PAIRS_FIX)

    def _check_columns(self, record: Record[Example]) -> None:
        """Stop at a record that needs a column which the stream's first records did not."""
        lacking = needed_columns(record.content, as_pair=self.schema.are_pairs) - self.schema.optional
        if lacking:
            raise self.misfit(record.place, f"`{min(lacking)}`", "pass all_columns=True")

    def _media_cells(self, example: Example) -> tuple[Row, list[int]]:
        """Return the cells of the example's media, and the number of pages that each of its images has given."""
        pages = [self.media.pages(each, example.page) for each in example.images]
        videos = [self.media.video(each) for each in example.videos]
        return self._cells([page for own in pages for page in own], videos), list(map(len, pages))

    def _cells(self, images: list[tuple[Picture, Cell]], videos: list[tuple[Video, Cell]]) -> Row:
        """Return the cells to store. A processor gets the checked media instead, and need not decode them again."""
        has_videos = "videos" in self.schema.optional
        stored: Row = {"images": [cell for _, cell in images]}
        if has_videos:
            stored["videos"] = [cell for _, cell in videos]
        if self.processor is None:
            return stored
        if self.processor.is_customised():
            return stored | {"images": [picture.rgb for picture, _ in images], "_stored": stored}
        checked: Row = {"images": [picture for picture, _ in images], "_stored": stored}
        if has_videos:
            checked["videos"] = [video for video, _ in videos]
        return checked


def _named_columns(options: VisionOptions) -> frozenset[str]:
    """Return the columns that `keep_columns`, `where` and `group_by` name."""
    names = [options.group_by or ""]
    if isinstance(options.keep_columns, str):
        names.append(options.keep_columns)
    elif isinstance(options.keep_columns, list):
        names += options.keep_columns
    if isinstance(options.where, dict):
        names += options.where
    return frozenset(map(column_name, names))


def _is_uniform(source: Source) -> bool:
    return isinstance(source, Skips) or (isinstance(source, VisionSource) and source.is_uniform)


def _left_out(record: Record[Example], id: str, rejection: Rejection) -> Skip:
    return Skip(record.source, rejection.reason, f"{rejection.detail} (id {id}, in {record.place})", fault=False)
