PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
READERS ?= $(VENV)/readers
INSTALL ?= $(BIN)/pip install -q

.PHONY: run dev test lint fuzz bench docs readers

run: $(VENV)/.run  ## Build the example in demo/
	@test -f demo/recipe.yaml || $(BIN)/sft-assets init demo
	$(BIN)/sft-assets build demo/recipe.yaml
	@echo "To see it in the Dagster UI: $(BIN)/sft-assets ui demo/recipe.yaml"

dev: $(VENV)/.dev  ## Install what the tests and the linters need

test: $(VENV)/.dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -rs

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

fuzz: $(VENV)/.dev  ## A long fuzz of the parsers. Takes options as ARGS="..."; see sft_assets_tests/fuzz/run.py
	$(BIN)/python -m sft_assets_tests.fuzz.run $(ARGS)

bench: $(VENV)/.dev  ## Takes options as ARGS="..."; see benchmarks/run.py --help
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/python -m benchmarks.run $(ARGS)

docs: $(VENV)/.run  ## Write the files in docs/ that come from the code
	$(BIN)/python -m sft_assets.recipe.schema > docs/recipe.schema.json
	$(BIN)/python -m sft_assets.views.reasons_page > docs/reference/reasons.md

readers: export HF_HUB_OFFLINE = 1
readers: $(VENV)/.dev $(READERS)/.ready  ## Have LLaMA-Factory and streaming read our files. Not part of CI.
	$(BIN)/python -m sft_assets_tests.readers.build $(READERS)/data
	$(READERS)/bin/python sft_assets_tests/readers/read_llama_factory.py $(READERS)/data
	$(READERS)/bin/python sft_assets_tests/readers/read_mds.py $(READERS)/data

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	@touch $@

# torch goes first and alone, so that the test dependencies don't each choose their own.
$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q torch==2.13.0
	$(INSTALL) -e '.[dev]'
	@touch $@ $(VENV)/.run

# Both need an older transformers than we do, so they get an environment of their own.
$(READERS)/.ready: sft_assets_tests/readers/requirements.txt
	$(PYTHON) -m venv $(READERS)
	$(READERS)/bin/pip install -q --no-compile torch==2.13.0
	$(READERS)/bin/pip install -q --no-compile -r $<
	$(READERS)/bin/pip install -q --no-compile --no-deps llamafactory==0.9.5 mosaicml-streaming==0.13.0
	@touch $@
