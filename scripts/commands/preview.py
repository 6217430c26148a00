"""`polycorpus preview`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from polycorpus.errors import OptionError
from polycorpus.families.base import resolve
from polycorpus.options import option, options_of
from polycorpus.recipes.corpora import load_processor
from polycorpus.registry import builder_class
from polycorpus.scripts.commands.check import set_up
from polycorpus.scripts.common import add_build_flags, command_parser, corpora_of, take_kind
from polycorpus.scripts.flags import Flag, Form
from polycorpus.scripts.parser import Parser
from polycorpus.scripts.run_flags import choose_recipe, parse_run

if TYPE_CHECKING:
    from polycorpus.preview.page import Preview

_DESCRIPTION = "Write one HTML page of what the model will see and be trained on, drawn from real collated batches."
_MODEL_HELP = "set up as `polycorpus train` does, with its flags, and add what the check finds; so does --config"
_STAND_IN_FIX = "Lengths and tokens will differ with your model: give --processor its Hub name or folder."
_PAGE = "the page"


@dataclass(kw_only=True)
class PageOptions:
    out: str = option("preview.html", "where to write it")
    batch_size: int = option(8, "rows a batch", minimum=1)
    max_rows: int = option(5000, "check at most so many rows of each split", minimum=1)
    max_seconds: float = option(20, "check for at most so many seconds")
    preview_seed: int = option(0, "another number draws other rows", minimum=0)

    def limits(self) -> dict[str, Any]:
        """Return the arguments of `show`, checked before the build."""
        from polycorpus.preview.splits import check_limits

        limits: dict[str, Any] = {"batch_size": self.batch_size, "max_rows": self.max_rows}
        limits |= {"max_seconds": self.max_seconds, "seed": self.preview_seed}
        check_limits(**limits)
        return limits


def main(argv: Sequence[str] | None = None) -> None:
    parser = command_parser("preview", _DESCRIPTION, argv)
    parser.add_options(PageOptions, _PAGE)
    kind = take_kind(parser)
    has_model, has_processor = bool(parser.peek("model")), bool(parser.peek("processor"))
    if has_model and has_processor:
        raise OptionError("With --model the page uses that model's processor, as training does: drop --processor.")
    is_of_a_run = has_model or (parser.config is not None and not has_processor)
    preview = _of_a_run(parser, kind) if is_of_a_run and not parser.wants_help else _without_a_model(parser, kind)
    path = preview.save(parser.options(PageOptions).out)
    print(json.dumps({"out": str(path), **preview.summary}) if parser.value("json") else f"{preview}\nWrote {path}")


def _of_a_run(parser: Parser, kind: str) -> "Preview":
    run = parse_run(parser, *choose_recipe(parser, kind), will_train=False)
    limits = parser.options(PageOptions).limits()
    from polycorpus.preview.show import show
    from polycorpus.training.ranks.sharded import computing_as

    model, collator, rows = set_up(run)
    with computing_as(run.arguments):
        return show(rows, collator, model=model, **limits)


def _without_a_model(parser: Parser, kind: str) -> "Preview":
    family = add_build_flags(parser, kind)
    parser.add_options(PageOptions, _PAGE)  # again, to win over a builder's option of the same name
    parser.add(Flag("model", help=_MODEL_HELP, title=_PAGE))
    if family is not None:
        parser.add_options(family.options, "the collator", list_form=Form.REPEATED)
    parser.parse()
    if family is None:
        raise OptionError(f"No family of models is registered for {kind}: give `register` a collator.")
    limits, options = parser.options(PageOptions).limits(), parser.values(family.options)
    corpora, source = corpora_of(parser, kind), parser.value("processor")
    from polycorpus.preview.show import show

    notes = []
    if source is None and family.stand_in:
        processor, note = resolve(family.stand_in)()
        notes.append(f"This page uses a stand-in processor: {note}. {_STAND_IN_FIX}")
        collator = family.make_collator(processor, **options)
        data = corpora.load_each(corpora.build, processor)  # plain rows: nothing that a stand-in made is cached
    else:
        processor = load_processor(kind, source or "default", family.name)
        # As in the recipe, an option that the builder has too, such as speech's max_length, goes to both.
        builders = {field.name for field, _ in options_of(builder_class(kind).OPTIONS)}
        collator = family.make_collator(processor, **options)
        data = corpora.load(processor, **{name: value for name, value in options.items() if name in builders})
    preview = show(data, collator, **limits)
    preview.summary["notes"][:0] = notes
    return preview
