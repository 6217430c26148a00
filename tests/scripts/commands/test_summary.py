"""The flags for columns, and what the commands say of a corpus. The clips are silence of known lengths."""

import numpy as np
import pytest
import soundfile

from polycorpus.builders.base import CorpusBuilder
from support.command_line import misuse, run, run_json

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.CorpusWarning")
COLUMNS = "--columns caption=Wortlaut,audio=Datei"


@pytest.fixture
def words(tmp_path):
    (folder := tmp_path / "corpus").mkdir()
    lines = ["Datei,Wortlaut,speaker,<b>mos,Note,gut,split"]
    for number, speaker in enumerate(["Ann", "Ann", "Bo", "<i>Cy"]):
        soundfile.write(folder / f"{number}.wav", np.zeros(8000 * (number + 1)), 8000)
        lines.append(
            f"{number}.wav,Satz {number},{speaker},4.5,{number},{number < 3},{'test' if number > 2 else 'train'}"
        )
    (folder / "metadata.csv").write_text("\n".join(lines))
    return lambda command, flags, kind="music": [
        command,
        kind,
        folder,
        "--cache-dir",
        tmp_path / "cache",
        *flags.split(),
    ]


@pytest.mark.parametrize(
    ("flags", "splits"),
    [
        ("", {"train": 3, "test": 1}),
        ("--official-splits false", {"train": 4}),
        ("--where speaker=Ann", {"train": 2}),
        ("--where speaker=Ann,Bo,Note=1,2", {"train": 2}),
        ("--where gut=true --where Note=0", {"train": 1}),
        ('--where {"Note":[0,3]}', {"train": 1, "test": 1}),
    ],
)
def test_flags_as_people_type_them(words, flags, splits):
    summary = run_json(*words("build", f"{COLUMNS} {flags}"))
    assert {name: sizes["rows"] for name, sizes in summary["splits"].items()} == splits


def test_groups_and_kept_columns(words):
    def unused(flags):
        return run_json(*words("build", f"--columns caption=Wortlaut --columns audio=Datei {flags}"))["unused"].keys()

    assert unused("") == {"speaker", "<b>mos", "Note", "gut"}
    assert unused("--keep-columns Note,gut,speaker") == {"<b>mos"} and unused("--keep-columns") == set()
    assert unused("--keep-columns gut --group-by Note --validation-fraction 0.4") == {"speaker", "<b>mos"}
    assert "where must be" in misuse(*words("build", f"{COLUMNS} --where Note>1"))


def test_unused_columns_are_shown(words, tmp_path):
    assert "  Note (a column of metadata.csv)\n" in run(*words("build", COLUMNS))
    assert "Not read: " in run(*words("preview", f"{COLUMNS} --out {tmp_path}/page.html"))
    assert "&lt;b&gt;mos" in (tmp_path / "page.html").read_text()


def test_hours_by_speaker_are_shown(words, tmp_path):
    table = tmp_path / "corpus/metadata.csv"
    table.write_text(table.read_text().replace("Datei,Wortlaut", "audio,text").replace(",split", ",x"))
    speakers = run_json(*words("build", "", "speech"))["speakers"]
    assert speakers == {"hours": pytest.approx({"<i>Cy": 4 / 3600, "Ann": 3 / 3600, "Bo": 3 / 3600}), "exact": True}
    assert "hours by speaker:\n  0.00111  <i>Cy\n" in run(*words("build", "", "speech"))
    run(*words("preview", f"--out {tmp_path}/page.html", "speech"))
    page = (tmp_path / "page.html").read_text()
    assert "&lt;i&gt;Cy</bdi></span>" in page and "<b>4.0 s</b>" in page


def test_doubts_are_shown(words, tmp_path, monkeypatch):
    (tmp_path / "corpus/metadata.csv").write_text("audio,caption\n0.wav,one\n2.wav,two\n")

    def metadata(self):
        self.doubt("metadata.csv", "enhanced recordings", "they were denoised")
        return {}

    monkeypatch.setattr(CorpusBuilder, "metadata", metadata)
    (doubt,) = run_json(*words("build", ""))["doubts"]
    assert "enhanced" in doubt and doubt in run(*words("build", ""))
    assert f"In doubt: {doubt}" in run(*words("preview", f"--out {tmp_path}/page.html"))
    assert "data-doubt" in (tmp_path / "page.html").read_text()
