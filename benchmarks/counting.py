"""Fine-tune the real SmolVLM-256M on counting questions about generated pictures, and print its exact match.

A picture has one to five discs of the colour that the question names, and up to three of another colour. The held-out
pictures are drawn like the others. Each is one tile, for which the tower runs once. LoRA trains the language model.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw

from polycorpus.scripts import cli

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
ROWS = {"train": 48, "validation": 24}
COLOURS = ("red", "blue", "green")
GRID, CELL = 4, 128


def write_pictures(folder: Path, count: int, draw: random.Random) -> None:
    folder.mkdir(parents=True)
    records = []
    for number in range(count):
        asked, other = draw.sample(COLOURS, 2)
        discs = [asked] * (number % 5 + 1) + [other] * draw.randint(0, 3)
        picture = Image.new("RGB", (GRID * CELL, GRID * CELL), "white")
        for colour, cell in zip(discs, draw.sample(range(GRID * GRID), len(discs)), strict=True):
            centre = [(place + draw.uniform(0.4, 0.6)) * CELL for place in divmod(cell, GRID)]
            ImageDraw.Draw(picture).circle(centre, CELL / 3, fill=colour)
        picture.save(folder / f"{number}.png")
        question = f"How many {asked} circles are there? Answer with a number."
        records.append({"image": f"{number}.png", "question": question, "answer": str(discs.count(asked))})
    (folder / "questions.json").write_text(json.dumps(records))


def main(scratch: Path) -> None:
    corpus, draw = scratch / "discs", random.Random(0)
    if not corpus.exists():
        for split, count in ROWS.items():
            write_pictures(corpus / split, count, draw)
    places = [f"--model={MODEL}", f"--output-dir={scratch}/out", f"--cache-dir={scratch}/cache"]
    tower = ["--no-image-splitting", "--cache-features"]
    steps = ["--lora-rank=8", "--learning-rate=5e-4", "--num-train-epochs=3", "--per-device-train-batch-size=4"]
    cli.main(["train", "vision", str(corpus), *places, *tower, *steps, "--save-strategy=no", "--overwrite-output-dir"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else name))  # a folder that is given keeps the cache and the run
