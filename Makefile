# Each target sets up its own environment in .venv. Linux, Python 3.11 or later, and a C compiler are needed.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test lint bench report

demo: $(VENV)/.ready
	$(BIN)/python examples/demo.py
	$(BIN)/python examples/graph_api.py

test: lint
	$(BIN)/lit --succinct --verbose tests/lit
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 8 $(PYTEST_ARGS)

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright --pythonpath $(BIN)/python

bench: $(VENV)/.ready
	$(BIN)/python benchmarks/run.py $(BENCH_ARGS)

report: $(VENV)/.ready
	$(BIN)/python benchmarks/report.py

# cuDNN's two wheels overwrite each other, so the extra follows the CUDA that torch was built for.
$(VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)'
	cuda=$$($(BIN)/python -W ignore -c 'import torch; print((torch.version.cuda or "12")[:2])') && \
		$(BIN)/pip install --quiet --editable ".[test,cu$$cuda]"
	touch $@
