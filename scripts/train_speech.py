"""Fine-tune Sesame's CSM on a folder of speech, and generate sample.wav with the result."""

from collections.abc import Sequence

from polycorpus.families import csm
from polycorpus.recipes.base import Result
from polycorpus.scripts.cli import exit_on_error
from polycorpus.scripts.run_flags import train_family


def main(argv: Sequence[str] | None = None) -> Result:
    return train_family(csm.FAMILY, argv)


if __name__ == "__main__":
    exit_on_error(main)
