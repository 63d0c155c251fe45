PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv

BUILD_INPUTS := pyproject.toml requirements.lock hatch_build.py $(wildcard shim/*) \
	$(shell find src -name '*.proto')

.PHONY: setup demo test lint docs lab lab-down test-lab soak bench lock clean
.PHONY: setup-image-python test-image-python

setup: $(VENV)/installed

$(UV):
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'uv>=0.8'

$(VENV)/installed: $(BUILD_INPUTS) | $(UV)
	$(UV) pip install --quiet --python $(VENV) --compile-bytecode --require-hashes -r requirements.lock
	$(UV) pip install --quiet --python $(VENV) --no-deps --reinstall --editable .
	$(BIN)/python -m compileall -q src
	touch $@

demo: setup
	@$(BIN)/verbena demo

test: setup
	$(BIN)/pytest

setup-image-python: setup
	$(MAKE) setup VENV=.venv/image PYTHON="$$($(BIN)/python -m lab image-python)"

test-image-python: setup-image-python
	$(MAKE) test VENV=.venv/image

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(CC) -std=c11 -Wall -Wextra -Wconversion -Werror -fsyntax-only shim/*.c

docs: setup
	$(BIN)/python -m tests.manual

lab: setup
	$(BIN)/python -m lab up

lab-down: setup
	$(BIN)/python -m lab down

test-lab: setup
	$(BIN)/pytest tests/lab $(if $(K),-k '$(K)') $(if $(M),-m '$(M)')

soak: setup
	SOAK_MINUTES=$(or $(MINUTES),30) SOAK_FAULTS=$(FAULTS) SOAK_SEED=$(SEED) $(BIN)/pytest -s \
		tests/lab/test_soak.py -k '$(or $(LAB),vm)'

bench: setup
	$(BIN)/python -m benchmarks $(K)

lock: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --generate-hashes \
		--custom-compile-command 'make lock' --group dev pyproject.toml -o requirements.lock

clean:
	rm -rf .venv dist
