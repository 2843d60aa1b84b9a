PYTHON ?= python3
NPROC ?= 1
CONFIG ?= configs/quickstart.yaml
SWEEP ?= lab
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: train test lint bench ablate gpu-check install

# For example: make train NPROC=2 ARGS="run.seed=3 run.dir=runs/seed3"
# The dry run comes first because torchrun would bury a message about bad input under its own traceback.
# On a signal torchrun waits this many seconds for the run to save.
train: export TORCH_ELASTIC_SHUTDOWN_TIMEOUT ?= 600
train: install
	$(BIN)/python train.py --dry-run --config $(CONFIG) $(ARGS)
	$(BIN)/torchrun --standalone --nproc-per-node $(NPROC) --signals-to-handle SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1 \
		train.py --config $(CONFIG) $(ARGS)

test: install
	$(BIN)/pytest $(ARGS)

# mypy reaches verifiers/ and data/ through care/, and ruff reaches them directly.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --package care --package benchmarks --package examples --module train --module eval

bench: .venv/bench-installed
	$(BIN)/python -m benchmarks.run $(ARGS)

# For example: make ablate SWEEP=mine.yaml ARGS="--ranks 8"
ablate: install
	$(BIN)/python -m care.ablate --sweep $(SWEEP) $(ARGS)

# For example: make gpu-check NPROC=8 MODEL=path/to/weights ARGS="memory.recompute=false"
# One process goes without torchrun, whose traceback would bury the verdict.
gpu-check: install
	$(BIN)/$(if $(filter 1,$(NPROC)),python,torchrun --standalone --nproc-per-node $(NPROC)) \
		-m benchmarks.gpu_check $(if $(MODEL),--model "$(MODEL)") $(ARGS)

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[dev]'
	touch $@

.venv/bench-installed: .venv/installed
	$(INSTALL) --editable '.[bench]'
	touch $@
