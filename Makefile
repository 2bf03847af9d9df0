PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test-quick test test-gpu lint

demo: .venv/installed
	$(BIN)/multihead demo

test-quick: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile

test-gpu: export MULTIHEAD_GPU = 1
test-gpu: .venv/installed-dev
	$(BIN)/python -c "import sys; from multihead.engine import devices; sys.exit(0 if devices.gpu_count() else 'Paddle sees no GPU. Run multihead doctor.')"
	$(BIN)/pytest -q tests/gpu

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
