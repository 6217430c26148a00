"""A MidiTok tokenizer in a file."""

import json
from pathlib import Path

import miditok
from miditok.constants import CHR_ID_START

from polycorpus.errors import CorpusError


def is_stock(tokenizer: object) -> bool:
    """Return whether the tokenizer's class is one of MidiTok's own."""
    return getattr(miditok, type(tokenizer).__name__, None) is type(tokenizer)


def write_tokenizer(tokenizer: miditok.MusicTokenizer, path: Path) -> None:
    """Save the tokenizer, with any tokens that were added to it."""
    tokenizer.save(path)
    # MidiTok makes an untrained vocabulary anew from the settings, without the tokens that were added to it.
    if is_stock(tokenizer) and read_tokenizer(path).vocab != tokenizer.vocab:
        tokenizer.save(path, additional_attributes={"_vocab_base": tokenizer.vocab})


def read_tokenizer(path: Path) -> miditok.MusicTokenizer:
    """Load a saved tokenizer, in the MidiTok class that the file names."""
    kind = getattr(miditok, str(json.loads(path.read_text(encoding="utf-8")).get("tokenization")), None)
    if not (isinstance(kind, type) and issubclass(kind, miditok.MusicTokenizer)):
        raise CorpusError(f"{path} is not a saved MidiTok tokenizer.")
    tokenizer = kind(params=path)
    if not (tokenizer.is_trained or tokenizer.is_multi_voc):  # or training it would spell added tokens as others
        letters = {token: chr(number + CHR_ID_START) for token, number in tokenizer.vocab.items()}
        tokenizer._vocab_base_id_to_byte = {tokenizer.vocab[token]: letter for token, letter in letters.items()}
        tokenizer._vocab_base_byte_to_token = {letter: token for token, letter in letters.items()}
    return tokenizer
