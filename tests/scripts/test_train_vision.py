"""The recipe on synthetic pictures, with tiny models of random weights."""

import pytest
from peft import PeftModel
from transformers import AutoModelForImageTextToText, AutoProcessor

from polycorpus import CorpusError, VisionChatProcessor
from polycorpus.scripts.train_vision import main
from support.video import write_video
from support.vision import save_checkpoint, write_corpus, write_records
from support.vision_families import save_family


def flags(tmp_path, name, more):
    places = {
        "model": (save_checkpoint if name in ("llava", "idefics3") else save_family)(name, tmp_path / "model"),
        "output-dir": tmp_path / "out",
        "cache-dir": tmp_path / "cache",
    }
    quiet = "--logging-steps 1 --save-strategy no --report-to none --disable-tqdm true --use-cpu --sample-tokens 4"
    return [
        str(tmp_path / "data"),
        *(f"--{flag}={path}" for flag, path in places.items()),
        *quiet.split(),
        *more.split(),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("llava", ""),
        ("idefics3", "--padding-free --cache-pixels"),
        ("llava", "--lora-rank 4 --bf16"),
        ("qwen2_5_vl", "--pack 512 --lora-rank 4 --min-pixels 784 --max-pixels 3136"),
        ("gemma3", "--padding-free --bf16 --learning-rate 0.001"),
        ("idefics3", "--lora-rank 4 --no-image-splitting --streaming"),
    ],
)
def test_the_loss_falls_and_all_is_saved(tmp_path, name, more):
    write_corpus(tmp_path / "data")
    result = main(flags(tmp_path, name, f"--max-steps 8 --learning-rate 0.02 {more}"))
    assert result.losses[-1] < result.losses[0] - 0.1
    assert (result.output_dir / "sample.txt").read_text().startswith("0.png\nWhat is it?\n")
    saved = AutoProcessor.from_pretrained(result.output_dir).image_processor
    assert getattr(saved, "do_image_splitting", True) == ("--no-image-splitting" not in more)
    assert VisionChatProcessor.from_pretrained(result.output_dir).image_processor.to_dict() == saved.to_dict()
    assert AutoModelForImageTextToText.from_pretrained(result.output_dir).config.model_type == name


@pytest.mark.slow
def test_videos_and_tools_from_files(tmp_path):
    write_video(tmp_path / "data/a.mp4")
    call = {"type": "function", "function": {"name": "zoom", "arguments": '{"by": 2}'}}
    turns = [("user", "<video>What happens?"), ("assistant", None), ("tool", "Grey."), ("assistant", "It dawns.")]
    messages = [{"role": role, "content": content} for role, content in turns]
    messages[1]["tool_calls"] = [call]
    write_records(tmp_path / "data", [{"video": "a.mp4", "messages": messages, "tools": [{"name": "zoom"}]}])
    result = main(flags(tmp_path, "qwen3_vl", "--max-steps 4 --learning-rate 0.002 --padding-free --max-frames 2"))
    assert result.report.kept == 1 and result.losses[-1] < result.losses[0] - 0.1
    assert "What happens?" in (result.output_dir / "sample.txt").read_text()
    assert VisionChatProcessor.from_pretrained(result.output_dir).settings()["max_frames"] == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "more"), [("qwen2_5_vl", "--pack 512 --lora-rank 4 --max-pixels 3136"), ("idefics3", "--streaming")]
)
def test_cached_features_train_only_the_language_model(tmp_path, name, more):
    write_corpus(tmp_path / "data")
    result = main(flags(tmp_path, name, f"--cache-features --max-steps 8 --learning-rate 0.02 {more}"))
    assert result.losses[-1] < result.losses[0] - 0.1
    assert (result.output_dir / "sample.txt").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "more"), [("qwen2_5_vl", "--max-pixels 3136 --bf16"), ("gemma3", "--lora-rank 2")])
def test_train_projector_trains_it_and_not_the_tower(tmp_path, name, more):
    write_corpus(tmp_path / "data")
    result = main(
        flags(tmp_path, name, f"--cache-features --train-projector --max-steps 2 --learning-rate 0.02 {more}")
    )
    before, after = (AutoModelForImageTextToText.from_pretrained(tmp_path / "model") for _ in range(2))
    if "lora" in more:
        after = PeftModel.from_pretrained(after, result.output_dir).merge_and_unload()
    else:
        after = AutoModelForImageTextToText.from_pretrained(result.output_dir)
    start = before.state_dict()
    moved = {key for key, each in after.state_dict().items() if not each.equal(start[key])}
    projector = {key for key in start if "merger" in key or "projector" in key}
    assert {key for key in moved if "language_model" not in key and "lm_head" not in key} == projector


def test_train_projector_needs_cached_features(tmp_path):
    with pytest.raises(CorpusError, match="goes with --cache-features"):
        main([str(tmp_path), "--train-projector", f"--output-dir={tmp_path}"])
