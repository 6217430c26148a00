"""The fast path for WAV files of floats gives what FFmpeg gives. The audio is synthetic."""

import io

import numpy as np
import pytest
import soundfile

from polycorpus import BadRecord
from polycorpus.media.audio import Waveform, decode_audio, encode_wav
from polycorpus.media.audio_headers import float_wav_samples

SAMPLES = np.random.default_rng(0).normal(0, 0.5, (1, 4000)).astype(np.float32)


def by_soundfile(samples):
    file = io.BytesIO()
    soundfile.write(file, samples.T, 8000, "FLOAT", format="WAV")
    return file.getvalue()


@pytest.mark.parametrize("write", [by_soundfile, lambda samples: encode_wav(Waveform(samples, 8000))])
def test_a_float_wav_is_read_as_ffmpeg_reads_it(write):
    file = io.BytesIO(write(SAMPLES))
    assert float_wav_samples(file)
    for waveform in (decode_audio(file), decode_audio(file, end=0.5)):  # FFmpeg decodes any segment
        assert waveform.rate == 8000 and np.array_equal(waveform.samples, SAMPLES)
    with pytest.raises(BadRecord, match="truncated"):
        decode_audio(io.BytesIO(file.getvalue()[:-4]))


def test_a_float_wav_with_nan_is_refused():
    with pytest.raises(BadRecord, match="NaN"):
        decode_audio(io.BytesIO(by_soundfile(SAMPLES * np.nan)))
