PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
WITH_NODE := PATH="$(CURDIR)/.interop/node/bin:$$PATH"
NODE_IS_RECENT := const [a, b] = process.versions.node.split("."); process.exit(+(a * 100 + +b < 2219))

.PHONY: demo test interop frameworks proof lint bench site

demo: .venv/.installed
	$(BIN)/complexmcp demo

test: .venv/.installed-dev
	$(BIN)/pytest -q -n auto --ignore tests/interop --ignore tests/frameworks

interop: .venv/.installed-dev
	$(MAKE) --no-print-directory -j 2 .interop/.installed .venv-mcp1/.installed
	$(WITH_NODE) $(BIN)/pytest -q -n auto tests/interop

# Without cached bytecode, each start of CrewAI takes several times as long.
frameworks: .venv-frameworks/.installed .venv-crewai/.installed
	PYTHONDONTWRITEBYTECODE= .venv-frameworks/bin/pytest -q -n auto tests/frameworks

proof: .venv/.installed-dev
	COMPLEXMCP_TASKS=106 COMPLEXMCP_SEEDS=200 $(BIN)/pytest -q -n auto -rP \
		tests/test_feasibility.py tests/tasks/test_every_recipe.py tests/servers_sim/test_conventions.py
	COMPLEXMCP_SEEDS=4 $(BIN)/pytest -q -n auto tests/jobs/test_every_job.py -k each_skill
	COMPLEXMCP_SEEDS=50 $(BIN)/pytest -q -n auto tests/processes/test_reference_diagrams.py

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed .venv-are/.installed
	$(BIN)/python benchmarks/compare.py --are-python .venv-are/bin/python

site: .venv-site/.installed
	.venv-site/bin/mkdocs build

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

.venv-site/.installed: Makefile
	$(PYTHON) -m venv .venv-site
	.venv-site/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
		mkdocs==1.6.1 mkdocs-material==9.8.3
	touch $@

# The conformance suite and MCP Inspector need Node 22.19.
.interop/.installed: tests/interop/package.json
	mkdir -p .interop
	$(WITH_NODE) node -e '$(NODE_IS_RECENT)' \
		|| micromamba create --quiet --yes --prefix ./.interop/node -c conda-forge nodejs=26.10 \
		|| { echo "make interop needs Node 22.19 or later, or micromamba to install it" >&2; exit 1; }
	cp $< .interop/
	cd .interop && $(WITH_NODE) npm install --ignore-scripts --no-audit --no-fund --no-update-notifier
	touch $@

.venv-mcp1/.installed: Makefile
	$(PYTHON) -m venv .venv-mcp1
	.venv-mcp1/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
		mcp==1.30.0 mcp-server-sqlite==2025.4.25
	touch $@

# The frameworks bring some 250 packages, which uv installs in seconds.
.venv-uv/.installed:
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet --disable-pip-version-check uv==0.13.15
	touch $@

# AutoGen needs an older protobuf than the one that development uses.
.venv-frameworks/.installed: tests/frameworks/requirements.txt pyproject.toml constraints.txt | .venv-uv/.installed
	$(PYTHON) -m venv --clear --without-pip $(@D)
	grep -v '^protobuf==' constraints.txt > $(@D)/constraints.txt
	.venv-uv/bin/uv pip install --quiet -p $(@D) -c $(@D)/constraints.txt -r $< -e '.[testing]' pytest-xdist
	touch $@

.venv-crewai/.installed: tests/frameworks/requirements-crewai.txt | .venv-uv/.installed
	$(PYTHON) -m venv --clear --without-pip $(@D)
	.venv-uv/bin/uv pip install --quiet -p $(@D) -r $<
	touch $@
