"""The limit on the text of one row, which is checked before a tokenizer sees it."""

from polycorpus.errors import BadRecord

MAX_TEXT_BYTES = 2**21  # about half a million tokens; a tokenizer needs over 100 bytes of memory for each byte


def check_text_size(*texts: str) -> None:
    """Raise `BadRecord` if the texts of one row are together too long to tokenize.

    >>> check_text_size("a few", "words")
    """
    too_many_characters = sum(map(len, texts)) > MAX_TEXT_BYTES
    if too_many_characters or sum(len(text.encode(errors="replace")) for text in texts) > MAX_TEXT_BYTES:
        raise BadRecord("text too long", f"over the limit of {MAX_TEXT_BYTES:,} bytes in a row; cut it into parts")
