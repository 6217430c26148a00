"""The faster encoder against `MimiModel.encode`. The weights are random, and the sound is noise."""

import copy
import pickle
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from transformers import MimiConfig, MimiModel

from polycorpus import CSMProcessor
from polycorpus.errors import BadRecord
from polycorpus.media.audio import Waveform, encode_wav
from polycorpus.processors.speech import mimi
from polycorpus.processors.speech.codecs import codec_of
from polycorpus.scripts.demos.speech import randomise_codebooks
from polycorpus.scripts.demos.tokenizer import byte_tokenizer
from support.pretend_gpu import pretend_gpu

RATE = 2400  # with strides of 4, 3, 2 and 4, a frame is 192 samples


def small_mimi(cls=MimiModel, **changes):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "upsample_groups": 16, "codebook_dim": 8, "vector_quantization_hidden_dimension": 8}
    sizes |= {"intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
    sizes |= {"num_filters": 4, "codebook_size": 64, "sampling_rate": RATE, "upsampling_ratios": [4, 2, 3, 4]}
    # Large enough for attention to decide the codes.
    sizes |= {"sliding_window": 5, "layer_scale_initial_scale": 1.0, "initializer_range": 0.3}
    model = randomise_codebooks(cls(MimiConfig(**sizes | changes)).eval())
    for name, weight in model.named_parameters():
        weight.data *= 0.01 if "downsample" in name else 1  # down to the scale of the codebooks
    return model


def noise(length):
    return Waveform(np.random.default_rng(length).normal(0, 0.3, (1, length)).astype(np.float32), RATE)


@torch.no_grad()
def stock_codes(model, clip):
    return model.encode(torch.tensor(clip.samples)[None].to(model.dtype))[0][0].T.numpy()


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
        assert torch.get_num_threads() == count
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"num_residual_layers": 2, "use_conv_shortcut": True, "pad_mode": "replicate", "kernel_size": 4},
        {"codebook_dim": 16, "vector_quantization_hidden_dimension": 16, "num_semantic_quantizers": 2},
        {"attention_bias": True, "num_key_value_heads": 1, "sliding_window": 40, "attn_implementation": "eager"},
    ],
)
@pytest.mark.parametrize("onednn", [True, False])
def test_the_codes_are_the_stock_ones_wherever_a_clip_ends(changes, onednn, monkeypatch):
    monkeypatch.setattr(mimi, "_PIECE_NUMBERS", 2**10)
    monkeypatch.setattr(mimi, "_PIECE_STEPS", 8)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", onednn)
    model = small_mimi(**changes, num_quantizers=8)
    codec, clips = codec_of(model), [noise(length) for length in (1, 5, 95, 97, 192, 193, 768, 1536, 1537, 7001)]
    ours, stock = (np.concatenate(list(map(way, clips))) for way in (codec.encode, lambda c: stock_codes(model, c)))
    assert codec._encoder is not None and len(np.unique(stock[:, 0])) > 8
    assert ours.shape == stock.shape and (ours == stock).mean() > 0.999
    stacked = np.concatenate(codec.encode_stack(clips))
    assert stacked.shape == stock.shape and (stacked == stock).mean() > 0.999


class Louder(MimiModel):
    def encode(self, samples):
        return super().encode(3 * samples)


def hooked():
    model = small_mimi()
    model.encoder.encoder_seanet.layers[0].register_forward_hook(lambda _, __, signal: -signal)
    return model


def normed():
    model = small_mimi()
    model.encoder.encoder_seanet.layers[0].apply_weight_norm()
    return model


def rearranged(change):
    model = small_mimi()
    change(model.encoder.encoder_seanet.layers)
    return model


def patched():
    model = small_mimi()
    model.encode = lambda samples: MimiModel.encode(model, -samples)
    return model


@pytest.mark.parametrize(
    "make",
    [
        hooked,
        normed,
        patched,
        lambda: rearranged(lambda layers: layers.__setitem__(2, torch.nn.ReLU())),
        lambda: rearranged(lambda layers: layers[1].block.append(torch.nn.ELU())),
        lambda: small_mimi(Louder),
        lambda: small_mimi().double(),
        lambda: small_mimi(use_causal_conv=False),
        lambda: small_mimi(pad_mode="reflect"),
    ],
)
def test_any_other_mimi_runs_as_it_is(make):
    codec = codec_of(model := make())
    assert np.array_equal(codec.encode(noise(1000)), stock_codes(model, noise(1000)))
    assert codec._encoder is None
    with threads(2):
        assert codec.threads() == 1


def test_changed_weights_are_noticed():
    codec = codec_of(model := small_mimi())
    first = model.encoder.encoder_seanet.layers[0].conv
    edits = [lambda: first.weight.data.neg_(), lambda: first.weight.detach()[0, 0, 1].add_(5), first.reset_parameters]
    for edit in edits:
        before = codec.encode(noise(1000))
        edit()
        assert np.array_equal(codec.encode(noise(1000)), stock_codes(model, noise(1000)))
        assert not np.array_equal(codec.encode(noise(1000)), before)


def test_changed_codebooks_are_noticed():
    codec = codec_of(model := small_mimi())
    before = codec.encode(noise(1000))
    codec.decode(before)
    other = small_mimi()
    for name, buffer in other.named_buffers():
        buffer *= -1 if name.endswith("embed_sum") else 1
    model.load_state_dict(other.state_dict())
    assert np.array_equal(codec.encode(noise(1000)), stock_codes(other, noise(1000)))
    assert torch.equal(codec.decode(before), codec_of(other).decode(before))
    assert not np.array_equal(codec.encode(noise(1000)), before)


