"""`CorpusTrainer`, and the one wrap of `Trainer.__init__` that gives its mixin to the stock class and to subclasses."""

import functools
import inspect
import os
from types import ModuleType
from typing import Any

import transformers  # not `Trainer` itself: importing that calls `install`, which must be defined by then

from polycorpus.training.checks import refuse_misuse_of_sft, refuse_smoothing_for_songs
from polycorpus.training.mixin import CorpusMixin
from polycorpus.training.ownership import is_ours, needing


def install(module: ModuleType) -> None:
    """Wrap `Trainer.__init__`. `import polycorpus` has this run as soon as `transformers.trainer` is imported."""
    init = module.Trainer.__init__

    @functools.wraps(init)
    def wrapped(trainer: "transformers.Trainer", *positional: Any, **named: Any) -> None:
        given = dict(zip(inspect.signature(init).parameters, (trainer, *positional), strict=False)) | named
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and is_ours(*given.values()):
            _join_cpu_ranks(given.get("args"))
        refuse_smoothing_for_songs(given.get("model"), given.get("args"))
        init(trainer, *positional, **named)
        if is_ours(*given.values(), trainer.model):
            _give_mixin(trainer)
            refuse_misuse_of_sft(trainer)

    module.Trainer.__init__ = wrapped


class CorpusTrainer(CorpusMixin, transformers.Trainer):
    """`Trainer`, with the same arguments, for streams, several ranks, exact resume and our models' losses."""


def _give_mixin(trainer: object) -> None:
    if not isinstance(trainer, CorpusMixin):
        stock: type = type(trainer)
        trainer.__class__ = _with_mixin(stock)


@functools.cache
def _with_mixin(stock: type) -> type:
    """Return the class with the mixin just above `Trainer`: a subclass's overrides win, and `super()` reaches ours."""
    bases = (CorpusTrainer,) if stock is transformers.Trainer else (stock, CorpusTrainer)
    namespace = {
        "__module__": stock.__module__,
        "__qualname__": stock.__qualname__,
        # Pickle would look the class up by its name, and find the stock one.
        "__reduce__": lambda self: (_blank, (stock,), vars(self)),
        "_was_requested": False,
    }
    return type(stock.__name__, bases, namespace)


def _blank(stock: type) -> CorpusTrainer:
    return object.__new__(_with_mixin(stock))


def _join_cpu_ranks(args: transformers.TrainingArguments | None) -> None:
    """Start the process group of a torchrun launch with no GPU, where each process would else train on every row."""
    if args is not None and args.world_size == 1 and args.device.type == "cpu":
        args.use_cpu = True
        args.dataloader_pin_memory = False
        with needing("Joining CPU ranks without use_cpu=True"):
            del args._setup_devices  # a cached property
        _ = args.device  # reads it again, which starts the process group
