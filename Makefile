PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/pip install --quiet
PYTEST := $(BIN)/pytest -q -n 2 --dist worksteal

.PHONY: demo test test-slow lint

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow"

# The tests that kill real servers and workers, drive a browser, install the wheel, run the docs, or need PyTorch.
test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[server,bench]"
	$(BIN)/python -m compileall -q tunewright
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	$(BIN)/python -m compileall -q tunewright
	touch $@ $(VENV)/.installed
