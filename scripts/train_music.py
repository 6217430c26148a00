"""Fine-tune ACE-Step 1.5 on a folder of songs or of latents, and generate sample.wav with the result."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from polycorpus.collators.latents import DataCollatorForLatents
from polycorpus.errors import OptionError
from polycorpus.families.music import RECIPE
from polycorpus.media.audio import Waveform, encode_wav
from polycorpus.processors.music.acestep import import_diffusers
from polycorpus.processors.music.processor import MusicProcessor
from polycorpus.processors.whole_weights import whole_weights
from polycorpus.rows.latents import load_metadata
from polycorpus.rows.song import parse_song
from polycorpus.scripts.cli import exit_on_error
from polycorpus.scripts.running.recipe import Result, Run
from polycorpus.training.models.acestep import AceStepForTraining
from polycorpus.training.models.acestep_lora import save_lora
from polycorpus.training.ranks.sharded import sample_once, whole_state_dict

_LORA_TARGETS = ["to_q", "to_k", "to_v", "to_out.0"]  # of self-attention and cross-attention, as in ACE-Step


def main(argv: Sequence[str] | None = None) -> Result:
    run = Run.start(RECIPE, argv)
    flags, arguments = run.flags, run.arguments
    if not flags.sample_seconds > 0:
        raise OptionError(f"--sample-seconds must be above 0, not {flags.sample_seconds}.")
    collator = DataCollatorForLatents(flags.crop)

    # Frozen weights may be narrow; those that are trained stay in float32, under autocast.
    dtype = torch.bfloat16 if arguments.bf16 and flags.lora_rank else torch.float32
    with whole_weights():  # each rank may run its encoders by itself
        pipeline = run.pretrained(import_diffusers().AceStepPipeline, dtype=dtype)
    processor = MusicProcessor.from_acestep(pipeline, flags.max_duration, flags.min_duration)
    data = dataclasses.replace(run, kind="latents").load(None) if flags.latents else run.load_on_device(processor)

    model = AceStepForTraining(pipeline.transformer, pipeline.condition_encoder.null_condition_emb)
    model = run.with_lora(model, _LORA_TARGETS)
    trainer = run.train(model, data, collator, processing_class=processor)
    if flags.lora_rank:
        run.save(trainer, processor)
    weights = whole_state_dict(trainer)
    if arguments.should_save:
        with run.saving():
            if flags.lora_rank:
                save_lora(model, run.output_dir, weights)
            else:
                processor.save_pretrained(run.output_dir)
                _save_pipeline(pipeline, weights, run.output_dir)
    del weights
    first = next(iter(data["train"]))
    if (sample := sample_once(trainer, lambda: _generate(run, pipeline, first))) is not None:
        (run.output_dir / "sample.wav").write_bytes(encode_wav(sample))
    return run.result(trainer, data)


def _save_pipeline(pipeline: Any, weights: dict[str, torch.Tensor], folder: Path) -> None:
    """Save the pipeline with these weights of `AceStepForTraining`. Its own transformer may be sharded."""
    with torch.device("meta"):
        transformer = import_diffusers().AceStepTransformer1DModel.from_config(pipeline.transformer.config)
    transformer.load_state_dict(
        {name.partition("transformer.")[2]: each for name, each in weights.items()}, assign=True
    )
    type(pipeline)(**pipeline.components | {"transformer": transformer}).save_pretrained(folder)


def _generate(run: Run, pipeline: Any, row: Any) -> Waveform:
    flags = run.flags
    song = parse_song({"caption": flags.sample_prompt} if flags.sample_prompt else load_metadata(row["metadata"]))
    pipeline.transformer.eval()
    pipeline.vae.enable_tiling()
    pipeline.set_progress_bar_config(disable=run.arguments.disable_tqdm)
    audio = pipeline.to(run.arguments.device)(
        prompt=song.caption,
        lyrics=song.lyrics,
        vocal_language=song.vocal_language,
        audio_duration=flags.sample_seconds,
        generator=torch.Generator().manual_seed(run.arguments.seed),
        **({"guidance_scale": 1.0} if pipeline.is_turbo else {"num_inference_steps": 50}),
    ).audios[0]
    return Waveform(audio.float().cpu().numpy(), pipeline.sample_rate)


if __name__ == "__main__":
    exit_on_error(main)
