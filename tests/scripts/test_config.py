"""`--config`, run.yaml, and the check that a recipe runs first. The models are tiny, with random weights."""

import json
import os
import shutil
import warnings
from pathlib import Path

import pytest
import yaml

from polycorpus import CorpusWarning, MidiProcessor
from polycorpus.families import dna, midi, vision_chat
from polycorpus.recipes.running.saved_run import save_run
from polycorpus.registry import FAMILIES
from polycorpus.scripts.cli import main
from polycorpus.scripts.common import command_parser
from polycorpus.scripts.demos.midi import save_tiny_llama
from polycorpus.scripts.run_flags import parse_run
from support.checking import tiny
from support.command_line import misuse, refusal, run, run_json, write_corpus
from support.midi import song, write

pytestmark = pytest.mark.filterwarnings("ignore:.*rows? kept")

OVERWRITE = "--overwrite-output-dir"
RUN = """
kind: midi
path: tunes
model: model
output-dir: out
cache_dir: cache
max_steps: 2
learning_rate: 1e-3
logging_steps: 1
save_strategy: no
report_to: none
disable_tqdm: yes
max_length: 128
sample_tokens: 0
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "tunes", {f"{seed}.mid": song(seed, bars=4) for seed in range(6)})
    save_tiny_llama(tmp_path / "model")
    Path("run.yaml").write_text(RUN)
    return tmp_path


def started(text, *argv, recipe=midi.RECIPE):
    Path("other.yaml").write_bytes(text.encode())
    family = next(each for each in FAMILIES.values() if each.recipe is recipe)
    return parse_run(command_parser("train", "", ["--config=other.yaml", *argv]), family, recipe, will_train=False)


def flags_of(found):
    """Every option of a run but those of `TrainingArguments`."""
    builder = {f"builder.{name}": value for name, value in found.corpora.builder_options.items()}
    (path,) = found.corpora.paths
    return {"path": path, **vars(found.corpora.loading), **builder, **vars(found.options), **vars(found.recipe_options)}


@pytest.mark.slow
def test_a_saved_run_repeats_from_any_folder_and_notices_other_data(folder, monkeypatch):
    first = run_json("train", "--config", "run.yaml", "--transpose", 2, "--seed", 7)
    saved = yaml.safe_load((folder / "out/run.yaml").read_text())
    assert {"kind": "midi", "path": str(folder / "tunes"), "transpose": 2, "seed": 7}.items() <= saved.items()
    monkeypatch.chdir(folder / "model")
    repeat = ["train", "--config", folder / "out/run.yaml", "--output-dir", folder / "again", OVERWRITE]
    moved = shutil.copytree(folder / "tunes", folder / "moved", copy_function=shutil.copy)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The data differs")
        assert run_json(*repeat)["losses"] == first["losses"]
        assert run_json(*repeat, moved)["losses"] == first["losses"]
        assert run_json(*repeat, "--no-check")["losses"] == first["losses"]
    write(folder / "tunes", {"3.mid": song(9, bars=4)})
    with pytest.warns(CorpusWarning, match=f"The data differs .* not {saved['data_fingerprint']}"):
        run_json(*repeat)


def test_values_are_read_as_their_flags_read_them(folder):
    text = """\ufeffpath: 007\r
