PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench soak

run: .venv/.installed
	$(BIN)/tasklets start

test: .venv/.installed .venv/.dev
	$(BIN)/python -m compileall -q tasklet_container
	$(BIN)/pytest -n 4 --dist worksteal -q -rs $(ARGS)

lint: .venv/.installed .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv-bench/.installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

soak: .venv/.installed .venv/.dev
	$(BIN)/python -m tests.chaos.soak --store sqlite --jobs 100000 --kills 200 $(ARGS)
	$(BIN)/python -m tests.chaos.soak --store postgres --jobs 100000 --kills 200 $(ARGS)

# uv is one of the product's own requirements, and installs the rest much faster than pip.
%/bin/uv:
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --disable-pip-version-check uv

INSTALL = $(@D)/bin/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python

.venv/.installed: pyproject.toml | .venv/bin/uv
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml | .venv/.installed
	$(INSTALL) --editable '.[dev]'
	@touch $@

.venv-bench/.installed: pyproject.toml benchmarks/requirements.txt | .venv-bench/bin/uv
	$(INSTALL) --editable '.[postgres]' --requirements benchmarks/requirements.txt
	@touch $@
