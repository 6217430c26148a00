"""`polycorpus predict`, with tiny models of random weights on synthetic corpora."""

import csv
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pretty_midi
import pyarrow.parquet as pq
import pysubs2
import pytest
import soundfile
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCTC, BertConfig, BertForSequenceClassification

import polycorpus
from polycorpus import ASRProcessor, DNAProcessor
from polycorpus.recipes.prediction.collated import LabelPredictor
from polycorpus.scripts.demos.dna import tiny_causal_lm
from polycorpus.scripts.demos.midi import save_tiny_llama
from support.command_line import misuse, refusal, run, run_json
from support.dna import random_bases, write_fasta
from support.midi import song, write
from support.recipes import Recipe
from support.speech import write_clip
from support.speech_recognition import RATE, save_tiny_ctc, save_tiny_mms
from support.vision import write_picture

SEQUENCES = [random_bases(10 + seed % 7, seed) for seed in range(40)]
CLASSIFY = ["predict", "dna", "new.csv", "--model=model", "--cache-dir=cache"]
PLUGIN = """
from typing import ClassVar

import polycorpus, torch


class Lengths(polycorpus.CorpusCollator):
    kind, processed_columns = "dna", ("seq",)
    processor: ClassVar = None
    scale: float = polycorpus.option(1.0, "of each length")

    def collate(self, rows, draws):
        return {"input": torch.tensor([[self.scale * len(row["seq"])] for row in rows])}


polycorpus.register(
    "letters",
    collator=Lengths,
    recipe=lambda checkpoint, processor: torch.nn.Linear(1, 1, bias=False),
    predict=lambda model, processor, batch: model(**batch)[:, 0],
)
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def expected():
    """Save a classifier and a table of sequences, and return what `polycorpus.predict` makes of them."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = BertConfig(vocab_size=7, initializer_range=0.5, id2label={0: "off", 1: "on"}, **sizes)
    model = BertForSequenceClassification(config)
    model.save_pretrained("model")
    lines = (f"s{number},{bases},=tissue {number}\n" for number, bases in enumerate(SEQUENCES))
    Path("new.csv").write_text("id,sequence,Tissue\n" + "".join(lines))
    return polycorpus.predict(model, DNAProcessor(), SEQUENCES)


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def assert_same(rows, expected):
    assert [row["id"] for row in rows] == [f"s{number}" for number in range(len(SEQUENCES))]
    assert [row["prediction"] for row in rows] == expected["prediction"]
    shares = [[row["probabilities"]["on"] for row in each] for each in (rows, expected)]
    assert shares[0] == pytest.approx(shares[1], abs=1e-5)


def test_each_table_holds_the_same_predictions_and_the_kept_columns(expected):
    for out in ("p.jsonl", "p.parquet", "p.csv", "p.csv"):
        assert run_json(*CLASSIFY, "--keep-columns=Tissue,source", f"--out={out}")["rows"] == 40
    rows = lines_of("p.jsonl")
    assert_same(rows, expected)
    assert (rows[1]["Tissue"], rows[1]["source"]) == ("=tissue 1", "new.csv:3") and pq.read_table(
        "p.parquet"
    ).to_pylist() == rows
    with open("p.csv", newline="") as file:
        second = list(csv.DictReader(file))[1]
    assert (second["Tissue"], float(second["probabilities.on"])) == ("'=tissue 1", rows[1]["probabilities"]["on"])
    assert sorted(os.listdir()) == ["cache", "model", "new.csv", "p.csv", "p.jsonl", "p.parquet"]


@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.slow
def test_an_interrupted_command_goes_on_unless_its_rows_have_changed(expected, monkeypatch, changed):
    predict, seen = LabelPredictor.predict, []

    def interrupted_once(self, contents, trial):
        seen.append(len(contents))
        if len(seen) == 20:
            raise KeyboardInterrupt
        return predict(self, contents, trial)

    monkeypatch.setattr(LabelPredictor, "predict", interrupted_once)
    table = Path("new.csv").read_text()
    if changed:
        Path("new.csv").write_text(table.replace(SEQUENCES[0], SEQUENCES[0][::-1]))
    with pytest.raises(SystemExit, match="130"):
        run(*CLASSIFY, "--out=p.jsonl", "--batch-size=1")
    assert not Path("p.jsonl").exists()
    with next(Path(".p.jsonl.partial").glob("*.jsonl")).open("a") as journal:
        journal.write('["train", {"id": "s16", "predi')  # as when the process is killed
    if changed:
        Path("new.csv").write_text(table)
    assert run_json(*CLASSIFY, "--out=p.jsonl", "--batch-size=4")["resumed"] == (0 if changed else 16)
    assert sum(seen[20:]) == (40 if changed else 24)
    assert_same(lines_of("p.jsonl"), expected)


