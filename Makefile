PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# setuptools prints a banner for every editable install, even with --quiet.
INSTALL := PYTHONWARNINGS='ignore:Editable installation' \
  $(BIN)/python -m pip install --quiet $(PIP_FLAGS) --constraint constraints.txt

# What `make test-core` runs: the formats, a build's guarantees, the decoders and the commands.
# test_cli.py kills a worker and a launcher; the kill at every point costs too much for this list.
CORE := tests/test_imports.py tests/test_offline.py tests/transforms/decode \
  tests/shardmill/media/audio \
  $(patsubst %,tests/shardmill/test_%.py,permutation pickles rows shards) \
  $(patsubst %,tests/shardmill/formats/test_%.py,features formats) \
  $(patsubst %,tests/transforms/engine/test_%.py,dataset update) \
  $(patsubst %,tests/transforms/inputs/test_%.py,listing unpacking) \
  tests/shardmill/loading/test_dataset.py tests/transforms/read/test_readers.py \
  tests/beam_jobs/cli/test_cli.py tests/beam_jobs/runners/test_runners.py

.PHONY: demo tokenizers setup setup-all test test-core test-all test-extras test-slow lint test-install trials bench fuzz

demo: $(VENV)/.runs
	$(BIN)/shardmill demo

setup: $(VENV)/.tests

# Two real tokenizers, into Hugging Face's cache. Their tests are skipped without them.
tokenizers: $(VENV)/.tests
	$(BIN)/python -c 'import transforms as T; T.Tokenize("openai-community/gpt2"); T.Tokenize("FacebookAI/roberta-base")'

test: $(VENV)/.tests
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m "not extras and not slow"

test-core: $(VENV)/.core
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m "not extras and not tf" $(CORE)

setup-all: $(VENV)/.all

test-all: test test-extras test-slow

test-extras: $(VENV)/.all
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m "extras and not slow"

test-slow: $(VENV)/.all
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m slow

lint: $(VENV)/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-install: $(VENV)/.tests
	bash tests/install.sh $(BIN)/python

trials: $(VENV)/.tests
	$(BIN)/python -m tests.transforms.engine.fault_trials

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(BENCH)

fuzz: $(VENV)/.fuzz
	$(BIN)/python -m tests.fuzz $(FUZZ)

$(VENV)/.runs: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed")'
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.core: $(VENV)/.runs
	$(INSTALL) --editable '.[dev]'
	touch $@

$(VENV)/.tests: $(VENV)/.runs
	$(INSTALL) --editable '.[dev,tf]'
	touch $@

$(VENV)/.fuzz: $(VENV)/.runs
	$(INSTALL) --editable '.[fuzz]'
	touch $@

$(VENV)/.bench: $(VENV)/.tests
	$(INSTALL) --editable '.[bench]'
	touch $@

$(VENV)/.all: $(VENV)/.tests
	$(INSTALL) --editable '.[dev,dev-all,tf,torch,gcp,s3,dask]'
	touch $@
