"""Whole audio is read whatever its header says of its length, and cut audio is not. The signals are synthetic."""

import io
import struct

import av
import numpy as np
import pytest
import soundfile

from polycorpus.errors import BadRecord
from polycorpus.media import audio
from polycorpus.media.audio import decode_audio, measure_audio

SECONDS, RATE = 3, 16000
NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, SECONDS * RATE).astype("f4")


def written(format, rate=RATE, **options):
    soundfile.write(buffer := io.BytesIO(), NOISE, rate, format=format, **options)
    return buffer.getvalue()


class Pipe:
    def __init__(self):
        self.write = (buffer := io.BytesIO()).write
        self.getvalue = buffer.getvalue


def by_ffmpeg(format, codec, output):
    with av.open(output, "w", format=format) as container:
        stream = container.add_stream(codec, rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(NOISE[None], format="fltp", layout="mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return output.getvalue()


def samples(content):
    return decode_audio(io.BytesIO(content)).samples[0]


def ape(size):
    item = struct.pack("<II", size, 2) + b"Cover Art (Front)\0" + np.random.default_rng(1).bytes(size)
    header, footer = (b"APETAGEX" + struct.pack("<IIII8x", 2000, len(item) + 32, 1, n << 28) for n in (10, 8))
    return header + item + footer


def id3(size, footer=False):
    fields = bytes([4, 0, 0x10 * footer, *(size >> shift & 127 for shift in (21, 14, 7, 0))])
    return b"ID3" + fields + bytes(size) + (b"3DI" + fields) * footer


ID3V1 = b"TAG" + b"Title".ljust(124, b"\0") + b"\xff"
TAGS = {
    "ID3v1": ID3V1,
    "APE": ape(100_000),
    "APE and ID3v1": ape(300) + ID3V1,
    "Lyrics3": b"LYRICSBEGIN" + b"la " * 3000 + b"009011LYRICS200" + ID3V1,
    "ID3v2 with a footer": id3(50_000, footer=True),
}


@pytest.mark.parametrize("tag", TAGS)
@pytest.mark.parametrize("format", ["MP3", "FLAC", "OGG", "WAV", "AIFF"])
def test_a_tag_at_the_end_changes_nothing_and_hides_no_cut(format, tag):
    content = written(format)
    expected = soundfile.read(io.BytesIO(content), dtype="float32")[0]
    np.testing.assert_allclose(samples(content + TAGS[tag]), expected, atol=1e-4)
    with pytest.raises(BadRecord, match="truncated"):
        samples(content[: len(content) * 4 // 5] + TAGS[tag])


@pytest.mark.parametrize("rate", [8000, 44100])
@pytest.mark.parametrize("tail", [bytes(100), bytes(100_000), b"\x55" * 100_000, id3(100_000)], ids=range(4))
@pytest.mark.parametrize("format", ["MP3", "FLAC", "OGG", "WAV"])
def test_padding_at_the_end_is_no_cut(format, tail, rate):
    whole = samples(content := written(format, rate))
    padded = samples(content + tail)
    np.testing.assert_array_equal(padded[: len(whole)], whole)
    assert len(padded) - len(whole) <= (1152 if format == "MP3" else 0)


@pytest.mark.parametrize("between", [b"", id3(500), ID3V1 + id3(500)], ids=range(3))
def test_joined_mp3s_are_read_to_the_end(between):
    assert abs(len(samples(id3(20) + written("MP3") + between + written("MP3"))) / RATE - 2 * SECONDS) < 0.25


@pytest.mark.parametrize(
    "format, codec",
    [
        *[("wav", "pcm_s16le"), ("aiff", "pcm_s16be"), ("au", "pcm_s16be"), ("caf", "pcm_s16le")],
        *[("w64", "pcm_s16le"), ("flac", "flac"), ("mp3", "libmp3lame"), ("ogg", "libopus"), ("webm", "libopus")],
    ],
)
def test_what_ffmpeg_writes_to_a_pipe_is_whole(format, codec):
    seekable = by_ffmpeg(format, codec, io.BytesIO())
    whole, piped = samples(seekable), samples(by_ffmpeg(format, codec, Pipe()))
    assert 0 <= len(piped) - len(whole) <= (2304 if format == "mp3" else 0)
    with pytest.raises(BadRecord, match="truncated"):
        samples(seekable[: len(seekable) * 4 // 5])


@pytest.mark.parametrize("length", [0, 0x7F000008, 0x7FFFF000, 2**31 - 1, 2**31, 2**32 - 1, 2**32 - 37, "file"])
@pytest.mark.parametrize("format, chunk, order", [("WAV", b"data", "little"), ("AIFF", b"SSND", "big")])
def test_a_placeholder_is_no_length(format, chunk, order, length):
    content = bytearray(written(format))
    whole, place = samples(content), content.index(chunk) + 4
    content[place : place + 4] = (len(content) if length == "file" else length).to_bytes(4, order)
    np.testing.assert_array_equal(samples(content), whole)


@pytest.mark.parametrize("length", [2_000_000_000, 10**9 - 36, 2**30 - 1, 0x77777777, 4096])
def test_a_streamed_wav_is_read_to_its_end(length):
    content = bytearray(written("WAV"))
    whole = samples(content)
    content[4:8], content[40:44] = struct.pack("<I", length + 36), struct.pack("<I", length)
    np.testing.assert_array_equal(samples(content), whole)
    assert audio.audio_seconds(io.BytesIO(content), 9) == SECONDS


def test_sound_after_the_stated_end_of_a_wav_is_not_lost_in_silence():
    content = written("WAV")
    listed = content + b"LIST" + struct.pack("<I", 5000) + NOISE.tobytes()[:5000]
    np.testing.assert_array_equal(samples(listed), samples(content))
    with pytest.raises(BadRecord, match="joined audio files"):
        samples(content + content)
    with pytest.raises(BadRecord, match="longer than its header states"):
        samples(content + content[44:40_044])


@pytest.mark.parametrize("total", [0, 0x7FFFF000 // 2, 2**31 - 1])
def test_a_flac_from_between_two_pipes(total):
    content = bytearray(written("FLAC"))
    whole = samples(content)
    content[22:42] = total.to_bytes(4) + bytes(16)
    np.testing.assert_array_equal(decode_audio(io.BytesIO(content), max_duration=9).samples[0], whole)


@pytest.mark.parametrize("frames", [0, 2**32 - 1])
def test_an_mp3_whose_count_of_frames_was_never_filled_in(frames):
    content = bytearray(written("MP3"))
    place = content.index(b"Xing") + 8
    content[place : place + 8] = frames.to_bytes(4) * 2
    assert abs(measure_audio(io.BytesIO(content), max_duration=9) - SECONDS) < 0.15


@pytest.mark.parametrize("format", ["RF64", "W64", "AU", "CAF", "NIST", "WAVEX"])
def test_rarer_formats_are_read_whole_and_refused_cut(format):
    content = written(format)
    np.testing.assert_array_equal(samples(content), soundfile.read(io.BytesIO(content), dtype="float32")[0])
    with pytest.raises(BadRecord, match="truncated"):
        samples(content[:-1000])


def test_an_m4a_with_a_pause_is_whole_and_a_cut_one_is_not(tmp_path):
    with av.open(tmp_path / "a.m4a", "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("aac", rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(NOISE[None], format="fltp", layout="mono")
        frame.sample_rate, frame.pts = RATE, 0
        for number, packet in enumerate([*stream.encode(frame), *stream.encode(None)]):
            packet.pts = packet.dts = packet.pts + RATE * (number > 20)
            container.mux(packet)
    content = (tmp_path / "a.m4a").read_bytes()
    assert abs(len(samples(content)) - len(NOISE)) <= 1024
    with pytest.raises(BadRecord, match="truncated"):
        samples(content[: len(content) * 4 // 5])


def test_big_endian_wav_is_not_read_as_noise():
    with pytest.raises(BadRecord, match="big-endian"):
        samples(written("WAV", endian="BIG"))


@pytest.mark.parametrize("format", ["MP3", "FLAC", "OGG"])
def test_a_download_that_stopped_in_a_file_of_full_size_is_refused(format):
    content = written(format)
    with pytest.raises(BadRecord, match="truncated"):
        samples(content[: len(content) // 2].ljust(len(content), b"\0"))


def test_a_flipped_bit_in_flac_gives_no_other_samples():
    whole, generator = samples(content := written("FLAC")), np.random.default_rng(0)
    refused = 0
    for place in generator.integers(200, len(content), 40):
        hurt = bytearray(content)
        hurt[place] ^= 1 << generator.integers(8)
        try:
            np.testing.assert_array_equal(samples(hurt), whole)
        except BadRecord:
            refused += 1
    assert refused > 30


def test_long_audio_is_counted_before_it_is_held(monkeypatch):
    whole = samples(content := written("OGG"))
    monkeypatch.setattr(audio, "UNCOUNTED_SAMPLES", 5000)
    np.testing.assert_array_equal(samples(content), whole)
    monkeypatch.setattr(audio, "MAX_SAMPLES", 40_000)
    with pytest.raises(BadRecord, match="audio too large: 1 channels at 16,000 Hz"):
        samples(content)
    assert decode_audio(io.BytesIO(content), max_duration=SECONDS).duration == SECONDS
