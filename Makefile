PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal
# pip does this for every install but an editable one. Without it a first command takes twice as long.
COMPILE := $(BIN)/python -m compileall -q forensics dashboard

.PHONY: run test test-slow test-all lint docs wheel

run: .venv/.run
	$(BIN)/forensics ui $(SOURCE)

test: .venv/.dev
	$(PYTEST) -m "not slow"

test-slow: .venv/.dev
	$(PYTEST) -m slow

test-all: test test-slow

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	PYTHONPATH=dashboard $(BIN)/lint-imports --no-cache

docs: .venv/.dev
	$(BIN)/python docs/generate.py

wheel: .venv/.dev
	PYTHON=$(BIN)/python bash .ci/prove-install

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	$(COMPILE)
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	$(COMPILE)
	touch $@
