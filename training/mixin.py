"""What a run needs beyond the stock `Trainer`, as overridden methods."""

from contextlib import nullcontext
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch
import transformers
from torch.utils.data import DataLoader, IterableDataset

from polycorpus.collators.wrappers import collators_in
from polycorpus.training.callbacks.exact_resume import find_place
from polycorpus.training.checkpoints import load_if_renamed
from polycorpus.training.checks import check_packing, refuse_data_parallel, refuse_training_what_is_cached
from polycorpus.training.evaluation import evaluating_rows
from polycorpus.training.labelled_logits import LabelledLogits, can_leave_out_logits
from polycorpus.training.models.weighted_lm import count_weights, loss_metrics, loss_sums, weighted_model
from polycorpus.training.packed_attention import attention_by_sample
from polycorpus.training.ranks.sharded import is_sharded, sharding
from polycorpus.training.recognition import is_compiled, is_ours, needing

if TYPE_CHECKING:
    from transformers import Trainer
else:
    Trainer = object


class CorpusMixin(Trainer):
    """If transformers renames a private method, its override here is never called: see `_require`."""

    processing_class: Any
    _chosen = True  # False where the wrap of `Trainer.__init__` gave it, perhaps to a run that has nothing of ours
    _loss_sums: list[torch.Tensor] | None = None  # a `WeightedLM`'s, in the evaluation under way
    _labelled_logits: LabelledLogits | None = None  # in the training under way
    _splits_packs = False

    def train(self, resume_from_checkpoint: str | bool | None = None, *more: Any, **named: Any) -> Any:
        if self._is_ours():
            refuse_data_parallel(self)
            self._require("Trying padding_free on the model", self._packs(), "_prepare_for_training")
            is_stream = isinstance(self.train_dataset, IterableDataset)
            self._require("Training on a stream", is_stream, "_get_dataloader", "_init_training_state")
            self._require("Using several ranks", self.args.world_size > 1, "_get_dataloader", "_prepare_for_training")
            self._require("Resuming", resume_from_checkpoint, "_get_dataloader", "_load_from_checkpoint")
            self._require("load_best_model_at_end", self.args.load_best_model_at_end, "_load_best_model")
            self._require("WeightedLM", weighted_model(self.model), "_get_num_items_in_batch")
        processor = self.processing_class
        if is_ours(processor) and not hasattr(getattr(processor, "tokenizer", None), "eos_token_id"):
            # `Trainer` takes every processor to hold a transformers tokenizer. Those for MIDI and songs do not.
            self.processing_class = SimpleNamespace(save_pretrained=processor.save_pretrained, model_input_names=[None])
        try:
            return super().train(resume_from_checkpoint, *more, **named)
        finally:
            self.processing_class, self._labelled_logits = processor, None

    def training_step(self, *given: Any, **named: Any) -> Any:
        with attention_by_sample() if self._splits_packs else nullcontext():
            return super().training_step(*given, **named)

    def compute_loss(self, model: Any, inputs: Any, return_outputs: bool = False, *more: Any, **named: Any) -> Any:
        stock = super().compute_loss
        # An override, above ours or below it, may have its own use for the logits.
        methods = [getattr(method, "__func__", None) for method in (self.compute_loss, stock)]
        is_overridden = methods != [CorpusMixin.compute_loss, transformers.Trainer.compute_loss]
        if self._labelled_logits is None or return_outputs or is_overridden or not model.training:
            return stock(model, inputs, return_outputs, *more, **named)
        return self._labelled_logits.loss(
            inputs,
            lambda batch: stock(model, batch, False, *more, **named),
            lambda batch: stock(self.model, batch, False, *more, **named),
        )

    def get_eval_dataloader(self, eval_dataset: Any = None, *more: Any, **named: Any) -> DataLoader:
        rows = self.eval_dataset if eval_dataset is None else eval_dataset
        rows = self.eval_dataset[rows] if isinstance(rows, str) else rows
        with evaluating_rows(self, rows) if self._is_ours(rows) else nullcontext():
            return super().get_eval_dataloader(eval_dataset, *more, **named)

    def get_test_dataloader(self, test_dataset: Any, *more: Any, **named: Any) -> DataLoader:
        with evaluating_rows(self, test_dataset) if self._is_ours(test_dataset) else nullcontext():
            return super().get_test_dataloader(test_dataset, *more, **named)

    def log(self, logs: dict[str, float], *more: Any, **named: Any) -> None:
        # Callbacks hear of a log only after the loggers do, so their figures are added before it is sent.
        for callback in self.callback_handler.callbacks:
            if is_ours(callback) and hasattr(callback, "_add_scores"):
                callback._add_scores(logs, self.model, self.state.global_step)
        super().log(logs, *more, **named)

    def evaluation_loop(self, *given: Any, **named: Any) -> Any:
        if (model := weighted_model(self.model)) is None:
            return super().evaluation_loop(*given, **named)
        self._loss_sums = []
        output = super().evaluation_loop(*given, **named)
        output.metrics.update(loss_metrics(model, self._loss_sums, named.get("metric_key_prefix", "eval")))
        self._loss_sums = None
        return output

    def prediction_step(self, model: Any, inputs: Any, prediction_loss_only: bool, *more: Any, **named: Any) -> Any:
        if self._loss_sums is None or "labels" not in inputs or (weighted := weighted_model(self.model)) is None:
            return super().prediction_step(model, inputs, prediction_loss_only, *more, **named)
        loss, outputs, labels = super().prediction_step(model, inputs, False, *more, **named)
        # Gathering drops the rows that were repeated to fill the ranks' last batch.
        self._loss_sums.append(self.accelerator.gather_for_metrics(loss_sums(weighted, inputs, outputs)).cpu())
        return (loss, None, None) if prediction_loss_only else (loss, outputs, labels)

    def _get_num_items_in_batch(self, batches: list[Any], *more: Any, **named: Any) -> Any:
        count, model = super()._get_num_items_in_batch, weighted_model(self.model)
        if model is None or not batches or "labels" not in batches[0]:
            return count(batches, *more, **named)
        self.model_accepts_loss_kwargs = True  # around PEFT, `Trainer` asked the model inside
        return count_weights(model, batches, lambda labelled: count(labelled, *more, **named))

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
        return find_place(self, *start) if self._is_ours() else start

    def _prepare_for_training(self, *given: Any, **named: Any) -> Any:
        if not self._is_ours():
            return super()._prepare_for_training(*given, **named)
        # After an `evaluate()`, accelerate takes the model for prepared and leaves out DDP: each rank trains alone.
        if self.args.world_size > 1 and self.model_wrapped is self.model and not is_sharded(self):
            self.model._is_accelerate_prepared = False
        refuse_training_what_is_cached(self)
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

    def _is_ours(self, dataset: object = None) -> bool:
        rows = self.train_dataset if dataset is None else dataset
        return self._chosen or is_ours(rows, self.data_collator, self.model, self.callback_handler.callbacks)

    def _packs(self) -> bool:
        return any(getattr(each, "padding_free", False) for each in collators_in(self.data_collator))

    def _require(self, feature: str, is_used: object, *methods: str) -> None:
        with needing(feature):
            for method in methods if is_used else ():
                getattr(super(), method)
