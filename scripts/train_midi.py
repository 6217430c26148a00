"""Train a causal language model on a folder of MIDI, and generate sample.mid with the result."""

from collections.abc import Sequence

from polycorpus.families import midi
from polycorpus.recipes.base import Result
from polycorpus.scripts.cli import exit_on_error
from polycorpus.scripts.run_flags import train_family


def main(argv: Sequence[str] | None = None) -> Result:
    return train_family(midi.FAMILY, argv)


if __name__ == "__main__":
    exit_on_error(main)
