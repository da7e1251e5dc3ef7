VENV ?= .venv
BUDGET ?= 60s
BIN = $(VENV)/bin
# Containers often set this, and then every process that a test starts compiles torch's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: fuzz test lint setup

fuzz: setup
	$(BIN)/magi-fuzz run --budget $(BUDGET) $(FLAGS)

test: setup
	$(BIN)/pytest -n 2 --dist worksteal $(FLAGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	python3 -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@
