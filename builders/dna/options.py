"""The options of `./builders/dna`, and those that it shares with `./builders/regions`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from polycorpus.builders.corpus.file import File, format_suffix
from polycorpus.builders.corpus.paths import absolute, is_within
from polycorpus.builders.dna.coordinates import CHROMOSOME_COLUMNS
from polycorpus.builders.dna.notation import LABEL_TYPE_HELP, LabelType
from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.options import NearOptions
from polycorpus.errors import OptionError
from polycorpus.options import option
from polycorpus.rows.dna import chromosome_key, chromosome_spellings

WINDOW_SIZE = 512
MAX_WINDOW_SIZE = 2**27
_OTHER_VERSIONS = ("_alt", "_fix", *(f"_hap{number}" for number in range(1, 8)))  # in UCSC's names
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
    label_type: LabelType | None = option(None, LABEL_TYPE_HELP)
    unlabelled: bool = option(False, "also read files that lack the label column, as rows without a label")

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.where, dict):  # here too, chr1 matches 1
            named = {name: each for name, each in self.where.items() if column_name(name) in CHROMOSOME_COLUMNS}
            spelled = {name: chromosome_spellings(each) for name, each in named.items()}
            object.__setattr__(self, "where", self.where | spelled)

    def held_out(self) -> dict[str, HeldOut]:
        """Return the held-out chromosomes, by the name that the options give their genome."""
        genomes: dict[str, HeldOut] = {}
        for split, given in (("validation", self.validation_chroms), ("test", self.test_chroms)):
            by_genome = given if isinstance(given, dict) else {EVERY: given or []}
            for genome, names in by_genome.items():
                listed = [names] if isinstance(names, str) else names
                chromosomes = {chromosome_key(name): (split, str(name)) for name in listed}
                if chromosomes:
                    genomes[genome] = _joined([genomes.get(genome, {}), chromosomes])
        return genomes

    def held_out_splits(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(split for each in self.held_out().values() for split, _ in each.values()))

    def held_out_of(self, genome: File) -> HeldOut:
        return _joined(each for name, each in self.held_out().items() if is_named(genome, name))


@dataclass(frozen=True, kw_only=True)
class DNABuilderOptions(GenomeOptions):
    window_size: int | None = option(
        None, "bases a row (default: 512, but a table's rows stay whole)", minimum=1, maximum=MAX_WINDOW_SIZE
    )
    whole_records: bool | int = option(
        False, "make one row of each record of a FASTA file, or only of those with at most so many bases", minimum=0
    )
    step: int | None = option(None, "bases from one window's start to the next (default: the window size)", minimum=1)
    regions: str | dict[str, str] | None = option(
        None, "a BED file, or one for each genome file: cut windows inside its regions only", is_path=True
    )


def is_named(file: File, name: str) -> bool:
    """Return whether `name` is the file's path, a folder above it, or its own name with or without the suffix."""
    own = file.path.rpartition("/")[2]
    if name in (EVERY, own, without_suffix(own)):
        return True
    return is_within(file.name, name.rstrip("/")) or is_within(file.path, absolute(name))


def without_suffix(name: str) -> str:
    """Return a file's name without the suffixes of its format and its compression."""
    return name[: name.lower().rindex(format_suffix(name))]


def split_of(held_out: HeldOut, chromosome: str | None) -> str | None:
    """Return the split that a chromosome is held out for, if any. Its other haplotypes and its patches go with it."""
    if not held_out:
        return None
    key = chromosome_key(chromosome)
    if key not in held_out and key.endswith(_OTHER_VERSIONS):
        key = key.partition("_")[0]
    split, _ = held_out.get(key, (None, None))
    return split


def check_held_out(held_out: HeldOut, missing: set[str], known: str) -> None:
    """Raise if a held-out chromosome is among the `missing` keys. `known` says which there are."""
    for key, (split, name) in held_out.items():
        if key in missing:
            raise OptionError(f"{split}_chroms names {name!r}, which is not among the sequences: {known}.")


def files_named(option: str, name: str, files: Sequence[File]) -> list[File]:
    """Return the files that a key of an option's dict names. Raises if there are none."""
    named = [file for file in files if is_named(file, name)]
    if named:
        return named
    some = ", ".join(file.name for file in files[:10])
    raise OptionError(f"{option} has an entry for {name!r}, which is none of the files: {some}.")


def _joined(parts: Iterable[HeldOut]) -> HeldOut:
    splits: HeldOut = {}
    for key, (split, name) in (pair for part in parts for pair in part.items()):
        if splits.setdefault(key, (split, name))[0] != split:
            raise OptionError(f"{name!r} is in both validation_chroms and test_chroms.")
    return splits
