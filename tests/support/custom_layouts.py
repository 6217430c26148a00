"""Stand-ins for the folders that the page on custom layouts names."""

from support.speech import write_files


def stage_docs(folder):
    clips = [{"clip": {"file": name}, "words": ["good", "day"], "rating": 5} for name in ("a.wav", "b.wav")]
    write_files(folder / "studio", {"takes.jsonl": clips, "a.wav": 0.2, "b.wav": 0.2})
    table = "file_name,text\nann/a.wav,good day\nbob/b.wav,good night\n"
    write_files(folder / "voices", {"metadata.csv": table, "ann/a.wav": 0.2, "bob/b.wav": 0.2})
