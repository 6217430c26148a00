"""Batches for vision-language models."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from polycorpus.collators.base import KEEP_COLUMNS, Row
from polycorpus.collators.draws import Draws
from polycorpus.collators.sequences import SequenceCollator
from polycorpus.collators.vision_packing import image_attention, rope_positions
from polycorpus.errors import BadRecord, CorpusError, CorpusWarning, OptionError
from polycorpus.families.vision_chat import VisionChatOptions
from polycorpus.media.image import read_picture
from polycorpus.media.video import read_video
from polycorpus.processors.tokens import IGNORE, pad
from polycorpus.processors.vision.parts import Parts
from polycorpus.processors.vision.processor import VisionChatProcessor
from polycorpus.processors.vision.stock import EncodedChat
from polycorpus.processors.vision.tokens import ANSWER, CONTEXT, IMAGE_START, STARTS, kept_tokens
from polycorpus.processors.vision.tower.outputs import with_outputs
from polycorpus.processors.vision.wrapping import is_a
from polycorpus.protocol import STAMP_COLUMN
from polycorpus.rows.checksums import CHECKSUMS_COLUMN, Edits
from polycorpus.rows.vision import TEXT_COLUMNS

_FIRST_FORMAT = "VisionChatProcessor/1 "  # how its stamps begin


@dataclass(eq=False)
class DataCollatorForVisionChat(VisionChatOptions, SequenceCollator):
    """`input_ids`, `attention_mask` and `labels` `[B, S]`, right-padded, and the model's own pixel inputs.

    Args:
        train_on: Label the "assistant"'s answers, or "all" the text.
        stacked: Give the pixels as `images [B, 3, H, W]` and `has_images [B]`.
    """

    kind = "vision"
    processed_columns = ("input_ids", "token_types")
    plain_columns = TEXT_COLUMNS

    processor: VisionChatProcessor

    _needs_no_model = False  # a preview draws packed tokens, and gives them to no model
    _needs_pixels = False  # a preview draws them, even where the tower's outputs are cached
    _old_rows_agree = False

    def __post_init__(self) -> None:
        super().__post_init__()
        parts = self.processor._parts()
        if self.stacked and (self.padding_free or parts.pixels is None or parts.pixels.tiled):
            raise OptionError("stacked gives each row one image, so it goes with neither padding_free nor tiles.")
        if self.stacked and self.processor.frozen_part():
            raise OptionError("stacked gives pixels, so it does not go with the processor's frozen=.")
        if self.train_on == "all" and is_a(self.processor._wrapped, "PaliGemmaProcessor"):
            raise OptionError('PaliGemma sees all of a question at once, so train_on="all" would show it its labels.')
        self._check_model()
        if not parts.turns.are_ended:
            self.warn_once(
                "The chat template puts no token after an answer, so the model will not learn to stop. "
                "To add EOS, give VisionChatProcessor.wrap append_eos=True."
            )

    def process(self, row: Row) -> Sequence[Row]:
        return self._encoded(self.processor.with_pixels(), row)

    def prepare(self, row: Row) -> list[Row]:
        tower = self.processor.frozen_part()
        if tower is not None:
            tower.check(self.model)
        return [each for ready in super().prepare(row) for each in self._relabelled(ready)]

    def _relabelled(self, row: Row) -> list[Row]:
        """Process a row of the first format again, since the first tokens of its answers may have no labels."""
        if not str(row.get(STAMP_COLUMN)).startswith(_FIRST_FORMAT):
            return [row]
        if Edits.of(row).edited or any(row.get(name) is None for name in ("messages", "images")):
            self.warn_once(
                "These rows come from polycorpus 0.2 or earlier, which could leave an answer's first token without a "
                "label. They were edited or have lost their `messages` or `images`, so build them again."
            )
            return [row]
        self.warn_once(
            "Rows from polycorpus 0.2 or earlier are processed again at every step, to correct their labels. "
            "polycorpus.process(dataset, processor) does it once."
        )
        stale = (*self.processed_columns, "pixels", "image_features", CHECKSUMS_COLUMN)
        plain = {name: cell for name, cell in row.items() if name not in stale}
        return [{**plain, **columns} for columns in self.process(plain)]

    def check_row(self, row: Row) -> None:
        """Also take rows of the first format. Their stamps may name no template, so the first is encoded to compare."""
        stamp = row.get(STAMP_COLUMN)
        if stamp is not None and stamp.startswith(_FIRST_FORMAT):
            stamp = f"{str(self._stamp).split()[0]} {stamp.removeprefix(_FIRST_FORMAT)}"
        if not self.processor.frozen_part() and str(stamp).startswith(f"{self._stamp} vision_tower="):
            self.warn_once("These rows hold a vision tower's outputs. To use them, give the processor frozen=model.")
            return
        is_old = stamp == str(self._stamp).partition(" chat_template=")[0]
        if is_old and not self._old_rows_agree and all(row.get(name) is not None for name in ("messages", "images")):
            self._old_rows_agree = np.array_equal(self.process(row)[0]["input_ids"], row["input_ids"])
            is_old = self._old_rows_agree
        if not is_old and stamp != self._stamp:
            super().check_row({"id": row.get("id"), STAMP_COLUMN: stamp})

    def collate(self, rows: list[Row], draws: Draws) -> dict[str, Any]:
        self._check_model()
        parts = self.processor._parts()
        every = [self._sample(row, parts) for row in rows]
        samples = [sample for sample in every if sample]
        if len(samples) < len(rows):
            lost = ", ".join(repr(row.get("id")) for row, sample in zip(rows, every, strict=True) if not sample)
            problem = f"In max_length={self.max_length} tokens, the images of row {lost} leave no room for an answer"
            fix = f"Raise max_length, use smaller images, or give load_dataset max_tokens={self.max_length}."
            if not samples:
                raise CorpusError(f"{problem}. {fix}")
            warnings.warn(f"{problem}, so the batch goes without. {fix}", CorpusWarning, stacklevel=3)
        trained = (CONTEXT, ANSWER) if self.train_on == "all" else ANSWER
        labels = [np.where(np.isin(sample.types, trained), sample.ids, IGNORE) for sample in samples]
        batch = self.token_batch([sample.ids for sample in samples], labels, parts.pad_id)
        try:
            if any(sample.features is None or sample.videos for sample in samples):  # a model takes one or the other
                return batch | self._media_inputs(samples, batch, parts)
            beside_pixels = {} if parts.pixels else self._media_inputs(samples, batch, parts)
            return with_outputs(batch | beside_pixels, [each for sample in samples for each in sample.features or ()])
        except BadRecord as error:
            raise error.at(error.source or ", ".join(repr(row.get("id")) for row in rows)) from error

    def packed_inputs(self, batch: dict[str, Any], lengths: list[int]) -> dict[str, Any]:
        assert self.model is not None
        return rope_positions(self.model, batch, lengths) | image_attention(self.model, batch, lengths)

    def _check_model(self) -> None:
        config = getattr(self.model, "config", None)
        name = getattr(config, "model_type", "")
        if getattr(config, "is_encoder_decoder", False) or name == "diffusion_gemma":
            raise OptionError(f"{name} models are not served: they do not answer by going on from their prompt.")

    def _media_inputs(self, samples: list[EncodedChat], batch: dict[str, Any], parts: Parts) -> dict[str, Any]:
        """Return the model's inputs for the images and videos of a batch of tokens."""
        if parts.pixels and (self.stacked or self.padding_free):
            tiles = [picture for sample in samples for picture in parts.tiles(sample)]
            if self.padding_free:
                return parts.pixels.model_inputs([tiles])
            has_images = torch.tensor([bool(sample.images) for sample in samples])
            images = parts.pixels.normalise(tiles, has_images.nonzero()[:, 0].tolist(), len(samples))
            return {"images": images, "has_images": has_images}
        if self.padding_free:
            return self._packed_media_inputs(samples, batch["input_ids"].shape[1], parts)
        return parts.media_inputs(samples, batch["input_ids"].numpy(), batch["attention_mask"].numpy())

    def _packed_media_inputs(self, samples: list[EncodedChat], width: int, parts: Parts) -> dict[str, Any]:
        """Have the model's processor make the inputs of a padded batch, and join those with an entry for each token."""
        if parts.token_inputs and self.model is None and not self._needs_no_model:
            name = type(self.processor._wrapped).__name__
            raise OptionError(f"With {name}, only the model knows how to pack a batch: give the collator model=model.")
        real = pad([np.ones_like(sample.ids) for sample in samples], 0)
        inputs = parts.media_inputs(samples, pad([sample.ids for sample in samples], parts.pad_id), real)
        for name in inputs.keys() & parts.token_inputs:
            if inputs[name].ndim > 2:
                raise OptionError(f"A batch with {name} cannot be packed: give the collator padding_free=False.")
            joined = inputs[name][torch.from_numpy(real != 0)]
            inputs[name] = torch.nn.functional.pad(joined, (0, width - len(joined)))[None]
        return inputs

    def _sample(self, row: Row, parts: Parts) -> EncodedChat | None:
        """Return the row's tokens, cut to `max_length`, with their media. Return None if no answer fits."""
        ids = np.asarray(row["input_ids"])
        types = np.asarray(row["token_types"])
        image_count = int(np.count_nonzero(types == IMAGE_START))
        if self.stacked and image_count > 1:
            raise CorpusError(
                f"Row {row.get('id')!r} has {image_count} images, and stacked=True holds one for each row."
            )
        features = self._cached_features(row, image_count)
        cells = _media_cells(row, types)
        if self.max_length is not None and len(ids) > self.max_length:
            self.warn_once(
                f"Conversations over {self.max_length} tokens are cut. "
                f"To leave them out instead, give load_dataset max_tokens={self.max_length}."
            )
            kept = kept_tokens(types, self.max_length)
            if kept is None:
                return None
            ids = ids[kept]
            types = types[kept]
            leaves_one_image = image_count > 1 and np.count_nonzero(types == IMAGE_START) == 1
            if leaves_one_image and parts.lone_image_differs:
                return None
        images = [cells["image"][index] for index in range(np.count_nonzero(types == IMAGE_START))]
        videos = [cells["video"][index] for index in range(np.count_nonzero(types == STARTS["video"]))]
        if row.get("pixels") is None:
            images = list(map(read_picture, images))
        if features is not None:
            features = list(features[: len(images)])
        return EncodedChat(ids, types, images, list(map(read_video, videos)), features)

    def _cached_features(self, row: Row, image_count: int) -> Sequence[bytes] | None:
        """Return the frozen tower's outputs for the row's images, if the batch is to use them."""
        if self.processor.frozen_part() is None or self._needs_pixels:
            return None
        features = row.get("image_features")
        if features is not None and len(features) != image_count:
            raise CorpusError(
                f"Row {row.get('id')!r} has tokens for {image_count} images, but not as many `image_features`."
            )
        return features


def _media_cells(row: Row, types: np.ndarray) -> dict[str, Any]:
    """Return the row's cells for "image" and for "video". Raise a `CorpusError` if they do not match its tokens."""
    cells: dict[str, Any] = {kind: row.get(f"_{kind}s", row.get(f"{kind}s")) for kind in STARTS}
    if row.get("pixels") is not None:
        cells["image"] = row["pixels"]
    for kind, own in cells.items():
        needed = np.count_nonzero(types == STARTS[kind])
        held = 0 if own is None else len(own)
        # The row of an earlier answer keeps the media of its whole conversation.
        if held < needed or (held > needed and not Edits.of(row).is_part):
            columns = "`images` or `pixels`" if kind == "image" else "`videos`"
            raise CorpusError(
                f"Row {row.get('id')!r} has tokens for {needed} {kind}s, but not as many in {columns}. "
                f"Keep those columns. {KEEP_COLUMNS}"
            )
    return cells
