"""The public surface: it is what surface.txt lists, and the manual describes all of it.

A line of surface.txt is a promise to users, so it lists only what the manual shows, and a base class's hooks once. A
signature may gain an optional argument, and its old line then still holds. Any other change needs an upgrade step in
CHANGELOG.md.
"""

import ast
import functools
import inspect
import re
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from transformers import PreTrainedModel, ProcessorMixin

import polycorpus
from polycorpus.reports import Skip
from support import codec_lms, dna, preview, runs, speech_recognition
from support.runs import KINDS

ROOT = Path(__file__).parents[1]
PROMISED = ROOT / "tests/surface.txt"
PAGES = [path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md")]
SHARED_PAGE = "\n".join((ROOT / f"docs/{name}.md").read_text(encoding="utf-8") for name in ("builders", "extending"))
# Not for users: `Trainer` looks for these.
FOR_TRAINER = {"accepts_loss_kwargs", "num_items_in_batch", "return_loss"}


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """An object of each public class, and of each class that a public function returns, by the name in the manual."""
    corpora = runs.write_corpora(tmp_path_factory.mktemp("corpora"))
    setups = {kind: runs.setup(kind, corpora) for kind in KINDS}
    collators = {kind: chosen.collator() for kind, chosen in setups.items()}
    rows = setups["dna"].load()
    recogniser = polycorpus.ASRProcessor.wrap(speech_recognition.ctc_processor(corpora))
    speaker, letters = codec_lms.toy_processor(), polycorpus.DNAProcessor()
    made = [
        *(recogniser, polycorpus.DataCollatorForASR(recogniser), speaker, polycorpus.DataCollatorForCodecLM(speaker)),
        *(polycorpus.CorpusProcessor(), polycorpus.CorpusWarning(), polycorpus.BadRecord("why")),
        *(polycorpus.Record("a", "a.wav", "a", None), polycorpus.Source("a.csv", list)),
        object.__new__(polycorpus.CorpusTrainer),
        *collators.values(),
        *filter(None, map(preview.processor_for, KINDS)),
        polycorpus.ExactResume(collators["dna"]),
        polycorpus.VariantScoreCallback({"some": dna.variant_rows()}, collators["variants"]),
        polycorpus.CorpusError(),
        setups["speech"].model(),
        setups["latents"].model(),
    ]
    return {type(each).__name__: each for each in made} | {
        **{
            name: type("Mine", (getattr(polycorpus, name),), {"kind": "dna"})(letters)
            for name in ("CorpusCollator", "SequenceCollator")
        },
        "CorpusBuilder": object.__new__(type("Mine", (polycorpus.CorpusBuilder,), {"columns": dict, "KIND": "mine"})),
        "WeightedLM": setups["dna"].model(),
        "report()": polycorpus.report(rows),
        "report().skipped[]": Skip("a.wav", "missing file"),
        "check()": polycorpus.check(setups["dna"].model(), collators["dna"], rows),
        "evaluate()": polycorpus.evaluate(setups["dna"].model(), collators["dna"].processor, rows),
        "show()": polycorpus.show(rows, collators["dna"]),
    }


class Entry(NamedTuple):
    line: str
    words: set[str]  # its name and its arguments, but for those that it has from a library's class


def is_ours(cls):
    return cls.__name__ == "Mine" or cls.__module__.startswith("polycorpus") or "_stock_class" in vars(cls)


def signature(function):
    """As users see it: no annotations and no `self`."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


def arguments(function):
    named = signature(function).parameters.values() if inspect.isroutine(function) else ()
    return {each.name for each in named if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}


def library_base(cls):
    return next(each for each in cls.__mro__ if not is_ours(each))


def members(name, example):
    """What it adds to the library's class that it derives from, and the methods that it defines anew."""
    base = library_base(type(example))
    stock = base(example.config) if issubclass(base, PreTrainedModel) else base() if base is torch.nn.Module else base
    inherited = {*dir(stock), *["chat_template"] * (base is ProcessorMixin and name != "VisionChatProcessor")}
    defined = {each for cls in type(example).__mro__ if is_ours(cls) for each in vars(cls)}
    for member in sorted({*dir(example)} - (inherited - defined)):
        if member.startswith(("_", "on_")) and member != "__call__":  # a callback's events are `Trainer`'s
            continue
        value, words = getattr(example, member), {member} - inherited - {"__call__"}
        if inspect.isroutine(value):
            theirs = [arguments(getattr(cls, member, None)) for cls in base.__mro__ if member != "__call__"]
            words |= arguments(value).difference(*theirs)
            yield Entry(f"{name}.{member}{signature(value)}", words)
        elif words:
            yield Entry(f"{name}.{member}", words)


@pytest.fixture(scope="module")
def surface(examples):
    entries = [entry for name, example in examples.items() for entry in members(name, example)]
    for name in polycorpus.__all__:
        public, inherited = getattr(polycorpus, name), set()
        if inspect.isclass(public):
            assert name in examples, f"add a {name} to `examples`"
            public, inherited = public.__init__, arguments(library_base(public).__init__)
        entries.append(Entry(f"{name}{signature(public)}", {name, *arguments(public)} - inherited))
    return sorted(entries)


def parameters(line):
    return ast.parse(f"def f{line[line.index('(', len(name_of(line))) :]}: ...").body[0].args


def name_of(line):
    return re.match(r"(\w+(\(\)(?=\.))?|\[\]|\.)+", line)[0]


def still_holds(promised, now):
    """Whether every call of the promised signature means the same today."""
    if name_of(promised) == promised or name_of(now) == now:
        return promised == now
    old, new = parameters(promised), parameters(now)

    def defaults_of(args):
        defaults = [None] * (len(args.args) - len(args.defaults)) + args.defaults + args.kw_defaults
        names = [each.arg for each in args.args + args.kwonlyargs]
        return {name: default and ast.unparse(default) for name, default in zip(names, defaults, strict=True)}

    in_order = [each.arg for each in new.args[: len(old.args)]] == [each.arg for each in old.args]
    same = all(
        name in defaults_of(new) and default in (None, defaults_of(new)[name])
        for name, default in defaults_of(old).items()
    )
    optional = all(default for name, default in defaults_of(new).items() if name not in defaults_of(old))
    return (
        in_order and same and optional and bool(new.vararg) >= bool(old.vararg) and bool(new.kwarg) >= bool(old.kwarg)
    )


def test_a_changed_signature_holds_only_if_it_adds_optional_arguments():
    changes = [
        "f(a, b=1, *, c=2)",
        "f(a, b=1, c=2)",
        "f(a, b=2)",
        "f(b=1, *, a)",
        "f(a, b=1, *, c)",
        "f(a, *, b=1)",
        "f",
    ]
    assert [still_holds("f(a, b=1)", each) for each in changes] == [True, True, False, False, False, False, False]


def listed(surface, examples):
    """The lines that the manual shows, without those that a public base class has too."""
    lines = {entry.line for entry in surface}
    for line in sorted(lines):
        owner, dot, member = name_of(line).partition(".")
        bases = type(examples[owner]).__mro__[1:] if dot and owner in examples else ()
        is_inherited = any(base.__name__ + line[len(owner) :] in lines for base in bases if base.__name__ != owner)
        name = member.rpartition(".")[2]
        is_shown = name in ("", "__call__") or name in described(owner.removesuffix("()")) - FOR_TRAINER
        if is_shown and not is_inherited:
            yield line


def test_it_is_what_was_promised(surface, examples):
    promised, now = PROMISED.read_text().splitlines(), {name_of(line): line for line in listed(surface, examples)}
    assert sorted(now.keys() - set(map(name_of, promised))) == []
    assert [line for line in promised if not still_holds(line, now.get(name_of(line), ""))] == []


@functools.cache
def described(name):
    """The words that stand as code on the pages that speak of `name`, or on the page of all that is shared."""
    text = "\n".join([SHARED_PAGE, *(page for page in PAGES if re.search(rf"\b{name}\b", page))])
    return set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))


def test_the_manual_describes_all_of_it(surface):
    missing = [(line, words - described(re.match(r"\w+", line)[0]) - FOR_TRAINER) for line, words in surface]
    assert [f"{line}: {sorted(words)}" for line, words in missing if words] == []


def test_the_package_shows_nothing_else():
    assert [name for name in dir(polycorpus) if not name.startswith("_")] == polycorpus.__all__
    # Importing a module sets it on the package, where it would hide a public function of its name.
    assert {path.stem for path in ROOT.glob("core/*")} & {*polycorpus.__all__} == set()