@pytest.mark.slow
def test_refusals_leave_the_users_files_alone(expected):
    before = Path("new.csv").read_bytes()
    assert "new.csv exists. Give --overwrite" in refusal(*CLASSIFY, "--out=new.csv")
    assert "ends in .jsonl" in refusal(*CLASSIFY, "--out=p.xlsx")
    assert "cannot be written as .wav" in refusal(*CLASSIFY, "--out=p.wav")
    assert "no split 'test', only train" in refusal(*CLASSIFY, "--out=p.csv", "--split=test")
    assert "./lost is no folder" in refusal(*CLASSIFY, "--out=p.csv", "--model=./lost")
    assert "required: --out" in misuse(*CLASSIFY)
    assert Path("new.csv").read_bytes() == before and not Path("p.csv").exists()


@pytest.mark.slow
def test_notes_in_an_earlier_table_are_kept(expected):
    run(*CLASSIFY, "--out=p.csv")
    noted = "".join(f"{line},checked\n" for line in Path("p.csv").read_text().splitlines())
    Path("p.csv").write_text(noted)
    assert "has the column 'checked'" in refusal(*CLASSIFY, "--out=p.csv") and Path("p.csv").read_text() == noted
    run(*CLASSIFY, "--out=p.csv", "--overwrite")
    assert "checked" not in Path("p.csv").read_text()


@pytest.mark.slow
def test_copies_of_held_out_rows_are_predicted_and_earlier_predictions_are_not(expected):
    Path("task").mkdir()
    for name, sequences in (("train", SEQUENCES[:4]), ("test", SEQUENCES[2:6])):
        Path(f"task/{name}.csv").write_text("\n".join(["sequence", *sequences]))
    flags = ["--model=model", "--cache-dir=cache", "--keep-columns"]
    run("predict", "dna", "task", *flags, "--out=p.jsonl")
    assert [row["prediction"] for row in lines_of("p.jsonl")] == expected["prediction"][:4] + expected["prediction"][
        2:6
    ]
    Path("task/train.csv").unlink()
    Path("task/test.csv").rename("task/new.csv")
    assert run_json("predict", "dna", "task", *flags, "--out=task/p.jsonl")["rows"] == 4
    assert "p.jsonl lie in the corpus" in refusal("predict", "dna", "task", *flags, "--out=task/p.jsonl")


@pytest.mark.slow
def test_recordings_are_as_loud_as_in_training_and_corrected_subtitles_are_kept():
    save_tiny_ctc(Path("model"))
    write_clip(Path("talks/a.wav"), 0, 1, RATE)
    transcribe = ["predict", "speech", "talks", "--model=model", "--cache-dir=cache"]
    run(*transcribe, "--out=subtitles")
    Path("subtitles/a.srt").write_text("corrected")
    later = Path("subtitles/predictions.jsonl").stat().st_mtime + 60
    os.utime("subtitles/a.srt", (later, later))
    assert "a.srt exists" in refusal(*transcribe, "--out=subtitles")
    assert Path("subtitles/a.srt").read_text() == "corrected"

    def vector(*flags):
        run(*transcribe, "--embeddings", "--out=p.jsonl", *flags)
        return lines_of("p.jsonl")[0]["prediction"]

    plain, quiet = vector(), vector("--loudness=-65")
    Path("model/run.yaml").write_text("# Written by polycorpus\nkind: speech\nloudness: -65\n")
    assert vector() == quiet != plain


@pytest.mark.slow
def test_a_fasta_file_gives_a_prediction_for_each_record_and_a_genome_one_for_each_window(expected):
    write_fasta(Path("new.fa"), {f"s{number}": bases for number, bases in enumerate(SEQUENCES)})
    write_fasta(Path("genome.fa"), {"chr1": random_bases(10_240)})
    flags = ["--model=model", "--cache-dir=cache", "--out=p.jsonl"]
    run("predict", "dna", "new.fa", *flags)
    assert_same(lines_of("p.jsonl"), expected)
    run("predict", "dna", "genome.fa", *flags)
    assert [row["start"] for row in lines_of("p.jsonl")] == list(range(0, 10_240, 512))


@pytest.mark.slow
def test_a_plugins_own_model_gets_its_saved_weights():
    Path("letters.py").write_text(PLUGIN)
    Path("new.csv").write_text("sequence\nAC\nACG\n")
    Path("model").mkdir()
    save_file({"weight": torch.tensor([[3.0]])}, "model/model.safetensors")
    run(*CLASSIFY, "--plugin=letters.py", "--family=letters", "--scale=2", "--out=p.jsonl")
    assert [row["prediction"] for row in lines_of("p.jsonl")] == [12, 18]


