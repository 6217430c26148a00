"""Decoding, with libsndfile as the oracle. The signals are synthetic unless they come from `real_data`."""

import io

import av
import numpy as np
import pytest
import soundfile
import torch
import torchaudio

from polycorpus.errors import BadRecord
from polycorpus.media.audio import Waveform, decode_audio, encode_wav
from polycorpus.processors.resample import resample


def sweep(seconds, rate=16000, channels=1):
    time = np.arange(seconds * rate) / rate
    return np.stack([np.sin(2 * np.pi * (200 + 50 * n + 9 * time) * time) / 2 for n in range(channels)], axis=1)


def encoded(format, subtype=None, seconds=2, channels=1):
    buffer = io.BytesIO()
    if format == "M4A":
        with av.open(buffer, "w", format="mp4") as container:
            stream = container.add_stream("aac", rate=16000, layout="mono")
            frame = av.AudioFrame.from_ndarray(sweep(seconds).T.astype("f4"), format="fltp", layout="mono")
            frame.sample_rate, frame.pts = 16000, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
    else:
        soundfile.write(buffer, sweep(seconds, channels=channels), 16000, subtype, format=format)
    return buffer.getvalue()


@pytest.mark.parametrize("channels", [1, 2, 6])
@pytest.mark.parametrize(
    "format, subtype",
    [
        *(("WAV", each) for each in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")),
        ("FLAC", "PCM_24"),
        ("AIFF", "PCM_16"),
    ],
)
def test_every_depth_and_channel_count_equals_libsndfile(format, subtype, channels):
    content = encoded(format, subtype, channels=channels)
    expected, rate = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)
    waveform = decode_audio(io.BytesIO(content))
    assert waveform.rate == rate
    np.testing.assert_allclose(waveform.samples, expected.T, atol=1e-6)


def test_eight_planar_channels_decode():
    buffer = io.BytesIO()
    soundfile.write(buffer, sweep(1, channels=8), 16000, "VORBIS", format="OGG")
    assert decode_audio(buffer).samples.shape == (8, 16000)


def test_real_transcodings_of_one_clip_agree(real_data):
    clips = []
    for path in sorted((real_data / "speech/formats").glob("*_*")):
        with path.open("rb") as file:
            waveform = decode_audio(file).mono()
        clips.append(resample(torch.tensor(waveform.samples[0]), waveform.rate, 8000).numpy())
    assert len(clips) == 8
    for clip in clips:
        assert abs(len(clip) - len(clips[0])) <= 2
        assert np.corrcoef(clip[:15000], clips[0][:15000])[0, 1] > 0.98


FORMATS = [("WAV", None), ("FLAC", None), ("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("M4A", None)]


@pytest.mark.parametrize("format, subtype", FORMATS)
def test_a_segment_equals_that_part_of_the_whole(format, subtype):
    content = encoded(format, subtype, seconds=12)
    whole = decode_audio(io.BytesIO(content))
    for start in [0.0, *np.random.default_rng(0).uniform(0, 11, 6)]:
        segment = decode_audio(io.BytesIO(content), start=start, end=start + 0.5)
        expected = whole.samples[:, round(start * whole.rate) : round((start + 0.5) * whole.rate)]
        np.testing.assert_allclose(segment.samples, expected, atol=0 if format in ("WAV", "FLAC") else 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_a_segment_reads_little_of_a_long_file(format):
    class Counting(io.BytesIO):
        total = 0

        def read(self, size=-1):
            self.total += len(block := super().read(size))
            return block

    file = Counting(encoded(format, seconds=900))
    assert decode_audio(file, start=800, end=801).duration == 1
    assert file.total < len(file.getvalue()) / 5


@pytest.mark.parametrize("format, subtype", [*FORMATS, ("AIFF", None)])
@pytest.mark.parametrize("share", [0.001, 0.5, 0.9])
def test_a_cut_off_file_is_refused(format, subtype, share):
    content = encoded(format, subtype, seconds=6)
    with pytest.raises(BadRecord, match="truncated"):
        decode_audio(io.BytesIO(content[: int(len(content) * share)]))


def test_a_wav_written_to_a_pipe_is_not_truncated():
    content = bytearray(encoded("WAV"))
    content[4:8] = content[40:44] = b"\xff" * 4
    assert decode_audio(io.BytesIO(content)).duration == 2


@pytest.mark.parametrize(
    "options, reason",
    [({"start": 1, "end": 3}, "past the end"), ({"start": 5}, "segment past"), ({"max_duration": 1}, "too long")],
)
def test_impossible_requests(options, reason):
    with pytest.raises(BadRecord, match=reason):
        decode_audio(io.BytesIO(encoded("WAV")), **options)


def test_a_playlist_in_disguise_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.wav").write_bytes(encoded("WAV"))
    with pytest.raises(BadRecord, match="unreadable audio"):
        decode_audio(io.BytesIO(b"ffconcat version 1.0\nfile private.wav\n"))


@pytest.mark.parametrize("step, bytes_each", [(2**-15, 2), (2**-20, 4)])
def test_written_wavs_are_lossless_and_no_larger_than_needed(step, bytes_each):
    samples = (np.round(sweep(1, channels=2).T / step) * step).astype(np.float32)
    content = encode_wav(Waveform(samples, 16000))
    np.testing.assert_array_equal(soundfile.read(io.BytesIO(content), dtype="float32")[0].T, samples)
    assert len(content) // samples.size == bytes_each


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000])
def test_resampling_equals_torchaudio(rate):
    samples = torch.tensor(sweep(1, rate)[:, 0], dtype=torch.float32)
    torch.testing.assert_close(resample(samples, rate, 24000), torchaudio.transforms.Resample(rate, 24000)(samples))


def test_an_odd_rate_needs_no_giant_filter():
    assert abs(len(resample(torch.zeros(44101), 44101, 24000)) - 24000) <= 6


@pytest.mark.parametrize("seed", range(3))
def test_a_plain_wav_is_read_as_ffmpeg_reads_it(seed, monkeypatch):
    """Whole, with other chunks, cut, grown or with a byte of its header changed."""
    random = np.random.default_rng(seed)

    def outcome(content):
        try:
            samples, rate = decode_audio(io.BytesIO(content), max_duration=1)
        except BadRecord as error:
            return error.reason
        return samples.dtype, samples.shape, samples.tobytes(), rate

    files = []
    for rate in random.choice([8000, 22050, 48000], 20):
        buffer, samples = io.BytesIO(), random.integers(-32768, 32768, random.integers(1, 9000), np.int16)
        soundfile.write(buffer, samples, rate, format="WAV")
        whole, place = buffer.getvalue(), random.integers(44)
        with_chunk = whole[:36] + b"JUNK\3\0\0\0abc\0" + whole[36:]
        changed = whole[:place] + random.bytes(1) + whole[place + 1 :]
        files += [whole, with_chunk, changed, whole[: -random.integers(1, 9)], whole + b"TAG".ljust(128)]
    opened = []
    monkeypatch.setattr(av, "open", lambda *args, stock=av.open, **more: opened.append(1) or stock(*args, **more))
    quick, by_ffmpeg = list(map(outcome, files)), len(opened)
    monkeypatch.setattr("polycorpus.media.audio.plain_wav_samples", lambda file: None)
    assert quick == list(map(outcome, files))
    assert len(opened) - 2 * by_ffmpeg > 30
