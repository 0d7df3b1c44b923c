PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint docs peers gpu

demo: .venv/installed
	$(BIN)/python benchmarks/run.py demo

test: .venv/installed
	$(BIN)/pytest -q -n 2 -m "not exhaustive"

# Adds parity for all 50 Meta-World classes, every agent on every family, installs, Ray, the manual's
# code, and the tests of users' environments again with real workers.
test-all: .venv/installed
	$(BIN)/pip install -q -c constraints.txt ray
	$(BIN)/pytest -q -n 2 -m "$(SELECT)"
	TEST_WORKERS=2 $(BIN)/pytest -q -n 2 tests/test_user_environments.py tests/test_environment_output.py tests/test_identity.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The manual as a web site, in site/. Any warning, such as a broken link, fails it.
docs: .venv/installed
	$(BIN)/mkdocs build --strict

# On a machine with a GPU: the CUDA tests, and then every agent's learner on it and on the CPU.
gpu: .venv/installed
	$(BIN)/pytest -q tests/test_devices.py
	$(BIN)/python benchmarks/scaling.py gpu

# What benchmarks/speed.py and commands.py compare against, in an environment of its own.
peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -c constraints.txt torch metaworld envpool==1.2.5 sb3-contrib==2.9.2 higher==0.2.1

.venv/installed: pyproject.toml setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	$(BIN)/pip install -q -c constraints.txt --no-deps dm-control  # its labmaze has no build for 3.14
	touch $@
