"""The options of `./builders/regions`."""

from dataclasses import dataclass

from polycorpus.builders.dna.options import MAX_WINDOW_SIZE, WINDOW_SIZE, GenomeOptions
from polycorpus.errors import OptionError
from polycorpus.options import option


@dataclass(frozen=True, kw_only=True)
class RegionOptions(GenomeOptions):
    genome: str | dict[str, str] | None = option(
        None,
        "the reference genome (FASTA, 2bit or GenBank): a path or a URL, or one for each file of regions",
        is_path=True,
    )
    window_size: int = option(WINDOW_SIZE, "bases around each summit or centre", minimum=1, maximum=MAX_WINDOW_SIZE)
    label_column: list[str] | str | None = option(None, "take the labels from this column, or from several")
    multi_label: bool = option(True, "several files give a 0 or 1 for each; if false, the classes 1, 2 and so on")
    negatives: float = option(0.0, "background windows for each region, matched in GC content", minimum=0, maximum=100)
    negative_label: float | None = option(None, "the label of those windows, where a column gives labels (default: 0)")
    signal: list[str] | str | None = option(
        None, "bigWig files, whose mean over each window is its label", is_path=True
    )
    signal_bins: int | None = option(None, "take the means over so many equal parts of the window", minimum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.genome:
            raise OptionError("Regions need their reference: give genome=, the path or URL of a FASTA or 2bit file.")
        if self.signal_bins and (not self.signal or self.window_size % self.signal_bins):
            raise OptionError(f"signal_bins needs signal=, and must divide window_size={self.window_size}.")
        if self.signal and (self.label_column or self.label_values):
            raise OptionError("The label comes from signal= or from label_column=: give one of them.")
        if self.signal and isinstance(self.genome, dict) and len(set(self.genome.values())) > 1:
            raise OptionError("signal= belongs to one genome: load each with its own, and join them with `mix`.")