@pytest.mark.slow
def test_prompts_go_to_a_fasta_file():
    tiny_causal_lm().save_pretrained("model")
    run("predict", "dna", "--model=model", "--prompt=ACGT", "--prompt=GG", "--max-new-tokens=90", "--out=new.fa")
    lines = Path("new.fa").read_text().split()
    assert [len(line) for line in lines] == [2, 80, 14, 2, 80, 12] and lines[1].startswith("ACGT") and lines[3] == ">1"


@pytest.mark.slow
def test_recordings_without_transcripts_get_subtitles_and_a_table_beside_them():
    save_tiny_ctc(Path("model"))
    write_clip(Path("talks/day 1/long.wav"), 0, 11, RATE)
    write_clip(Path("talks/short.flac"), 1, 0.5, RATE)
    Path("talks/broken.wav").write_bytes(b"RIFF")
    transcribe = ["predict", "speech", "talks", "--model=model", "--cache-dir=cache"]
    for _ in range(2):  # the second time, the first table lies in the corpus
        summary = run_json(*transcribe, "--out=talks/predictions.jsonl")
        assert summary["rows"] == 2 and sum(summary["skips"].values()) == 1
    for _ in range(2):
        run(*transcribe, "--out=subtitles")
    long, short = sorted(lines_of("subtitles/predictions.jsonl"), key=lambda row: row["subtitles"])
    assert (long["subtitles"], short["subtitles"]) == ("day 1/long.srt", "short.srt")
    cues = pysubs2.load("subtitles/day 1/long.srt")
    assert (len(cues), cues[0].start, cues[0].end, cues[1].end) == (2, 0, cues[1].start, 11_000)
    assert " ".join(cue.text for cue in cues) == long["prediction"]
    assert "can hold one prediction" in refusal(*transcribe, "--out=all.srt")
    run("predict", "speech", "talks/short.flac", "--model=model", "--cache-dir=cache", "--out=one.srt")
    assert Path("one.srt").read_text() == Path("subtitles/short.srt").read_text()


@pytest.mark.slow
def test_generated_files_in_a_corpus_are_not_read_back_as_data(load):
    save_tiny_llama(Path("model"))
    write(Path("tunes"), {"a.mid": song(0), "new/mine.mid": song(1)})
    run(
        "predict",
        "midi",
        "--model=model",
        "--tokenizer=REMI",
        "--prompt=tunes/a.mid",
        "--max-new-tokens=1",
        "--out=tunes/new",
    )
    assert sorted(load("midi", "tunes")["train"]["source"]) == ["a.mid", "new/mine.mid"]
    assert sorted(load("midi", "tunes/new")["train"]["source"]) == ["0.mid", "mine.mid"]


@pytest.mark.slow
def test_mms_gets_the_adapter_of_the_language():
    save_tiny_mms(Path("model"))
    clip = str(write_clip(Path("a.wav"), 0, 1, RATE))
    run("predict", "speech", clip, "--model=model", "--language=de", "--cache-dir=cache", "--out=p.jsonl")
    model = AutoModelForCTC.from_pretrained("model", target_lang="deu", ignore_mismatched_sizes=True)
    processor = ASRProcessor.from_pretrained("model", language="de")
    assert lines_of("p.jsonl")[0]["prediction"] == processor.decode(model(**processor(clip)).logits.argmax(-1))


def trained(name, tmp_path, *flags):
    """Train a LoRA for two steps, and return the start of the command that predicts with it."""
    recipe = Recipe(name, tmp_path)
    recipe.train("--lora-rank=2", "--no-check", *flags)
    return recipe.flags[0], ["--model=out", "--cache-dir=cache"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["csm", "codec_lm"])
def test_a_trained_voice_speaks_prompts_lines_tables_and_corpora(name, tmp_path):
    corpus, flags = trained(name, tmp_path)
    speak = ["predict", "speech", *flags, "--max-new-tokens=2"]
    run(*speak, "--prompt=Hello.", "--speaker=high", "--out=hello.wav")
    assert "hello.wav exists" in refusal(*speak, "--prompt=Hello.", "--out=hello.wav")
    Path("lines.txt").write_text("\ufeffHello.\r\n\r\nBye.\r\n", encoding="utf-8")
    run(*speak, "lines.txt", "--out=spoken")
    assert [(row["prompt"], row["prediction"]) for row in lines_of("spoken/predictions.jsonl")] == [
        ("Hello.", "1.wav"),
        ("Bye.", "3.wav"),
    ]
    Path("texts.csv").write_text("ID;Text;Speaker\n0;Hello.;high\n;;\n")
    run(*speak, "texts.csv", "--keep-columns=Speaker", "--out=table.jsonl")
    assert lines_of("table.jsonl") == [{"id": "0", "prediction": "table/0.wav", "Speaker": "high"}]
    assert Path("table/0.wav").read_bytes() == Path("hello.wav").read_bytes()
    assert run_json(*speak, corpus, "--limit=1", "--out=again")["rows"] == 1
    assert soundfile.info(next(Path("again").glob("*.wav"))).frames > soundfile.info("hello.wav").frames > 0


