PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint smoke bench soak

run: .venv/.installed
	$(BIN)/tasklets start

# Django's tests need a newer Python, which micromamba fetches. Without that, they are skipped.
test: .venv/.installed .venv/.dev $(if $(shell command -v micromamba),.venv-django/.installed)
	$(BIN)/python -m compileall -q tasklet_container
	$(BIN)/pytest -n 4 --dist worksteal -q -rs $(ARGS)

lint: .venv/.installed .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The short check, on the newest Python and with the oldest libraries that pyproject.toml allows.
# Each gets the product as users do, from a wheel.
smoke: .venv/.installed .venv-newest/bin/python
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(INSTALL_FOR_SMOKE) --python .venv-lowest/bin/python --resolution lowest-direct
	.venv-lowest/bin/python -m pytest -q tests/test_smoke.py
	$(INSTALL_FOR_SMOKE) --python .venv-newest/bin/python
	.venv-newest/bin/python -m pytest -q tests/test_smoke.py

bench: .venv-bench/.installed .venv-bench/node_modules
	.venv-bench/bin/python -m benchmarks $(ARGS)

soak: .venv/.installed .venv/.dev
	$(BIN)/python -m tests.chaos.soak --store sqlite --jobs 100000 --kills 200 $(ARGS)
	$(BIN)/python -m tests.chaos.soak --store postgres --jobs 100000 --kills 200 $(ARGS)

# uv is one of the product's own requirements, and installs the rest much faster than pip.
%/bin/uv:
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --disable-pip-version-check uv

.venv-newest/bin/python:
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv-newest --override-channels -c conda-forge python=3.14

INSTALL_FOR_SMOKE = $(BIN)/uv pip install --quiet --reinstall-package tasklet-container '.[postgres,smoke]'
INSTALL = $(@D)/bin/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python

.venv/.installed: pyproject.toml | .venv/bin/uv
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml | .venv/.installed
	$(INSTALL) --editable '.[dev]'
	@touch $@

.venv-django/.installed: pyproject.toml | .venv/bin/uv .venv-newest/bin/python
	$(BIN)/uv venv --quiet --clear --python .venv-newest/bin/python $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python --editable '.[dev-django]'
	@touch $@

.venv-bench/.installed: pyproject.toml benchmarks/requirements.txt | .venv-bench/bin/uv
	$(INSTALL) --editable '.[postgres]' --requirements benchmarks/requirements.txt
	@touch $@

.venv-bench/node_modules: | .venv-bench/.installed
	npm install --silent --no-save --no-package-lock --no-audit --no-fund --prefix $(@D) graphile-worker@0.17
