PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Offline, since importing bitsandbytes asks the Hub for a kernel on some CPUs.
PYTEST := HF_HUB_OFFLINE=1 $(BIN)/python -m pytest -q -n 2 --dist loadfile

.PHONY: demo test test-slow test-gpu lint benchmark

demo: $(VENV)/installed
	$(BIN)/polycorpus demo

test: $(VENV)/installed-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/installed-dev
	$(PYTEST) -m slow

# The recipes at real sizes run on the first visible GPU.
test-gpu: $(VENV)/installed-dev
	@$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("make test-gpu needs a CUDA GPU, and torch finds none. make test-slow runs the same code at tiny size on the CPU.")'
	HF_HUB_OFFLINE=1 $(BIN)/python -m pytest -q tests/training/test_devices.py tests/builders/engine/test_device_workers.py -k "reach_the_gpu or every_gpu"
	first="$${CUDA_VISIBLE_DEVICES:-0}"; CUDA_VISIBLE_DEVICES="$${first%%,*}" HF_HUB_OFFLINE=1 POLYCORPUS_TEST_GPU=1 $(BIN)/python -m pytest -q tests/gpu

# mypy cannot follow the package-dir mapping, so it checks an installed copy.
lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/pip install --quiet --no-deps --target build/typed .
	cd build/typed && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache polycorpus
	rm -rf build

benchmark: $(VENV)/installed-dev
	$(BIN)/python benchmarks/run.py

# On an older Python, pip searches for many minutes instead of refusing.
$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11, 4) or sys.exit("Needs Python 3.11.4 or later: set PYTHON to one.")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[acestep]"
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/installed
