PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test proof lint bench

demo: .venv/.installed
	$(BIN)/complexmcp demo

test: .venv/.installed-dev
	$(BIN)/pytest -q -n auto

proof: .venv/.installed-dev
	COMPLEXMCP_TASKS=106 COMPLEXMCP_SEEDS=200 $(BIN)/pytest -q -n auto -rP \
		tests/test_proof.py tests/tasks/test_every_recipe.py

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed .venv-are/.installed
	$(BIN)/python benchmarks/compare.py --are-python .venv-are/bin/python

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e '.[dev]'
	touch $@ .venv/.installed

# ARE pins its own versions of our dependencies, so it gets an environment to itself.
.venv-are/.installed:
	$(PYTHON) -m venv .venv-are
	.venv-are/bin/python -m pip install --quiet meta-agents-research-environments==1.2.0
	touch $@
