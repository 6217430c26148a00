"""The genomes, and all the regions on each: what a window's label, its split and its negatives depend on."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.dna.options import EVERY, HeldOut, check_held_out, files_named, is_named, split_of
from polycorpus.builders.dna.spans import Span, clipped, merged
from polycorpus.builders.dna.windows import block_group, block_size
from polycorpus.builders.formats.downloads import download, is_web_url
from polycorpus.builders.options import WebOptions
from polycorpus.builders.regions.negatives import Match, draw_negatives
from polycorpus.builders.regions.options import RegionOptions
from polycorpus.builders.variants.reference import Reference, Window
from polycorpus.errors import OptionError


class RegionIndex:
    """All the regions on one genome."""

    def __init__(self, genome: Reference, held_out: HeldOut) -> None:
        self.genome, self.held_out = genome, held_out
        self.files: list[File] = []  # of its regions
        self.regions: dict[tuple[int, str], list[Span]] = defaultdict(list)  # by label and chromosome
        self.windows: dict[str, list[Span]] = defaultdict(list)  # by chromosome
        self.negatives: dict[Window, list[Match | None]] = {}

    def add(self, features: Iterable[tuple[int, Span, Window]]) -> None:
        """Index features, each given as the number of its label, its span and its window."""
        for label, (start, end), window in features:
            self.regions[label, window.chrom].append((start, max(end, start + 1)))
            self.windows[window.chrom].append((window.start, window.end))
        self.regions = {key: merged(spans) for key, spans in self.regions.items()}
        self.windows = {chrom: merged(spans) for chrom, spans in self.windows.items()}

    def split(self, chrom: str) -> str | None:
        return split_of(self.held_out, chrom)

    def group(self, window: Window) -> str:
        """Return the block where the first of a run of overlapping windows starts, so that they share a split."""
        start = window.start
        runs = self.windows.get(window.chrom)
        if runs:
            start, _ = runs[bisect_right(runs, window.start, key=itemgetter(0)) - 1]
        size = block_size(self.genome.length(window.chrom), window.end - window.start)
        return block_group(window.chrom, start - start % size)

    def overlaps(self, label: int, window: Window) -> bool:
        return bool(clipped(self.regions.get((label, window.chrom), []), window.start, window.end))

    def draw(self, windows: Iterable[Window], ratio: float, seed: int) -> list[Match | None]:
        """Draw `ratio` negatives for each of the windows. A fraction is spread evenly over them."""
        wanted: list[Window] = []
        for count, window in enumerate(dict.fromkeys(windows), 1):
            wanted += [window] * (int(count * ratio + 0.5) - len(wanted))
        avoided = {chrom: list(spans) for chrom, spans in self.windows.items()}
        for (_, chrom), spans in self.regions.items():
            avoided[chrom] += spans
        matches = draw_negatives(self.genome, wanted, avoided, self.split, seed)
        for window, match in zip(wanted, matches, strict=True):
            self.negatives.setdefault(window, []).append(match)
        return matches


class Genomes:
    """`genome=`: one for all the files of regions, or one for each."""

    def __init__(self, options: RegionOptions, files: Corpus) -> None:
        self.options, self.scratch = options, files.scratch
        self.given = options.genome if isinstance(options.genome, dict) else {EVERY: str(options.genome)}
        # A web URL is fetched by the build alone, so a cache hit needs no network.
        self.files = {at: files.named_by_option("genome", at) for at in self.given.values() if not is_web_url(at)}
        self.indexes: dict[str, RegionIndex] = {}  # by the genome's path or URL

    def index_for(self, regions: File) -> RegionIndex:
        """Return the index of the genome that a file of regions lies on."""
        locations = {at for name, at in self.given.items() if is_named(regions, name)}
        if len(locations) != 1:
            raise OptionError(f"genome needs one entry for {regions.name}, but has {len(locations)}.")
        location = locations.pop()
        if location not in self.indexes:
            if location not in self.files:
                self.files[location] = download(location, self.scratch, WebOptions())
            file = self.files[location]
            self.indexes[location] = RegionIndex(Reference(file, self.scratch), self.options.held_out_of(file))
        self.indexes[location].files.append(regions)
        return self.indexes[location]

    def check(self) -> None:
        """Raise if the options name a file or a chromosome that is not there."""
        for name in self.given:
            files_named("genome", name, [file for index in self.indexes.values() for file in index.files])
        for name, held_out in self.options.held_out().items():
            named = files_named("validation_chroms or test_chroms", name, [self.files[at] for at in self.indexes])
            genomes = [index.genome for at, index in self.indexes.items() if self.files[at] in named]
            missing = held_out.keys() - {key for genome in genomes for key in genome.by_key}
            check_held_out(held_out, missing, f"{genomes[0].name} has {', '.join(list(genomes[0].places)[:10])}")
