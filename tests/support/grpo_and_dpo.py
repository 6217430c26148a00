"""Stand-ins for the folders and the model of docs/grpo-and-dpo.md."""

from support.vision import save_checkpoint, write_corpus, write_picture, write_records


def stage_docs(folder):
    write_corpus(folder / "photos")
    write_picture(folder / "preferences/cat.png")
    pair = {"image": "cat.png", "question": "What is it?", "chosen": "Noise.", "rejected": "A cat."}
    write_records(folder / "preferences", [pair])
    save_checkpoint("idefics3", folder / "HuggingFaceTB/SmolVLM-256M-Instruct")
