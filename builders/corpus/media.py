"""The media that a manifest names by a path or, if the user allows it, by a web URL."""

from collections.abc import Iterable

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.formats.downloads import download, download_all, is_web_url, shown_url
from polycorpus.builders.options import WebOptions
from polycorpus.errors import BadRecord


class Media:
    def __init__(self, files: Corpus, options: WebOptions) -> None:
        self.files, self.options = files, options
        self.fetched: dict[str, File | BadRecord] = {}

    def prefetch(self, references: Iterable[str]) -> None:
        """Download a chunk's URLs side by side."""
        if self.options.allow_urls:
            self.fetched = download_all(filter(is_web_url, references), self.files.scratch, self.options)

    def file(self, reference: str, manifest: File) -> File:
        if not is_web_url(reference):
            return self.files.resolve(reference, manifest)
        if not self.options.allow_urls:
            raise BadRecord("URL not fetched: pass allow_urls=True", source=shown_url(reference))
        fetched = self.fetched.get(reference) or download(reference, self.files.scratch, self.options)
        if isinstance(fetched, BadRecord):
            raise fetched
        return fetched
