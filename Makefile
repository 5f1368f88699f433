PYTHON ?= python3
BIN := .venv/bin
# mmsegmentation's own install fails on current torch. These models need none of mmcv's compiled operators.
PEER := mmsegmentation==1.2.2 mmcv-lite==2.1.0 mmengine-lite==0.10.7 addict yapf termcolor prettytable wcwidth ftfy \
	regex platformdirs
# One pytest worker a core. tests/conftest.py gives each a single thread, and makes the groups.
WORKERS := --numprocesses logical --maxprocesses 8 --dist loadgroup
# What a GPU machine's own PyTorch environment is likely to lack. docs/devices.md lists what it must have.
BUNDLED := albumentations==2.0.8 albucore==0.0.24 simsimd stringzilla pycocotools segmentation-models-pytorch timm
GPU_PYTHON ?= 3.12
DOWNLOAD := $(PYTHON) -m pip download --quiet --only-binary=:all: --python-version $(GPU_PYTHON) \
	$(foreach glibc,2014 _2_17 _2_24 _2_27 _2_28,--platform manylinux$(glibc)_x86_64)
UNPACK := $(PYTHON) -m pip install --quiet --no-index --no-deps --no-compile --upgrade --target

.PHONY: install demo test lint parity bench test-light test-floors test-newest gpu-bundle gpu-check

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

# The tests start many processes. Where Python keeps no bytecode by itself, each would compile segkit again.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q segkit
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

# The install that docs/deployment.md describes, in a new environment.
test-light:
	$(PYTHON) -m venv --clear build/light
	build/light/bin/pip install --quiet -r requirements-light.txt
	build/light/bin/pip install --quiet --no-deps .
	build/light/bin/python -I tests/light_install.py

# The tests with each requirement at the lowest version that setup.cfg allows. pip cannot resolve that way, and uv can.
# The floors are installed twice, because the development tools lift some of them.
INSTALL_FLOORS := build/floors/bin/uv pip install --quiet --python build/floors --upgrade --resolution lowest-direct \
	-e '.[tensorboard]'
test-floors:
	$(PYTHON) -m venv --clear build/floors
	build/floors/bin/pip install --quiet uv
	$(INSTALL_FLOORS)
	build/floors/bin/uv pip install --quiet --python build/floors -e '.[dev]'
	$(INSTALL_FLOORS)
	build/floors/bin/pytest -ra $(WORKERS)

# The tests with today's newest releases: make test-newest PYTHON=python3.14
test-newest:
	$(PYTHON) -m venv --clear build/newest
	build/newest/bin/pip install --quiet -e '.[dev]'
	build/newest/bin/pytest -ra $(WORKERS)

gpu-bundle:
	rm -rf .wheels
	$(DOWNLOAD) --dest .wheels/segkit pydantic
	$(DOWNLOAD) --dest .wheels/segkit --no-deps $(BUNDLED)
	$(DOWNLOAD) --dest .wheels/peer --no-deps $(PEER)

# Offline where the bundle has been brought along, and otherwise in .venv like the other targets.
ifeq ($(wildcard .wheels .venv),.wheels)
gpu-check:
	$(UNPACK) build/bundle .wheels/segkit/*.whl
	$(UNPACK) .peer .wheels/peer/*.whl
	PYTHONPATH="$(CURDIR):$(CURDIR)/build/bundle" $(PYTHON) benchmarks/gpu_check.py $(ARGS)
else
gpu-check: .peer/installed
	$(BIN)/python benchmarks/gpu_check.py $(ARGS)
endif
