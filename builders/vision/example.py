"""What a vision record holds: its conversations, and where their images and videos are."""

from collections.abc import Sequence
from typing import NamedTuple

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.archives.shards import HeldFile
from polycorpus.builders.formats.downloads import shown_url
from polycorpus.digest import digest_bytes
from polycorpus.errors import BadRecord
from polycorpus.reports import Invalid
from polycorpus.rows.vision import Message
from polycorpus.rows.vision.pages import NamedPage
from polycorpus.rows.vision.pairs import Pair
from polycorpus.rows.vision.tools import Tool


class MediaReference(NamedTuple):
    """An image or a video that has not been read yet. One of `file`, `url` and `content` is set."""

    key: str  # the same wherever records name this picture
    file: File | None = None
    url: str | None = None
    content: bytes | None = None

    @property
    def name(self) -> str:
        """The name for rows and reports. Embedded bytes have none."""
        if self.file:
            return self.file.name
        return shown_url(self.url) if self.url else ""

    @property
    def identity(self) -> str:
        """What duplicates share. A shard's member goes by its bytes, since shards name one picture differently."""
        return digest_bytes(self.file.content) if isinstance(self.file, HeldFile) else self.key

    @property
    def weight(self) -> int:
        return self.file.size if self.file else len(self.content or b"")


class PossibleImageColumn(NamedTuple):
    """An unread column of a record without media, whose cell is the name of one of the corpus's pictures."""

    name: str
    cell: str


class Example(NamedTuple):
    """The content of one record."""

    conversations: list[list[Message]]  # several where a picture has several captions
    images: list[MediaReference]
    videos: list[MediaReference]
    tools: list[Tool] | None
    pairs: Sequence[Pair | BadRecord]  # an error where a rejected answer is faulty
    assumed_index: int | None  # of the right choice, where its number was taken to count from 0
    possible_image_column: PossibleImageColumn | None
    invalid: Invalid | None
    is_caption: bool
    references: Sequence[Sequence[str]]  # only with `unlabelled`: each conversation's accepted answers
    choices: Sequence[str]  # likewise: each choice, spelled as an answer
    page: NamedPage | None
    list_reading: str | None  # see `Dialogues`

    @property
    def particulars(self) -> tuple[object, ...]:
        """What duplicates share beyond their conversations and their media."""
        return self.tools, self.pairs, self.page

    @property
    def media(self) -> list[MediaReference]:
        return self.images + self.videos
