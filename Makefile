# Each target sets up what it needs in .venv.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: venv install demo test lint

venv: $(BIN)/python$(PYTHON_VERSION)

install: $(VENV)/.installed

demo: $(VENV)/.installed
	$(BIN)/qe-ray demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python$(PYTHON_VERSION):
	@test ! -e $(VENV)/pyvenv.cfg || { echo "$(VENV) is not on Python $(PYTHON_VERSION). Delete it, and run make again." >&2; exit 1; }
	@$(PYTHON) --version 2>&1 | grep -qF "Python $(PYTHON_VERSION)." || \
		{ echo "qe-ray needs Python $(PYTHON_VERSION). Install it, or name it: make PYTHON=/path/to/python$(PYTHON_VERSION)" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | venv
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | venv
	$(BIN)/pip install --quiet -e ".[dev,cluster,comet,excel,llm,s3,speech]"
	$(BIN)/pip install --quiet --no-deps unbabel-comet==2.2.7 mbrs==0.1.8  # the oracles, without their own pins
	touch $@
