"""`unlabelled=True`, which keeps audio that has no transcript. The audio is synthetic."""

import pytest

from polycorpus.errors import OptionError
from support.speech import message, skips, texts, toy_processor, write_clip, write_files

CLIPS = {"a.wav": 0.2, "b.wav": 0.2}
CORPORA = {
    "folders": ({"x/a.wav": 0.2, "y/b.wav": 0.2}, ""),
    "sidecar": (CLIPS | {"a.txt": "one", "about.csv": "file_name,age\na.wav,3\nb.wav,4\n"}, "one"),
    "no column": (CLIPS | {"m.csv": "file_name,age\na.wav,3\nb.wav,4\n"}, ""),
    "blank cell": (CLIPS | {"m.csv": "file_name,text\na.wav,one\nb.wav,\n"}, "one"),
    "messages": (CLIPS | {"m.jsonl": [{"messages": [message(0, "", name)]} for name in CLIPS]}, ""),
    "kaldi": (CLIPS | {"wav.scp": "a a.wav\nb b.wav\n"}, ""),
}


@pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")
@pytest.mark.parametrize("name", CORPORA)
def test_clips_without_a_transcript_are_rows(load, tmp_path, name):
    files, first = CORPORA[name]
    rows = load("speech", write_files(tmp_path, files), unlabelled=True, min_chars_per_second=1)["train"]
    assert texts(rows) == [[first], [""]]
    assert rows["duration"] == pytest.approx([0.2, 0.2])


def test_a_long_recording_is_kept_whole(load, tmp_path):
    recording = write_clip(tmp_path / "talk.wav", seconds=700, rate=1000)
    data = load("speech", tmp_path, unlabelled=True)
    (row,) = data["train"]
    assert (row["duration"], row["audios"][0]["bytes"]) == (700, recording.read_bytes())
    assert not skips(data)


def test_a_processor_is_refused(load, tmp_path):
    with pytest.raises(OptionError, match="Leave out processor="):
        load("speech", write_files(tmp_path, CLIPS), unlabelled=True, processor=toy_processor())
