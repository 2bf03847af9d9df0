PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test-quick test test-cpu test-device test-gpu lint

demo: .venv/installed
	$(BIN)/multihead demo

test-quick: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

# Paddle finds its devices as it is imported, so the device tests need a process of their own.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q multihead readers backbones heads
	$(MAKE) -j 2 test-cpu test-device

test-cpu: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile

test-device: .venv/installed-dev
	$(BIN)/pytest -q -rfEs -p no:cacheprovider tests/gpu

# This uses the active environment, or that of PYTHON=..., which must have a Paddle that sees your cards.
test-gpu:
	$(PYTHON) -c "import paddle; exit(paddle.get_device() == 'cpu' and 'This Paddle sees no card. See docs/devices.md.')"
	$(PYTHON) -m pip install -e ".[onnx]" pytest
	$(PYTHON) -m pytest -q -rs tests/gpu

docs: .venv/installed-dev
	$(BIN)/python -m docs.make_api

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.py pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: setup.py pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e ".[all,dev]"
	touch $@ .venv/installed
