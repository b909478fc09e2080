PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LEGACY_VENV ?= .venv-legacy
# TensorFlow 2.15 has wheels for Python 3.9 to 3.11.
LEGACY_PYTHON ?= $(PYTHON)

.PHONY: demo test test-programs test-fast test-legacy test-backends test-older-keras
.PHONY: lint format docs bench check-install

# make demo FILES="train.en train.de" trains on your own pair of files.
demo: $(VENV)/ready
	TF_CPP_MIN_LOG_LEVEL=2 $(BIN)/python examples/translate.py $(FILES)

test: $(VENV)/ready
	$(BIN)/python -m pytest -q -n 2 -m 'not program'

# The examples, clusters, kills, and other tests of whole processes.
test-programs: $(VENV)/ready
	$(BIN)/python -m pytest -q -n 2 -m program

# The engine and all below it, with TensorFlow made impossible to import.
ENGINE_TESTS := $(addprefix tests/,hparams io store corpus plan gather sources engine)
test-fast: $(VENV)/ready
	$(BIN)/python -m pytest -q -n 2 -m 'not program' --without-tensorflow $(ENGINE_TESTS)

# The lowest allowed version of every dependency. That TensorFlow still has estimators and loads
# tensorflow-io.
test-legacy: $(LEGACY_VENV)/ready
	$(LEGACY_VENV)/bin/python -m pytest -q -n 2 -m 'not keras3'

# The Keras tests that need no TensorFlow model, on Keras's other backends.
BACKEND_TESTS := -m any_backend tests/tf
test-backends: $(VENV)/ready
	KERAS_BACKEND=jax $(BIN)/python -m pytest -q $(BACKEND_TESTS)
	KERAS_BACKEND=torch $(BIN)/python -m pytest -q $(BACKEND_TESTS)

# Resuming a `fit` under older releases of Keras 3.
test-older-keras: $(VENV)/ready
	bash .ci/test-older-keras $(BIN)/python

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/ready
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: $(VENV)/ready
	$(BIN)/python -m mkdocs build

bench: $(VENV)/peers
	$(BIN)/python -m benchmarks $(SUITES)

check-install:
	PYTHON=$(PYTHON) bash .ci/check-install

$(VENV)/ready: setup.cfg pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

$(VENV)/peers: $(VENV)/ready benchmarks/peers.txt
	$(BIN)/python -m pip install --quiet --requirement benchmarks/peers.txt
	touch $@

$(LEGACY_VENV)/ready: setup.cfg pyproject.toml .ci/lowest-versions.txt
	$(LEGACY_PYTHON) -m venv --clear $(LEGACY_VENV)
	$(LEGACY_VENV)/bin/python -m pip install --quiet --editable '.[io,test]' \
		--constraint .ci/lowest-versions.txt
	touch $@
