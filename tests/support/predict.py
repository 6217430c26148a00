"""What the manual's page on prediction names."""

from polycorpus.scripts.demos.asr import save_tiny_whisper
from support.speech import write_clip


def stage_docs(folder):
    save_tiny_whisper(folder / "openai/whisper-small", seconds=1)
    write_clip(folder / "calls/a.wav")
