"""What a run needs beyond the stock `Trainer`, as overridden methods."""

from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from polycorpus.collators.wrappers import collators_in
from polycorpus.training.callbacks.exact_resume import find_place
from polycorpus.training.callbacks.metrics import serving_metrics
from polycorpus.training.checkpoints import load_if_renamed
from polycorpus.training.checks import (
    check_packing,
    refuse_data_parallel,
    refuse_training_what_is_cached,
    refuse_unsuited_model,
)
from polycorpus.training.evaluation import evaluating_rows
from polycorpus.training.labelled_logits import LabelledLogits, can_leave_out_logits
from polycorpus.training.losses.mixin import LossMixin
from polycorpus.training.ownership import is_compiled, is_ours, needing
from polycorpus.training.packed_attention import attention_by_sample
from polycorpus.training.ranks.sharded import is_sharded, sharding
from polycorpus.training.resuming import refuse_other_rows
from polycorpus.training.saving import SavingMixin


class CorpusMixin(LossMixin, SavingMixin):
    """Overrides methods of `Trainer`. If transformers renames a private one, `_require_methods` stops the run."""

    processing_class: Any
    _splits_packs = False

    def train(self, resume_from_checkpoint: str | bool | None = None, *more: Any, **named: Any) -> Any:
        if self._is_ours():
            refuse_data_parallel(self)
            refuse_unsuited_model(self.data_collator, self.model)
            self._require_methods(is_resumed=bool(resume_from_checkpoint))
        processor = self.processing_class
        if is_ours(processor) and not hasattr(getattr(processor, "tokenizer", None), "eos_token_id"):
            # `Trainer` takes every processor to hold a transformers tokenizer. Those for MIDI and songs do not.
            self.processing_class = SimpleNamespace(save_pretrained=processor.save_pretrained, model_input_names=[None])
        try:
            with serving_metrics(self.callback_handler.callbacks):
                return super().train(resume_from_checkpoint, *more, **named)
        finally:
            self.processing_class = processor

    def training_step(self, *given: Any, **named: Any) -> Any:
        with attention_by_sample() if self._splits_packs else nullcontext():
            return super().training_step(*given, **named)

    def get_eval_dataloader(self, eval_dataset: Any = None, *more: Any, **named: Any) -> DataLoader:
        rows = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(rows, str):
            rows = self.eval_dataset[rows]
        with evaluating_rows(self, rows) if self._is_ours(rows) else nullcontext():
            return super().get_eval_dataloader(eval_dataset, *more, **named)

    def get_test_dataloader(self, test_dataset: Any, *more: Any, **named: Any) -> DataLoader:
        with evaluating_rows(self, test_dataset) if self._is_ours(test_dataset) else nullcontext():
            return super().get_test_dataloader(test_dataset, *more, **named)

    def log(self, logs: dict[str, float], *more: Any, **named: Any) -> None:
        with serving_metrics(self.callback_handler.callbacks) as callbacks:
            for callback in callbacks:
                callback._add_metrics(logs, self.model, self.state.global_step)
            super().log(logs, *more, **named)

    def _get_dataloader(self, dataset: Any, *more: Any, **named: Any) -> DataLoader:
        stock = super()._get_dataloader(dataset, *more, **named)
        if not self._is_ours(dataset):
            return stock
        for collator in collators_in(self.data_collator):
            collator._before_forking()  # `Trainer` may have moved a frozen tower to the GPU, along with its model
        with needing("Dealing out batches"):
            from polycorpus.training.ranks.loaders import our_loader
        given = dict(zip(("description", "batch_size", "sampler_fn", "is_training"), more, strict=False)) | named
        return our_loader(self, dataset, stock, given["batch_size"], training=given.get("is_training", False))

    def _init_training_state(self, *given: Any, **named: Any) -> tuple[int, int]:
        start = super()._init_training_state(*given, **named)
        if not self._is_ours():
            return start
        refuse_other_rows(self)
        return find_place(self, *start)

    def _prepare_for_training(self, *given: Any, **named: Any) -> Any:
        if not self._is_ours():
            return super()._prepare_for_training(*given, **named)
        # After an `evaluate()`, accelerate takes the model for prepared and leaves out DDP: each rank trains alone.
        if self.args.world_size > 1 and self.model_wrapped is self.model and not is_sharded(self):
            self.model._is_accelerate_prepared = False
        refuse_training_what_is_cached(self.data_collator, self.model)
        with sharding(self):
            prepared = super()._prepare_for_training(*given, **named)
        check_packing(self, self.train_dataset)
        self._labelled_logits = LabelledLogits(self.model) if can_leave_out_logits(self) else None
        # On a GPU, a kernel for each sample might cost more than it saves; flash attention does it in one.
        self._splits_packs = self._packs() and self.args.device.type == "cpu" and not is_compiled(self)
        return prepared

    def _load_from_checkpoint(self, resume_from_checkpoint: str, *more: Any, **named: Any) -> None:
        if not (self._is_ours() and load_if_renamed(self, resume_from_checkpoint)):
            super()._load_from_checkpoint(resume_from_checkpoint, *more, **named)

    def _load_best_model(self, *given: Any, **named: Any) -> None:
        if not (self._is_ours() and load_if_renamed(self, str(self.state.best_model_checkpoint))):
            super()._load_best_model(*given, **named)

    def _packs(self) -> bool:
        return any(getattr(collator, "padding_free", False) for collator in collators_in(self.data_collator))

    def _require_methods(self, *, is_resumed: bool) -> None:
        """Raise a `CorpusError` if `Trainer` no longer has a private method that this run needs overridden."""
        needs = {}
        if self._packs():
            needs["Trying padding_free on the model"] = ["_prepare_for_training"]
        if isinstance(self.train_dataset, IterableDataset):
            needs["Training on a stream"] = ["_get_dataloader", "_init_training_state"]
        if self.args.world_size > 1:
            needs["Using several ranks"] = ["_get_dataloader", "_prepare_for_training"]
        if is_resumed:
            needs["Resuming"] = ["_get_dataloader", "_load_from_checkpoint"]
        if self.args.load_best_model_at_end:
            needs["load_best_model_at_end"] = ["_load_best_model"]
        for feature, methods in needs.items():
            with needing(feature):
                for method in methods:
                    getattr(super(), method)
