"""The tokenizer of a `MidiProcessor` that is given none."""

import miditok

_EVERY_PITCH = (0, 127)


def default_tokenizer() -> miditok.REMI:
    """Return REMI with programs, tempos and metres, and a token for every pitch and drum.

    Those outside MidiTok's usual ranges come last, so that all the others keep the ids that MidiTok gives them.
    """
    tokenizer = miditok.REMI(miditok.TokenizerConfig(use_programs=True, use_tempos=True, use_time_signatures=True))
    tokenizer.config.pitch_range = tokenizer.config.drums_pitch_range = _EVERY_PITCH
    for token in (f"{kind}_{pitch}" for kind in ("Pitch", "PitchDrum") for pitch in range(128)):
        if token not in tokenizer.vocab:
            tokenizer.add_to_vocab(token)
    return tokenizer
