PYTHON ?= python3
BIN := .venv/bin

.PHONY: serve test lint bench gpu

serve: .venv/installed-core
	$(BIN)/colorfast serve $(ARGS)

test: .venv/installed-dev .venv/kserve/installed
	$(BIN)/pytest $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.servers $(ARGS)

# The two FAISS wheels overwrite each other, and an extra cannot take a dependency away.
gpu: .venv/installed-core .venv/installed-gpu
	$(BIN)/pip uninstall --yes faiss-cpu faiss-gpu
	$(BIN)/pip install 'faiss-gpu>=1.14'

.venv/installed-gpu: EXTRAS := [gpu]
.venv/installed-dev: EXTRAS := [dev]
.venv/installed-bench: EXTRAS := [dev,bench]
.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.$(EXTRAS)'
	touch $@

# The tests call the server with kserve's client, which needs an older protobuf than Triton's does.
.venv/kserve/installed: | $(BIN)/pip
	$(PYTHON) -m venv .venv/kserve
	.venv/kserve/bin/pip install --no-compile 'kserve>=0.21'
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