def test_a_codec_encodes_and_decodes_after_each_move_between_devices():
    codec = codec_of(model := small_mimi())
    codes = codec.encode(noise(1000))
    sound = codec.decode(codes)
    with pretend_gpu():
        for device in ("cuda", "cpu", "cuda"):
            model.to(device)
            assert torch.allclose(codec.decode(codes), sound)
            assert np.array_equal(codec.encode(noise(1000)), codes)


@pytest.mark.slow
def test_no_tensor_grows_with_the_clip(monkeypatch):
    class Largest(TorchFunctionMode):
        size = 0

        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            if torch.is_tensor(result) and result.is_floating_point() and result.numel() != length:  # not the samples
                self.size = max(self.size, result.numel())
            return result

    monkeypatch.setattr(mimi, "_PIECE_NUMBERS", 2**10)
    monkeypatch.setattr(mimi, "_PIECE_STEPS", 8)
    encoder, sizes = mimi.MimiEncoder(small_mimi()), []
    for length in (8_000, 80_000):
        samples = torch.tensor(noise(length).samples[0])
        with Largest() as largest:
            encoder.encode([samples])
        sizes.append(largest.size)
    assert 0 < sizes[0] == sizes[1]


def test_rows_are_the_same_on_any_threads_and_in_any_batch(monkeypatch):
    processor, seen = CSMProcessor(byte_tokenizer(), small_mimi()), []
    encode = mimi.MimiEncoder.encode

    def noting(self, samples):
        seen.append((threading.current_thread() is threading.main_thread(), torch.get_num_threads()))
        return encode(self, samples)

    monkeypatch.setattr(mimi.MimiEncoder, "encode", noting)
    clips = [noise(300 * number + 7) for number in (3, 1, 9, 4, 2, 6, 5, 8)]
    cells = [clip if number % 2 else {"bytes": encode_wav(clip), "path": None} for number, clip in enumerate(clips)]
    rows = [{"audio": cell, "text": "hi"} for cell in [*cells, cells[0]]]
    with threads(1):
        assert processor.batch_size == 1
        alone = [processor.encode_rows([row])[0]["codes"].tolist() for row in rows]
    with threads(3):
        assert processor.batch_size > 3
        seen.clear()
        assert [row["codes"].tolist() for row in processor.encode_rows(rows)] == alone
        assert seen == [(False, 1)] * len(clips)
        assert processor.encode_row(rows[2])["codes"].tolist() == alone[2] and seen[-1] == (True, 1)
        with pytest.raises(BadRecord, match="not a speech row"):
            processor.encode_rows([rows[0], {"text": "hi"}, {"audio": {"bytes": b"no", "path": None}, "text": "hi"}])
    for twin in (pickle.loads(pickle.dumps(processor)), copy.deepcopy(processor)):
        assert twin._kept_codec is None and twin.encode_row(rows[0])["codes"].tolist() == alone[0]


@pytest.mark.slow
def test_a_build_is_the_same_for_any_num_proc(load, tmp_path):
    (folder := tmp_path / "clips").mkdir()
    for number in range(12):
        (folder / f"{number}.wav").write_bytes(encode_wav(Waveform(noise(2000 + 331 * number).samples, 8000)))
        (folder / f"{number}.txt").write_text("hi")
    processor = CSMProcessor(byte_tokenizer(), small_mimi())
    with threads(2):
        built = [
            load("speech", folder, processor=processor, num_proc=count, cache_dir=str(tmp_path / str(count)))["train"]
            for count in (None, 2)
        ]
    assert len(built[0]) == 12 and built[0].data.table.equals(built[1].data.table)


def test_a_build_in_stacks_gives_each_clip_its_own_codes(load, tmp_path, monkeypatch):
    """The way of a GPU, on the CPU."""
    (folder := tmp_path / "clips").mkdir()
    lengths = [300, 4000, 310, 4100, 3900, 290, 1500, 4050]
    for number, length in enumerate(lengths):
        (folder / f"{number}.wav").write_bytes(encode_wav(noise(length)))
        (folder / f"{number}.txt").write_text("hi")
    processor, stacks, encode = CSMProcessor(byte_tokenizer(), small_mimi()), [], mimi.MimiEncoder.encode
    alone = load("speech", folder, processor=processor, cache_dir=str(tmp_path / "alone"))["train"]
    monkeypatch.setattr(type(codec_of(processor.audio_tokenizer)), "stacks", lambda self: True)
    monkeypatch.setattr(mimi.MimiEncoder, "encode", lambda me, clips: stacks.append(len(clips)) or encode(me, clips))
    load("speech", folder, processor=processor, limit=1)
    assert load("speech", folder, processor=processor)["train"].data.table.equals(alone.data.table)
    assert stacks == [1, 6, 1]  # the first clip is remembered, and the shortest would be mostly padding


def test_the_encoder_keeps_to_the_model_s_device(monkeypatch):
    """Tensors on the meta device refuse to meet those of the CPU, as a GPU's do."""
    monkeypatch.setattr(torch.Tensor, "cpu", lambda self: self)
    encoder = mimi.MimiEncoder(small_mimi().to("meta"))
    codes = encoder.encode([torch.empty(length, device="meta") for length in (1000, 193)])
    assert [(each.shape, each.is_meta) for each in codes] == [((32, 6), True), ((32, 2), True)]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_codes_of_the_cpu():
    clips = [noise(length) for length in range(5, 9000, 331)]
    stock = np.concatenate([stock_codes(small_mimi(), clip) for clip in clips])
    codec = codec_of(small_mimi().cuda())
    assert codec.stacks() and (np.concatenate(codec.encode_stack(clips)) == stock).mean() > 0.99
    assert codec._encoder is not None
