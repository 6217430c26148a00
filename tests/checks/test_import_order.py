"""Imports point one way, though processors and collators use parts of checks/, and `check` uses them."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[2]
# A module may import those that come before it. Each belongs to the longest of these names that it starts with.
ORDER = ("checks.trial", "processors", "checks.packing", "collators", "training", "preview", "checks", "preview.show")


def rank(module):
    names = [name for name in ORDER if f"{module}.".startswith(f"{name}.")]
    return ORDER.index(max(names, key=len)) if names else -1


def imported_modules(node):
    """Imports that are only for annotations never run."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import | ast.ImportFrom):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        names = (prefix + alias.name for alias in node.names)
        yield from (name.removeprefix("polycorpus.") for name in names if name.startswith("polycorpus."))
    for child in ast.iter_child_nodes(node):
        yield from imported_modules(child)


def test_each_module_imports_only_those_before_it():
    paths = [path for layer in {name.split(".")[0] for name in ORDER} for path in (ROOT / layer).rglob("*.py")]
    imports = {
        (".".join(path.relative_to(ROOT).with_suffix("").parts), imported)
        for path in paths
        for imported in imported_modules(ast.parse(path.read_text()))
    }
    assert any(rank(imported) == 0 < rank(module) for module, imported in imports)
    assert {(module, imported) for module, imported in imports if rank(imported) > rank(module)} == set()
