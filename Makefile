PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint pytest core browser release

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/evergrow demo

# Compiling every installed module takes minutes, so Python compiles and keeps only those that the tests import.
unexport PYTHONDONTWRITEBYTECODE

test: .venv/.installed-dev
	$(MAKE) -j 2 lint core pytest

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

browser: .venv/.installed-dev
	.ci/browser

# The browser tests mostly wait, so three workers keep two cores busy.
pytest: browser
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist worksteal

# A plain install, which has no PyTorch, must do all that the README promises of it.
core: .venv-core/.installed
	.venv-core/bin/pytest --confcutdir tests/core tests/core/without_pytorch.py

release:
	.ci/release

.venv-core/.installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-core
	.venv-core/bin/pip install --no-compile --editable . pytest
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile --editable '.[dev]'
	touch $@ .venv/.installed
