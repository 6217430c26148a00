"""A transcript as tokens of text, whatever it spells."""

from collections.abc import Container

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerBase

from polycorpus.errors import BadRecord


def plain_ids(tokenizer: PreTrainedTokenizerBase, text: str, reserved: Container[int]) -> list[int]:
    """Return the text's ids, with no special token and none of the `reserved` ones, such as timestamps and codes."""
    ids = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if any(token in reserved for token in ids) and backend:
        bare = Tokenizer(backend.model)  # knows no added token
        bare.normalizer = backend.normalizer
        bare.pre_tokenizer = backend.pre_tokenizer
        ids = bare.encode(text).ids
    if any(token in reserved for token in ids):
        raise BadRecord("reserved token in the text", "this tokenizer cannot spell it as text; take it out")
    return ids
