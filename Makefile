# Each target makes the environment if it is missing, and installs the package again if it has changed.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PEER := $(VENV)/peer
SOURCES := $(shell find pedestrian_ext configs projects tools -name __pycache__ -prune -o -print) setup.py

# Through the environment, so that the shell never reads a folder's name as a command.
override DATA := $(value DATA)
export DATA

.PHONY: install demo test lint benchmark gpu

install: $(VENV)/installed

demo: install
	@$(BIN)/pedext demo $${DATA:+"$$DATA"}

# The workers share the cores, so a thread with nothing to do must sleep, not spin.
test: install $(PEER)
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest --numprocesses auto --maxprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: install $(PEER)
	$(BIN)/python benchmarks/training.py --peer $(PEER) $${DATA:+"$$DATA"}

# The CUDA tests, then the papers' batch sizes and a large one beside Ultralytics.
gpu: install $(PEER)
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'PyTorch finds no GPU.')"
	PEDEXT_TEST_GPU=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 \
		tests/engine/test_cuda.py tests/models/test_gpu_kernels.py
	$(BIN)/python benchmarks/training.py --peer $(PEER) --sizes 640 --batches 8 16 64 --images 1280 \
		--out gpu-benchmark.md $${DATA:+"$$DATA"}

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/dependencies: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install ".[dev]"
	@touch $@

# Not an editable install, which mim cannot find.
$(VENV)/installed: $(VENV)/dependencies $(SOURCES)
	$(BIN)/python -m pip install --quiet --no-deps --force-reinstall .
	@touch $@

# What tests and benchmarks compare with, using the environment's torch. It stays out of that environment:
# Ultralytics is AGPL, and mmdet spends a second on importing transformers wherever it finds it.
$(PEER): | $(VENV)/dependencies
	$(BIN)/python -m pip install --quiet --no-deps --target $@ \
		ultralytics==8.4.190 ultralytics-thop psutil polars polars-runtime-32 \
		transformers==5.17.0 tokenizers==0.23.3 regex typer
