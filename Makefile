PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint bench dist fuzz-reader fuzz-models

demo: .venv/base
	$(BIN)/jitcore demo

test: .venv/test
	$(BIN)/pytest -n auto

test-all: .venv/test
	$(BIN)/pytest -n auto -m ""

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/bench
	$(BIN)/python -m bench $(ARGS)

dist: .venv/dist
	$(BIN)/python -m build

fuzz-reader: .venv/fuzz
	$(BIN)/python -m tests.fuzz.reader build/corpus -artifact_prefix=build/ -max_total_time=1800 $(ARGS)

fuzz-models: .venv/test
	$(BIN)/python -m tests.fuzz.runner --findings build/findings $(ARGS)

# Each file marks a set of packages as installed.
.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/fuzz: .venv/test
.venv/lint .venv/bench .venv/dist .venv/fuzz: .venv/base
	$(BIN)/pip install --quiet --editable ".[$(@F)]"
	touch $@

# Without an OpenCL driver, PoCL comes from a wheel where there is one, and otherwise from the system's packages.
HAS_OPENCL := $(BIN)/python -c "import pyopencl; pyopencl.get_platforms()" 2>/dev/null
.venv/test: .venv/base
	$(BIN)/pip install --quiet --editable ".[test]"
	$(HAS_OPENCL) || $(BIN)/pip install --quiet --editable ".[pocl]"
	$(HAS_OPENCL) || { echo "The tests need an OpenCL driver, such as Debian's pocl-opencl-icd."; exit 1; }
	touch $@
