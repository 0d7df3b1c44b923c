PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint peers

demo: .venv/installed
	$(BIN)/python benchmarks/run.py demo

test: .venv/installed
	$(BIN)/pytest -q -n 2 -m "not exhaustive"

# Adds parity for all 50 Meta-World classes, every agent on every family, installs and Ray.
test-all: .venv/installed
	$(BIN)/pip install -q -c constraints.txt ray
	$(BIN)/pytest -q -n 2 -m "$(SELECT)"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# What benchmarks/speed.py compares against, in an environment of its own.
peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -c constraints.txt torch metaworld envpool==1.2.5 sb3-contrib==2.9.2 higher==0.2.1

.venv/installed: pyproject.toml setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@
