"""The pipeline on a `Dataset`, a stream, a list or a collator's row."""
