PYTHON ?= python3
BIN := .venv/bin
# mmsegmentation's own install fails on current torch. These models need none of mmcv's compiled operators.
PEER := mmsegmentation==1.2.2 mmcv-lite==2.1.0 mmengine-lite==0.10.7 addict yapf termcolor prettytable wcwidth ftfy \
	regex platformdirs
# One pytest worker a core. tests/conftest.py gives each a single thread, and makes the groups.
WORKERS := --numprocesses logical --maxprocesses 8 --dist loadgroup

.PHONY: install demo test lint parity bench

install: .venv/installed

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@

.peer/installed: | .venv/installed-dev
	$(BIN)/pip install --quiet --no-deps --upgrade --target .peer $(PEER)
	touch $@

demo: .venv/installed
	$(BIN)/segkit train demo --data datasets/scenes --out runs/demo --resume
	$(BIN)/segkit predict runs/demo datasets/scenes/val --out runs/demo/predictions

test: .venv/installed-dev
	$(BIN)/pytest -ra $(WORKERS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

parity: .peer/installed
	$(BIN)/pytest -m parity $(WORKERS)

bench: .peer/installed
	$(BIN)/python benchmarks/versus.py $(ARGS)