@pytest.mark.slow
def test_a_trained_vision_model_answers_about_bare_pictures_as_in_its_sample(tmp_path):
    corpus, flags = trained("vision", tmp_path)
    source, question, answer = Path("out/sample.txt").read_text().split("\n", 2)
    run("predict", "vision", corpus, *flags, "--max-new-tokens=2", "--keep-columns", "--out=p.jsonl")
    assert answer[:-1] in [row["prediction"] for row in lines_of("p.jsonl") if row["source"] == source]
    write_picture(Path("photos/a.png"))
    run(
        "predict",
        "vision",
        "photos",
        *flags,
        "--prompt=Why?",
        "--keep-columns=messages",
        "--max-new-tokens=2",
        "--out=p.jsonl",
    )
    assert lines_of("p.jsonl")[0]["messages"][0]["content"][-1]["text"] == "Why?"


@pytest.mark.slow
def test_a_trained_classifier_of_regions_is_given_the_windows_of_its_run(tmp_path):
    corpus, flags = trained("regions", tmp_path)
    run("predict", "regions", corpus, *flags, "--genome=genome.fa", "--keep-columns=seq,label", "--out=p.jsonl")
    first, model = lines_of("p.jsonl")[0], polycorpus.load_model("out")
    assert len(first["seq"]) == 32 and {"chrom", "start", "end"} < first.keys() and first["label"] is not None
    shares = model(DNAProcessor()(first["seq"], return_tensors="pt")["input_ids"]).logits.softmax(1)[0].tolist()
    assert first["probabilities"] == pytest.approx(dict(zip(model.config.id2label.values(), shares, strict=True)))


@pytest.mark.slow
def test_variants_get_the_scores_of_their_run(tmp_path):
    corpus, flags = trained("dna", tmp_path)
    run("predict", "variants", "variants.csv", *flags, f"--genome={corpus}", "--out=p.jsonl")
    with open("out/scores_variants.tsv") as file:
        scores = [float(row["score"]) for row in csv.DictReader(file, delimiter="\t")]
    rows = lines_of("p.jsonl")
    assert [row["prediction"] for row in rows] == pytest.approx(scores, abs=1e-5)
    assert list(rows[0]) == ["id", "prediction", "chrom", "pos", "ref", "alt"]
    run("predict", "dna", corpus, *flags, "--embeddings", "--streaming", "--limit=1", "--out=vectors.parquet")
    assert len(pq.read_table("vectors.parquet")["prediction"][0]) == polycorpus.load_model("out").config.hidden_size


@pytest.mark.slow
def test_midi_and_songs_are_written_as_files(tmp_path):
    for name in ("midi", "music"):
        (tmp_path / name).mkdir()
    corpus, _ = trained("midi", tmp_path / "midi")
    run(
        "predict",
        "midi",
        corpus,
        "--model=midi/out",
        "--cache-dir=cache",
        "--limit=2",
        "--max-new-tokens=4",
        "--out=tunes",
    )
    assert [bool(pretty_midi.PrettyMIDI(str(path)).instruments) for path in Path("tunes").glob("*.mid")] == [True] * 2
    corpus, _ = trained("music", tmp_path / "music", "--sample-prompt=jazz", "--learning-rate=0.1")
    sing = ["predict", "music", "--seconds=0.2", "--seed=42", "--cache-dir=cache"]
    for model in ("out", "model"):
        run(*sing, "--prompt=jazz", f"--model=music/{model}", f"--out={model}.wav")
    sample, adapted, base = (soundfile.read(path)[0] for path in ("music/out/sample.wav", "out.wav", "model.wav"))
    assert abs(adapted - sample).max() < abs(base - sample).max() / 100
    assert run_json(*sing, corpus, "--limit=1", "--model=music/out", "--out=songs")["rows"] == 1


@pytest.mark.slow
def test_two_ranks_write_each_row_once_and_in_order(expected):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = ["--master-addr", "127.0.0.1", "--master-port", str(port), "--local-addr", "127.0.0.1"]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    settings = {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [*launch, "-m", "polycorpus.scripts", *CLASSIFY, "--out=p.jsonl", "--batch-size=1", "--json"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["rows"] == 40
    assert_same(lines_of("p.jsonl"), expected)
