# Each target sets up what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# unbabel-comet needs numpy<2, which has no build for Python 3.13 and later.
COMET = $(shell $(BIN)/python -c 'import sys; print(",comet" * (sys.version_info < (3, 13)))')

.PHONY: install demo test lint

install: $(VENV)/.installed

demo: $(VENV)/.installed
	$(BIN)/qe-ray demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.torch:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==2.13.0
	touch $@

$(VENV)/.installed: $(VENV)/.torch pyproject.toml
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.torch pyproject.toml
	$(BIN)/pip install --quiet -e ".[dev,cluster,excel,llm,s3,speech$(COMET)]"
	$(BIN)/pip install --quiet --no-deps mbrs==0.1.8  # the oracle for MetricX, without its own pins
	touch $@
