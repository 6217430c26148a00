"""Train a model to tell regions of a genome apart, or to predict their signal."""

from collections.abc import Sequence

from polycorpus.families import dna
from polycorpus.recipes.base import Result
from polycorpus.scripts.cli import exit_on_error
from polycorpus.scripts.run_flags import train_family


def main(argv: Sequence[str] | None = None) -> Result:
    return train_family(dna.REGIONS, argv)


if __name__ == "__main__":
    exit_on_error(main)
