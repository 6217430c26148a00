"""Teach a causal language model to speak from a folder of speech, and generate sample.wav with the result."""

from collections.abc import Sequence

from polycorpus.families import codec_lm
from polycorpus.recipes.base import Result
from polycorpus.scripts.cli import exit_on_error
from polycorpus.scripts.run_flags import train_family


def main(argv: Sequence[str] | None = None) -> Result:
    return train_family(codec_lm.FAMILY, argv)


if __name__ == "__main__":
    exit_on_error(main)
