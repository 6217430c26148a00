"""The demo in an install without extras. tests/test_packaging.py runs the whole of it."""

import re

from polycorpus.scripts.demos import run as demo_command


def test_music_trains_on_raw_audio_without_the_extra(monkeypatch, capsys):
    monkeypatch.setattr(demo_command, "find_spec", lambda name: None)
    monkeypatch.setattr(demo_command.transformers.logging, "set_verbosity_error", lambda: None)
    monkeypatch.setattr(demo_command.transformers.logging, "disable_progress_bar", lambda: None)
    demo_command.run_demos(["music"])
    printed = capsys.readouterr().out
    first, *_, last = map(float, re.findall(r"\d\.\d{3}", printed))
    assert "raw audio" in printed and "6 rows kept, 2 skipped" in printed and last < first / 2
