PYTHON ?= python3
BIN := .venv/bin

.PHONY: serve test lint bench

serve: .venv/installed-core
	$(BIN)/colorfast serve $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.servers $(ARGS)

.venv/installed-dev: EXTRAS := [dev]
.venv/installed-bench: EXTRAS := [dev,bench]
.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.$(EXTRAS)'
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
