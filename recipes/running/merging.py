"""`--merge-lora`: a run's adapter and its base, saved as one stock checkpoint."""

from pathlib import Path

from polycorpus.recipes.running.saved_run import RUN_NAME
from polycorpus.training.saving import MODEL_SETTINGS_NAME

ADAPTER_FOLDER = "adapter"

_ADAPTER_FILES = (
    "adapter_config.json",
    "adapter_model.safetensors",
    "pytorch_lora_weights.safetensors",
    MODEL_SETTINGS_NAME,
)


def make_room(output_dir: Path) -> None:
    """Prepare a folder, whose adapter has been saved in its subfolder, for the merged model."""
    for name in _ADAPTER_FILES:  # from a run that was resumed with the flag; they would be loaded on top of the model
        (output_dir / name).unlink(missing_ok=True)
    # `evaluate` learns from it which rows the adapter has seen.
    (output_dir / ADAPTER_FOLDER / RUN_NAME).write_bytes((output_dir / RUN_NAME).read_bytes())
