PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint pytest browser release

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/evergrow demo

# Compiling every installed module takes minutes, so Python compiles and keeps only those that the tests import.
unexport PYTHONDONTWRITEBYTECODE

test: .venv/.installed-dev
	$(MAKE) -j 2 lint pytest

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

browser: .venv/.installed-dev
	.ci/browser

pytest: browser
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

release:
	.ci/release

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile --editable '.[dev]'
	touch $@ .venv/.installed
