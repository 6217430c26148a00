"""An option is checked against its type wherever it is given."""

import numpy as np
import pytest

import polycorpus
from polycorpus import CorpusError
from polycorpus.scripts.demos.asr import tiny_whisper_processor
from polycorpus.scripts.demos.vision import tiny_llava_processor
from support import codec_lms

TAKERS = {
    "padding_free": lambda **given: polycorpus.DataCollatorForDNA(polycorpus.DNAProcessor(), **given),
    "timestamps": lambda **given: polycorpus.ASRProcessor.wrap(tiny_whisper_processor(), **given),
    "drop_repeated_frames": codec_lms.toy_processor,
    "append_eos": lambda **given: polycorpus.VisionChatProcessor.wrap(tiny_llava_processor(), **given),
}


@pytest.mark.parametrize("name", TAKERS)
def test_text_is_no_truth_value(name):
    with pytest.raises(CorpusError, match=f"{name} must be bool.*not 'false'"):
        TAKERS[name](**{name: "false"})
    TAKERS[name](**{name: np.False_})
