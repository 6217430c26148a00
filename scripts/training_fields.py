"""The names of the fields of `TrainingArguments`, read from its source. Importing it would take many seconds."""

import ast
from importlib.util import find_spec
from pathlib import Path


def training_field_names() -> list[str]:
    """Return the names, or none if transformers is installed without that source."""
    package = find_spec("transformers")
    if package is None or package.origin is None:
        return []
    path = Path(package.origin).with_name("training_args.py")
    if not path.is_file():
        return []
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.ClassDef) and node.name == "TrainingArguments" and not node.bases:
            return [ast.unparse(each.target) for each in node.body if isinstance(each, ast.AnnAssign)]
    return []
