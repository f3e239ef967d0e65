VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin

.PHONY: serve test lint bench gpu test-image constraints

serve: .venv/installed-core
	$(BIN)/colorfast serve $(ARGS)

test: .venv/installed-dev .venv/kserve/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.servers $(ARGS)

# A library's CPU and GPU wheels overwrite each other, and an extra cannot take a dependency away.
gpu: .venv/installed-core .venv/installed-gpu
	$(BIN)/pip uninstall --yes faiss-cpu onnxruntime --requirement docker/gpu-wheels.txt
	$(BIN)/pip install --requirement docker/gpu-wheels.txt

# As root, with buildah and debootstrap.
test-image: .venv/installed-dev
	$(BIN)/pytest tests/deployment/image.py $(ARGS)

# Pins that still fit are kept. ARGS=--upgrade moves them all.
constraints: | $(BIN)/pip
	$(BIN)/pip install uv
	$(BIN)/uv pip compile pyproject.toml docker/gpu-wheels.txt --extra gpu --extra grpc --quiet $(ARGS) \
		--output-file docker/constraints.txt --no-header --no-annotate \
		--python-version $(VERSION) --python-platform x86_64-manylinux_2_39

.venv/installed-gpu: EXTRAS := [gpu]
.venv/installed-dev: EXTRAS := [dev]
.venv/installed-bench: EXTRAS := [dev,bench]
.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.$(EXTRAS)'
	touch $@

# The tests call the server with kserve's client, which needs an older protobuf than Triton's does.
# Its package stops at Python 3.13, but its client runs on ours.
.venv/kserve/installed: | $(BIN)/pip
	$(PYTHON) -m venv .venv/kserve
	.venv/kserve/bin/pip install --no-compile --ignore-requires-python 'kserve>=0.21'
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
