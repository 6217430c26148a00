"""Fine-tune a vision-language model on conversations about images or videos, and write one answer to sample.txt."""

from collections.abc import Sequence

from polycorpus.families import vision_chat
from polycorpus.recipes.base import Result
from polycorpus.scripts.cli import exit_on_error
from polycorpus.scripts.run_flags import train_family


def main(argv: Sequence[str] | None = None) -> Result:
    return train_family(vision_chat.FAMILY, argv)


if __name__ == "__main__":
    exit_on_error(main)
