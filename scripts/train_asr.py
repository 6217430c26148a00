"""Fine-tune Whisper or a CTC model on a folder of speech, and report its WER and CER before and after."""

from collections.abc import Sequence

from polycorpus.families import asr
from polycorpus.recipes.base import Result
from polycorpus.scripts.cli import exit_on_error
from polycorpus.scripts.run_flags import train_family


def main(argv: Sequence[str] | None = None) -> Result:
    return train_family(asr.FAMILY, argv)


if __name__ == "__main__":
    exit_on_error(main)
