PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/.installed
	$(BIN)/intarsia demo

test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs the data and the peer's scripts in ../shared, and installs Ultralytics: see docs/benchmarks.md.
bench: .venv/.installed-bench
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/few_labels.py
	$(BIN)/python benchmarks/labelling.py
	$(BIN)/python benchmarks/decisions.py
	$(BIN)/python benchmarks/predicting.py
	$(BIN)/python benchmarks/resolution.py
	$(BIN)/python benchmarks/evaluating.py
	$(BIN)/python benchmarks/checking.py
	$(BIN)/python benchmarks/loading.py
	$(BIN)/python benchmarks/networks.py
	$(BIN)/python benchmarks/wide.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e ".[$*]"
	touch $@
