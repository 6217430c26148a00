"""What a recogniser writes for rows, and its word and character error rates."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import jiwer
import torch
from accelerate.utils import send_to_device
from transformers import GenerationMixin, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from polycorpus.collators.asr import DataCollatorForASR
from polycorpus.collators.base import Row


class Transcript(NamedTuple):
    id: str
    reference: str
    prediction: str


def transcribe(
    model: PreTrainedModel, collator: DataCollatorForASR, rows: Iterable[Row], batch_size: int
) -> Iterator[Transcript]:
    """Transcribe processed rows greedily. Whisper is told each row's language and task."""
    processor = collator.processor
    remaining = iter(rows)
    model.eval()
    while chosen := list(islice(remaining, batch_size)):
        # Without an attention mask, a CTC model would hear the padding, and its result would depend on the batch.
        is_masked = not processor.is_ctc or processor.feature_extractor.return_attention_mask
        batches = [chosen] if is_masked else [[row] for row in chosen]
        for part in batches:
            texts = processor.batch_decode(_predict(model, collator, part))
            for row, text in zip(part, texts, strict=True):
                yield Transcript(str(row.get("id")), processor.decode(row["labels"], labels=True), text)


@torch.no_grad()
def _predict(model: PreTrainedModel, collator: DataCollatorForASR, rows: list[Row]) -> torch.Tensor:
    batch = send_to_device(collator(rows), model.device)
    labels = batch.pop("labels")
    processor = collator.processor
    for name in batch.keys() & {"input_features", "input_values"}:
        batch[name] = batch[name].to(model.dtype)
    if processor.is_ctc:
        best = model(**batch).logits.argmax(-1)
        if "attention_mask" in batch:  # the frames of padding are no speech
            frames = model._get_feat_extract_output_lengths(batch["attention_mask"].sum(-1))
            best[torch.arange(best.shape[1], device=best.device) >= frames[:, None]] = -1
        return best
    encoded = (batch.get("encoder_outputs") or model.get_encoder()(batch["input_features"]))[0]
    start = torch.full_like(labels[:, :1], model.config.decoder_start_token_id)
    first, last = processor.tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", "<|notimestamps|>"])
    prompt = labels[:, : int(((labels[0] > first) & (labels[0] <= last)).sum())]  # the language and the task
    # Whisper's own `generate` needs tables of languages in the checkpoint, and would seek on after a timestamp.
    return GenerationMixin.generate(
        model,
        encoder_outputs=BaseModelOutput(encoded),
        attention_mask=encoded.new_ones(encoded.shape[:2]),
        decoder_input_ids=torch.cat([start, prompt], dim=1),
        max_length=model.config.max_target_positions,
        do_sample=False,
    )


def error_rates(transcripts: Sequence[Transcript]) -> dict[str, float]:
    """Return WER and CER over all the rows together, without regard to letter case and punctuation.

    >>> error_rates([Transcript("a", "Don't go, Ann.", "don't go an")])
    {'wer': 0.3333333333333333, 'cer': 0.09090909090909091}
    """
    references = [_normalised(each.reference) for each in transcripts]
    predictions = [_normalised(each.prediction) for each in transcripts]
    return {"wer": float(jiwer.wer(references, predictions)), "cer": float(jiwer.cer(references, predictions))}


def _normalised(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold().replace("'", "").replace("’", "")
    return " ".join("".join(" " if unicodedata.category(each)[0] == "P" else each for each in folded).split())
