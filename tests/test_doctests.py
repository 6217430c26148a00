"""Every example in a docstring of the package."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ("core", "builders", "processors", "collators", "training", "preview", "scripts")
WITH_EXAMPLES = {
    path.relative_to(ROOT).as_posix(): count
    for folder in FOLDERS
    for path in sorted((ROOT / folder).rglob("*.py"))
    if (count := path.read_text(encoding="utf-8").count(">>> "))
}


@pytest.mark.parametrize("source", WITH_EXAMPLES)
def test_the_examples_hold(source):
    module = import_module("polycorpus." + source.removeprefix("core/").removesuffix(".py").replace("/", "."))
    # The count shows an example that doctest does not find, as in a nested function.
    assert doctest.testmod(module) == (0, WITH_EXAMPLES[source])
