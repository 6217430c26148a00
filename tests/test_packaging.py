"""The wheel, and the direction of imports."""

import ast
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "core": set(),
    "builders": {"core"},
    # Parts of checks/ lie below these three layers: tests/checks/test_import_order.py holds the order by module.
    "processors": {"core", "checks"},
    "collators": {"core", "processors", "checks"},
    "preview": {"core", "processors", "collators", "checks"},
    "checks": {"core", "processors", "collators", "preview"},
    "training": {"core", "processors", "collators", "checks"},
    "recipes": {"core", "processors", "collators", "training", "checks", "builders"},
    "scripts": {"recipes", "checks", "core", "processors", "collators", "training", "preview", "builders"},
}


def sources(layer):
    return [path for path in (ROOT / layer).rglob("*") if path.is_file() and "__pycache__" not in path.parts]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, second, *_ in (f"{prefix}{alias.name}.".split(".") for alias in node.names):
                if package == "polycorpus":
                    yield second if second in MAY_IMPORT else "core"


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_one_way(layer):
    found = {(path.name, other) for path in sources(layer) if path.suffix == ".py" for other in imported_layers(path)}
    assert found and {each for each in found if each[1] not in {layer, *MAY_IMPORT[layer]}} == set()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("checkout")
    for layer in MAY_IMPORT:
        shutil.copytree(ROOT / layer, copy / layer)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=copy, check=True, capture_output=True
    )
    return next(copy.glob("dist/*.whl"))


@pytest.mark.slow
def test_the_wheel_holds_every_source_file(wheel):
    expected = {
        "polycorpus/" + path.relative_to(ROOT).as_posix().removeprefix("core/")
        for layer in MAY_IMPORT
        for path in sources(layer)
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


@pytest.mark.slow
def test_the_demo_runs_from_the_wheel_with_no_network_no_ffmpeg_and_a_broken_torchcodec(wheel, tmp_path):
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    (site / "torchcodec").mkdir()
    (site / "torchcodec/__init__.py").write_text("raise RuntimeError('Could not load libtorchcodec')")
    (site / "torchcodec-0.9.0.dist-info").mkdir()
    (site / "torchcodec-0.9.0.dist-info/METADATA").write_text(
        "Metadata-Version: 2.1\nName: torchcodec\nVersion: 0.9.0\n"
    )
    (tmp_path / "collators.py").write_text("raise RuntimeError('a file of the user shadowed ours')")
    program = "import polycorpus.scripts.cli as cli; print(cli.__file__); cli.main(['demo'])"
    settings = {
        "PYTHONPATH": str(site),
        "PATH": "",
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path / "home"),
        "OMP_NUM_THREADS": "1",
    }
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(site)) and done.stdout.count("rows kept") == done.stdout.count("loss over") == 8


def test_the_engine_imports_no_builder():
    modules = {
        node.module
        for path in (ROOT / "builders/engine").glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("polycorpus.builders.")
    }
    assert {module.split(".")[2] for module in modules} == {"engine", "corpus", "formats", "options"}
