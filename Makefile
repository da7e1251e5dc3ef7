VENV ?= .venv
BUDGET ?= 60s
BIN = $(VENV)/bin
# Containers often set this, and then every process that a test starts compiles torch's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: fuzz test test-edge test-floors test-releases test-oldest test-newest lint setup

fuzz: setup
	$(BIN)/magi-fuzz run --budget $(BUDGET) $(FLAGS)

test: setup
	$(BIN)/pytest -n 2 --dist worksteal $(FLAGS)

# With the lowest version of each other library that pyproject.toml allows, and the newest of what those depend on.
test-floors: $(VENV)/floors/installed
	PYTHONPATH=$(abspath $(<D)) $(BIN)/python -m pytest -n 2 --dist worksteal $(FLAGS)

# ExecuTorch goes in a folder of its own and without its dependencies, which would replace torch.
test-edge: $(VENV)/edge/installed
	PYTHONPATH=$(abspath $(<D)) $(BIN)/pytest tests/stages/test_edge.py $(FLAGS)

$(VENV)/edge/installed: $(VENV)/installed
	$(BIN)/pip install --quiet --no-compile --no-deps --upgrade --target $(@D) executorch==1.5.1 torchao==0.18.0 \
		flatbuffers ruamel.yaml tabulate
	touch $@

# The oldest torch that is supported, and the newest. Each is several GB, in an environment of its own.
test-releases: test-oldest test-newest

test-oldest: TORCH = $(shell python3 .ci/floors.py torch).*
test-newest: TORCH = torch
test-oldest test-newest: test-%:
	python3 -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --upgrade '$(TORCH)' --editable '.[test]'
	.venv-$*/bin/pytest -n 2 --dist worksteal $(FLAGS)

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

$(VENV)/floors/installed: $(VENV)/installed .ci/floors.py
	rm -rf $(@D)
	$(BIN)/pip install --quiet --no-compile --no-warn-conflicts --target $(@D) $$($(BIN)/python .ci/floors.py)
	touch $@
