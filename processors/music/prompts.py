"""The two texts that ACE-Step is conditioned on, as diffusers' pipeline writes and tokenizes them."""

import warnings
from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from polycorpus.errors import CorpusWarning
from polycorpus.rows.song import Song

_END = "<|endoftext|>"


class Prompt(NamedTuple):
    kind: str
    body: str  # holds the user's text
    ending: str  # holds the template's special token
    max_tokens: int


def caption_prompt(song: Song, duration: float) -> Prompt:
    lines = (
        *("# Instruction", "Fill the audio semantic mask based on the given conditions:", ""),
        *("# Caption", song.caption, ""),
        "# Metas",
        f"- bpm: {song.bpm or 'N/A'}",
        f"- timesignature: {song.timesignature or 'N/A'}",
        f"- keyscale: {song.keyscale or 'N/A'}",
        f"- duration: {int(duration)} seconds",
    )
    return Prompt("caption", "\n".join(lines) + "\n", _END + "\n", 256)


def lyrics_prompt(song: Song) -> Prompt:
    return Prompt("lyrics", f"# Languages\n{song.vocal_language}\n\n# Lyric\n{song.lyrics}", _END, 2048)


def tokenize(tokenizer: PreTrainedTokenizerBase, prompt: Prompt, name: str) -> list[int]:
    """Return the pipeline's ids, except that a special token typed in the user's text stays text."""

    def encode(text: str, *, split: bool) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False, split_special_tokens=split, verbose=False)

    as_text = encode(prompt.body, split=True)
    if as_text == encode(prompt.body, split=False):
        ids = encode(prompt.body + prompt.ending, split=False)
    else:
        ids = as_text + encode(prompt.ending, split=False)
    probe = tokenizer("a", return_special_tokens_mask=True)  # for what the tokenizer puts around any text
    text = [index for index, added in enumerate(probe["special_tokens_mask"]) if not added]
    before = probe["input_ids"][: text[0]]
    after = probe["input_ids"][text[-1] + 1 :]
    room = prompt.max_tokens - len(before) - len(after)
    if len(ids) > room:
        message = f"{name}: the {prompt.kind} prompt has {len(ids)} tokens, and ACE-Step reads only the first {room}."
        warnings.warn(message, CorpusWarning, stacklevel=2)
    return [*before, *ids[:room], *after]