model: "null"
learning_rate: 1e-5
eval_strategy: no
run_name: 1:30
official_splits: off
streaming: false
padding-free: yes
weight_decay: ~
where: {language: no, number: 007, year: 1999, names: ["1", Ann]}
lr_scheduler_kwargs: {min_lr: 1e-6}
label_names: [labels, more]
condition_on: [composer, year]
keep_columns: [1999, true]
"""
    found = started(text)
    arguments, flags = found.arguments, flags_of(found)
    assert (arguments.learning_rate, arguments.eval_strategy, arguments.run_name) == (1e-5, "no", "1:30")
    assert (arguments.lr_scheduler_kwargs, arguments.label_names) == ({"min_lr": 1e-6}, ["labels", "more"])
    assert flags["builder.where"] == {"language": "no", "number": "007", "year": 1999, "names": ["1", "Ann"]}
    assert flags["builder.keep_columns"] == ["1999", "true"]
    expected = {"path": "007", "model": "null", "builder.official_splits": False, "streaming": False}
    assert (expected | {"padding_free": True, "condition_on": ["composer", "year"]}).items() <= flags.items()
    genome = started("{path: g.fa, model: m, test_chroms: [21, X], reverse_complement: no}", recipe=dna.RECIPE)
    assert (flags_of(genome)["builder.test_chroms"], flags_of(genome)["reverse_complement"]) == ([21, "X"], False)


def test_the_command_line_wins_and_what_is_saved_reads_back(folder):
    text = "{path: a, where: {x: 1}, condition_on: [a], padding_free: true, bf16: true, max_steps: 5, run_name: '1e3'}"
    argv = "--where y=2 --where z=no --condition_on b --condition-on 1 --no-padding-free --max_steps=3 b --bf16 false"
    first = started(text, *argv.split(), "--keep-columns")
    expected = {"path": "b", "builder.where": {"y": "2", "z": "no"}, "condition_on": ["b", "1"], "padding_free": False}
    assert expected.items() <= flags_of(first).items()
    assert (first.arguments.max_steps, first.arguments.bf16) == (3, False)
    save_run(folder / "out", first.settings, "rows-1")
    again = started((folder / "out/run.yaml").read_text())
    assert flags_of(again) == flags_of(first) | {"data_fingerprint": "rows-1"}
    assert again.arguments.to_dict() == first.arguments.to_dict()


def test_no_secret_is_saved(folder):
    secrets = ["--hub-token", "hf_secret", "--genome", "https://me:secret@example.org/g.fa?key=secret"]
    found = started("{path: 's3://id:sec@ret@bucket/g.fa', model: m}", *secrets, recipe=dna.RECIPE)
    save_run(folder, found.settings, "rows-1")
    text = Path("run.yaml").read_text()
    assert "sec" not in text and "ret@" not in text and "left out of path, hub_token, genome" in text
    assert yaml.safe_load(text)["genome"] == "https://example.org/g.fa"


@pytest.mark.parametrize(
    ("recipe", "flag", "given", "saved"),
    [
        (vision_chat.RECIPE, "image_dir", "tunes", "HERE/tunes"),
        (vision_chat.RECIPE, "image_base_url", "https://me:key@example.org/a/", "https://example.org/a/"),
        (vision_chat.RECIPE, "caption_prompt", "tunes", "tunes"),
        (vision_chat.RECIPE, "caption_prompt", "See https://a:b@example.org/?id=7 now", None),
        (dna.REGION_RECIPE, "signal", "run.yaml,tunes/0.mid", "HERE/run.yaml,HERE/tunes/0.mid"),
        (dna.REGION_RECIPE, "genome", "a.bed=run.yaml,b.bed=s3://id:se/cret@b/g", "a.bed=HERE/run.yaml,b.bed=s3://b/g"),
        (dna.REGION_RECIPE, "genome", "http://example.org:80/a@b.fa", None),
        (dna.RECIPE, "genome", "https://example.org/g.fa?a=1,2&key=3", "https://example.org/g.fa"),
        (dna.RECIPE, "regions", '{"g.fa": "run.yaml"}', '{"g.fa": "HERE/run.yaml"}'),
        (dna.RECIPE, "variants", "tunes=tunes/*.mid", "tunes=HERE/tunes/*.mid"),
        (
            dna.RECIPE,
            "variants",
            '{"name": "tunes", "data_dir": "tunes", "token": "hf_made_up"}',
            '{"name": "tunes", "data_dir": "HERE/tunes"}',
        ),
        (midi.RECIPE, "tokenizer", "model", "HERE/model"),
        (midi.RECIPE, "tokenizer", "me/on-the-hub", None),
        (midi.RECIPE, "resume_from_checkpoint", "model", "HERE/model"),
        (midi.RECIPE, "run_name", "model", None),
        (midi.RECIPE, "exclude", "run.yaml", "HERE/run.yaml"),
    ],
)
def test_paths_are_saved_absolute_and_without_credentials_and_text_as_it_is(recipe, flag, given, saved, folder):
    found = started("{path: tunes, model: model}", f"--{flag}={given}", recipe=recipe)
    save_run(folder / "out", found.settings, "rows-1")
    value = yaml.safe_load(Path("out/run.yaml").read_text())[flag]
    expected = (saved or given).replace("HERE", str(folder))
    assert value == ([expected] if flag == "variants" else expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RUN + "learning_rat: 1", "line 15: `learning_rat` is no flag of `polycorpus train midi`. Did you mean `lear"),
        (RUN + "max-steps: 3", "`max_steps` is given twice"),
        (RUN + "where: &a {b: *a}", "holds itself"),
        ("path: tunes", "Give KIND"),
        ("- midi", "lines of `flag: value`"),
        ("kind: [midi", "is not YAML"),
        (None, "Cannot read --config"),
    ],
)
def test_a_bad_file_is_refused(text, message, folder):
    Path("run.yaml").write_text(text) if text else os.remove("run.yaml")
    assert message in refusal("train", "--config", "run.yaml")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("streaming: maybe", "streaming must be bool"),
        ("run_name: [a, b]", "`run_name` takes one value"),
        ("weight_decay: some", "weight_decay must be float"),
        ("transpose: up", "transpose must be int"),
    ],
)
def test_a_value_of_the_wrong_type_is_wrong_usage(line, message, folder):
    Path("run.yaml").write_text(RUN + line)
    assert f"run.yaml, line 15: {message}" in misuse("train", "--config", "run.yaml")


def test_the_reading_options_are_saved_so_that_they_hold_from_any_folder(folder, monkeypatch):
    Path("fix.py").write_text("def row(record):\n    return record | {'fixed': True}\n")
    flags = ["--transform=fix.py:row", "--path-pattern={composer}/*", "--encoding=cp1252", "--exclude=tunes/0.mid,7"]
    save_run(folder / "out", started("path: tunes", *flags).settings, "rows-1")
    monkeypatch.chdir(folder / "model")
    again = started((folder / "out/run.yaml").read_text()).corpora.builder_options
    assert again.pop("transform")({}) == {"fixed": True}
    assert again == {"path_pattern": "{composer}/*", "encoding": "cp1252", "exclude": ["tunes/0.mid", "7"]}


def test_a_saved_run_names_its_plugin(folder):
    Path("my_tunes.py").write_text("")
    Path("run.yaml").write_text(RUN + "plugin: my_tunes.py\nfamily: midi\nmax_grad_norm: ~\n")
    run_json("train", "--config", "run.yaml", "--no-check", "--max-steps", 1)
    saved = yaml.safe_load(Path("out/run.yaml").read_text())
    assert (saved["plugin"], saved["family"]) == ([str(folder / "my_tunes.py")], "midi")


@pytest.mark.slow
def test_variants_and_streams_repeat(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corpus("variants", tmp_path)
    flags = "path: variants.csv, genome: genome.fa, model: model, window_size: 64, max_steps: 1, logging_steps: 1"
    Path("run.yaml").write_text(f"{{{flags}, output_dir: out, cache_dir: cache, streaming: true}}")
    first = run_json("train", "variants", "--config=run.yaml")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The data differs")
        assert run_json("train", "--config", "out/run.yaml", OVERWRITE)["losses"] == first["losses"]
    with pytest.warns(CorpusWarning, match="The data differs"):
        run_json("train", "--config", "out/run.yaml", "--window-size", 32, OVERWRITE)


@pytest.mark.slow
def test_a_model_that_sees_its_labels_stops_the_recipe(folder, capsys):
    tiny("BertLMHeadModel", MidiProcessor().vocab_size).save_pretrained("bert")
    flags = ["--config", "run.yaml", "--model", "bert"]
    assert "can see the tokens that it must predict" in refusal("train", *flags)
    assert not Path("out/run.yaml").exists()
    assert len(run_json("train", *flags, "--no-check")["losses"]) == 2
    capsys.readouterr()
    with pytest.raises(SystemExit, match="1"):
        main(["check", *flags, "--json"])
    assert [each["code"] for each in json.loads(capsys.readouterr().out)["problems"]] == ["sees_labels"]
    assert "Problem: BertLMHeadModel can see" in run("preview", "midi", "tunes", "--model=bert", "--cache-dir=cache")
    assert 'data-problem="sees_labels"' in Path("preview.html").read_text()


def test_a_lesser_problem_is_a_warning(folder):
    model = tiny("LlamaForCausalLM", MidiProcessor().vocab_size)
    model.lm_head.weight.data *= 200
    model.save_pretrained("model")
    with pytest.warns(CorpusWarning, match="blind guessing"):
        assert len(run_json("train", "--config", "run.yaml", "--output-dir=first")["losses"]) == 2
    model.lm_head.weight.data *= float("nan")
    model.save_pretrained("model")
    assert "is nan" in refusal("train", "--config", "run.yaml")
    with pytest.warns(CorpusWarning, match="is nan"):  # one step of one row may never come to that row
        run_json("train", "--config", "run.yaml", "--max-steps", 1, "--per-device-train-batch-size", 1)
