"""Training transformers' CSM from cached codes."""

from typing import Any

import torch
from transformers import CsmConfig, CsmForConditionalGeneration

from polycorpus.errors import OptionError
from polycorpus.processors.tokens import IGNORE


class CSMForTraining(CsmForConditionalGeneration):
    """The stock model, taking the `[B, S, 33]` batches of `DataCollatorForCSM` as well as its own inputs.

    It adds no weights: its checkpoints load and generate in `CsmForConditionalGeneration`.

    Args:
        config: As for the stock class.
    """

    # The loss is a sum of two means, which `Trainer`'s one count of labels would scale wrongly.
    accepts_loss_kwargs = False

    def __init__(self, config: CsmConfig) -> None:
        super().__init__(config)
        self.loss_type = "ForCausalLM"  # transformers tells the loss from the class's name
        self.codec_model.requires_grad_(False)
        self.depth_decoder.register_forward_pre_hook(_mask_decoder_frames, with_kwargs=True)
        self.depth_decoder.model.embed_tokens.register_forward_hook(_not_a_leaf)

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        loaded = super().from_pretrained(*args, **kwargs)
        # Loading makes new parameters. The codec gets no gradient, for which several ranks would wait.
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        model.codec_model.requires_grad_(False)
        return loaded

    def save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> None:
        super().save_pretrained(save_directory, *args, **kwargs)
        # Servers choose their class by this name.
        self.config.architectures = [CsmForConditionalGeneration.__name__]
        if kwargs.get("is_main_process", True):
            self.config.save_pretrained(save_directory)

    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        input_values: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        input_values_cutoffs: torch.Tensor | None = None,
        position_ids: torch.Tensor | None = None,
        inputs_embeds: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | torch.Tensor = 0,
        text_mask: torch.Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        kwargs |= {"position_ids": position_ids, "logits_to_keep": logits_to_keep}
        codebooks = self.config.num_codebooks
        if input_ids is None or input_ids.ndim != 3 or input_ids.shape[-1] != codebooks + 1:
            return super().forward(
                input_ids=input_ids,
                input_values=input_values,
                attention_mask=attention_mask,
                input_values_cutoffs=input_values_cutoffs,
                inputs_embeds=inputs_embeds,
                labels=labels,
                use_cache=use_cache,
                **kwargs,
            )
        if attention_mask is not None and attention_mask.ndim == 3:
            text_mask = attention_mask[..., -1].bool()
            attention_mask = attention_mask.any(dim=-1)
        if text_mask is None:
            raise OptionError("Frames need their [B, S, 33] attention_mask, or the text_mask of a packed batch.")
        text = self.embed_text_tokens(input_ids[..., -1])
        audio = self.backbone_model.embed_tokens(input_ids[..., :-1])
        kwargs |= {"inputs_embeds": torch.where(text_mask[..., None], text, audio), "attention_mask": attention_mask}
        if labels is None:
            return super().forward(use_cache=use_cache, **kwargs)
        return self._forward_with_loss(predictable_labels(labels, attention_mask), kwargs)

    def _forward_with_loss(self, labels: torch.Tensor, inputs: dict[str, Any]) -> Any:
        has_decoder_frame = bool((labels[..., 1] != IGNORE).any())
        if not has_decoder_frame:
            # The stock model cannot run its decoder on nothing. Give it the first frame, which the backbone's
            # shifted loss never sees, at weight 0: every weight still gets a gradient, as several ranks need.
            labels[0, 0] = 0
        inputs.pop("num_items_in_batch", None)
        outputs = super().forward(labels=labels, use_cache=False, **{**inputs, "return_dict": True})
        if not has_decoder_frame:
            if not (labels[:, 1:, 0] != IGNORE).any():
                outputs.backbone_loss = outputs.logits.float().mean() * 0
            outputs.depth_decoder_loss = outputs.depth_decoder_loss * 0
            outputs.loss = outputs.backbone_loss + outputs.depth_decoder_loss
        return outputs


def _mask_decoder_frames(module: torch.nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Give the decoder a mask. Without one, it crashes on a batch of exactly as many frames as codebooks."""
    if kwargs.get("labels") is not None and kwargs.get("attention_mask") is None:
        kwargs = {**kwargs, "attention_mask": torch.ones_like(kwargs["labels"], dtype=torch.bool)}
    return args, kwargs


def _not_a_leaf(module: torch.nn.Module, args: Any, embeddings: torch.Tensor) -> torch.Tensor:
    """Copy frozen embeddings (LoRA), which checkpointing would make a leaf that the stock decoder writes into."""
    is_frozen = module.training and torch.is_grad_enabled() and not embeddings.requires_grad
    return embeddings.requires_grad_().clone() if is_frozen else embeddings


def predictable_labels(labels: torch.Tensor, attention_mask: torch.Tensor | None) -> torch.Tensor:
    """Return the labels of the codebooks, less those of a conversation's first frame: nothing comes before it."""
    follows = torch.zeros(labels.shape[:2], dtype=torch.bool, device=labels.device)
    if attention_mask is None:
        follows[:, 1:] = True
    else:
        follows[:, 1:] = attention_mask.reshape(*follows.shape, -1).any(-1)[:, :-1]
    return labels[..., :-1].masked_fill(~follows[..., None], IGNORE)
