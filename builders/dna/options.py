"""The options of `./builders/dna`, and those that it shares with `./builders/regions`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from polycorpus.builders.corpus.file import File, format_suffix
from polycorpus.builders.corpus.paths import absolute, is_within
from polycorpus.builders.dna.layouts.table import CHROMOSOME_COLUMNS
from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.options import NearOptions
from polycorpus.errors import OptionError
from polycorpus.options import option
from polycorpus.rows.dna import chromosome_key, chromosome_spellings

WINDOW_SIZE = 512
MAX_WINDOW_SIZE = 2**27
EVERY = ""  # in place of a file's name, for an option that is not given file by file

Chromosomes = list[str | int] | str
HeldOut = dict[str, tuple[str, str]]  # by `chromosome_key`: the split, and the name as the user wrote it


@dataclass(frozen=True, kw_only=True)
class GenomeOptions(NearOptions):
    max_n_fraction: float = option(1.0, "leave out windows with a greater share of N", minimum=0, maximum=1)
    validation_chroms: Chromosomes | dict[str, Chromosomes] | None = option(
        None, "the chromosomes of the validation split, or those of each genome file"
    )
    test_chroms: Chromosomes | dict[str, Chromosomes] | None = option(None, "the same for the test split")
    label_column: list[str] | str | None = option(None, "the column of the labels, or several (default: `label`)")
    label_values: dict[str, float] | None = option(None, "the number for each label that is a word")

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.where, dict):  # here too, chr1 matches 1
            named = {name: each for name, each in self.where.items() if column_name(name) in CHROMOSOME_COLUMNS}
            spelled = {name: chromosome_spellings(each) for name, each in named.items()}
            object.__setattr__(self, "where", self.where | spelled)

    def held_out(self) -> dict[str, HeldOut]:
        """By the name of the genome."""
        genomes: dict[str, HeldOut] = {}
        for split, given in (("validation", self.validation_chroms), ("test", self.test_chroms)):
            for genome, names in (given if isinstance(given, dict) else {EVERY: given or []}).items():
                for name in [names] if isinstance(names, str) else names:
                    genomes[genome] = _joined([genomes.get(genome, {}), {chromosome_key(name): (split, str(name))}])
        return genomes

    def held_out_splits(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(split for each in self.held_out().values() for split, _ in each.values()))

    def held_out_of(self, genome: File) -> HeldOut:
        return _joined(each for name, each in self.held_out().items() if is_named(genome, name))


@dataclass(frozen=True, kw_only=True)
class DNAOptions(GenomeOptions):
    window_size: int | None = option(
        None, "bases a row (default: 512, but a table's rows stay whole)", minimum=1, maximum=MAX_WINDOW_SIZE
    )
    step: int | None = option(None, "bases from one window's start to the next (default: the window size)", minimum=1)
    regions: str | dict[str, str] | None = option(
        None, "a BED file, or one for each genome file: cut windows inside its regions only", is_path=True
    )


def is_named(file: File, name: str) -> bool:
    """Whether `name` is its path or a folder above it, or its own name with or without the suffix."""
    own = file.path.rpartition("/")[2]
    bare = own[: own.lower().rindex(format_suffix(own))]
    return name in (EVERY, own, bare) or is_within(file.name, name.rstrip("/")) or is_within(file.path, absolute(name))


def files_named(option: str, name: str, files: Sequence[File]) -> list[File]:
    if named := [file for file in files if is_named(file, name)]:
        return named
    some = ", ".join(file.name for file in files[:10])
    raise OptionError(f"{option} has an entry for {name!r}, which is none of the files: {some}.")


def _joined(parts: Iterable[HeldOut]) -> HeldOut:
    splits: HeldOut = {}
    for key, (split, name) in (pair for part in parts for pair in part.items()):
        if splits.setdefault(key, (split, name))[0] != split:
            raise OptionError(f"{name!r} is in both validation_chroms and test_chroms.")
    return splits
