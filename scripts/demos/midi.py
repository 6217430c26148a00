"""Broken chords over a drum beat, and a tiny Llama."""

import random
from pathlib import Path

from symusic import Note, Score, Tempo, Track
from transformers import LlamaConfig, LlamaForCausalLM

from polycorpus.processors.midi.processor import MidiProcessor

_TICKS = 480


def prepare(folder: Path) -> list[str]:
    corpus = folder / "tunes"
    corpus.mkdir()
    for number in range(16):
        (corpus / f"{number}.mid").write_bytes(_tune(key=48 + number, tempo=90 + 4 * number))
    first = (corpus / "0.mid").read_bytes()
    (corpus / "copy.MID").write_bytes(first)
    (corpus / "cut-off.mid").write_bytes(first[:200])
    (corpus / "not-pulled.mid").write_text("version https://git-lfs.github.com/spec/v1\n")
    save_tiny_llama(folder / "model")
    training = ["--max-steps", "20", "--learning-rate", "0.01", "--per-device-train-batch-size", "4"]
    return [str(corpus), "--model", str(folder / "model"), "--max-length", "128", "--transpose", "2", *training]


def _tune(key: int, tempo: int) -> bytes:
    piano, drums = Track("piano"), Track("drums", is_drum=True)
    figure = random.Random(key).choices((0, 4, 7, 12), k=8)  # or all would be one tune in several keys
    for eighth in range(64):
        pitch = key + (0, 5, 7, 0)[eighth // 8 % 4] + figure[eighth % 8]
        piano.notes.append(Note(eighth * _TICKS // 2, _TICKS // 2, pitch, 80))
    for beat in range(32):
        drums.notes.append(Note(beat * _TICKS, _TICKS // 4, (36, 38)[beat % 2], 100))
    score = Score(_TICKS)
    score.tempos.append(Tempo(0, tempo))
    score.tracks.extend([piano, drums])
    return score.dumps_midi()


def save_tiny_llama(folder: Path) -> None:
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=MidiProcessor().vocab_size, **sizes)).save_pretrained(folder)
