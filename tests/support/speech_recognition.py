"""Tiny recognisers with random weights."""

import json
import string

import torch
from safetensors.torch import save_file
from transformers import (
    Wav2Vec2Config,
    Wav2Vec2CTCTokenizer,
    Wav2Vec2FeatureExtractor,
    Wav2Vec2ForCTC,
    Wav2Vec2Processor,
)

from polycorpus.scripts.demos.asr import save_tiny_whisper
from support.speech import message, noise, write_corpus

RATE = 16_000


def ctc_processor(folder, letters=string.ascii_uppercase + "'", masks=False):
    folder.mkdir(parents=True, exist_ok=True)
    names = ["<pad>", "<s>", "</s>", "<unk>", "|", *letters]
    (folder / "vocab.json").write_text(json.dumps({name: number for number, name in enumerate(names)}))
    tokenizer = Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    return Wav2Vec2Processor(Wav2Vec2FeatureExtractor(return_attention_mask=masks), tokenizer)


def _ctc_config(vocab_size, masks, **more):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    convolutions = {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    norm = {"feat_extract_norm": "layer" if masks else "group", "do_stable_layer_norm": masks}
    steady = dict.fromkeys(["mask_time_prob", "layerdrop", "hidden_dropout", "final_dropout"], 0.0)
    return Wav2Vec2Config(vocab_size=vocab_size, **steady, **sizes, **convolutions, **norm, **more)


def save_tiny_ctc(folder, masks=False):
    processor = ctc_processor(folder, masks=masks)
    torch.manual_seed(0)
    Wav2Vec2ForCTC(_ctc_config(len(processor.tokenizer), masks)).save_pretrained(folder)
    processor.save_pretrained(folder)


def save_tiny_mms(folder):
    """English is in the main weights. French has as many tokens as English, and German more."""
    folder.mkdir(parents=True, exist_ok=True)
    extras = {"deu": "äöüß", "fra": "é", "srp-script_latin": "č", "srp-script_cyrillic": "ч", "eng": "'"}
    common = ["<pad>", "<s>", "</s>", "<unk>", "|", *string.ascii_lowercase]
    tokens = {name: [*common, *extra] for name, extra in extras.items()}
    vocabularies = {name: {token: number for number, token in enumerate(own)} for name, own in tokens.items()}
    (folder / "vocab.json").write_text(json.dumps(vocabularies))
    tokenizer = Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), target_lang="eng")
    Wav2Vec2Processor(Wav2Vec2FeatureExtractor(return_attention_mask=True), tokenizer).save_pretrained(folder)
    for name, vocabulary in vocabularies.items():
        model = Wav2Vec2ForCTC(_ctc_config(len(vocabulary), masks=True, adapter_attn_dim=4))
        own = {key: each for key, each in model.state_dict().items() if "adapter" in key or "lm_head" in key}
        save_file(own, folder / f"adapter.{name}.safetensors")
    model.save_pretrained(folder)
    return folder


def talk(*turns, **columns):
    """A plain row of (text, seconds), whose audio is noise."""
    audios = [noise(seed, seconds, RATE) for seed, (_, seconds) in enumerate(turns)]
    return {"id": "talk", "messages": [message(0, text) for text, _ in turns], "audios": audios, **columns}


def stage_docs(folder):
    save_tiny_whisper(folder / "openai/whisper-small", seconds=1)
    write_corpus(folder / "calls", 8)
