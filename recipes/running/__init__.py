"""What a run needs beside its recipe: its output folder, run.yaml, LoRA, and the checks before the first step."""
