PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal
SITE := NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict
LOWEST ?= .venv-lowest
ARM ?= .venv-arm

# Installing leaves bytecode to the first import. Without it, each new process waits 7 s longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-lowest test-arm docs benchmark

demo: .venv/.core
	$(BIN)/jaxbandit run jaxbandit/examples/demo.toml --out out/demo --log y

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(SITE)
	$(PYTEST) --quick-compile

test-slow: .venv/.dev
	$(PYTEST) --thorough -m optimised
	$(PYTEST) --thorough -m "thorough and not optimised" --quick-compile

# TESTS=tests/cli runs a part of the suite.
test-lowest: $(LOWEST)/.dev
	$(LOWEST)/bin/python -m pytest --quick-compile $(TESTS)

# Linux on 64-bit ARM, emulated. It needs Debian's apt, but not root.
test-arm: $(ARM)/python
	$(ARM)/python -m pytest --quick-compile $(or $(TESTS),tests/backends/native/test_host.py)

# Open out/site/index.html.
docs: .venv/.docs
	$(SITE)

benchmark: .venv/.bench
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@

# Each ">=" of pyproject.toml becomes "==", so a floor that cannot be installed fails here.
$(LOWEST)/.dev: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	grep -oE '"[a-z][^" ]*>=[0-9.]+"' $< | sed -E 's/"|\[.*\]|!=.*,//g; s/>=/==/' > $(LOWEST)/floors.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/floors.txt --editable ".[dev]"
	touch $@

$(ARM)/python: pyproject.toml tests/emulate_arm.sh
	PYTHON=$(PYTHON) tests/emulate_arm.sh $(ARM)
