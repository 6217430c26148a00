"""The files that docs/evaluate.md names."""

from support.speech_recognition import stage_docs

__all__ = ["stage_docs"]
