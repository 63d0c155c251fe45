PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv

BUILD_INPUTS := pyproject.toml requirements.lock hatch_build.py $(wildcard shim/*) \
	$(shell find src -name '*.proto')

.PHONY: setup demo test lint lab lab-down test-lab soak bench lock clean

setup: .venv/installed

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'uv>=0.8'

.venv/installed: $(BUILD_INPUTS) | $(UV)
	$(UV) pip install --quiet --python .venv --compile-bytecode --require-hashes -r requirements.lock
	$(UV) pip install --quiet --python .venv --no-deps --reinstall --editable .
	touch $@

demo: setup
	@$(BIN)/verbena demo

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(CC) -std=c11 -Wall -Wextra -Wconversion -Werror -fsyntax-only shim/*.c

lab: setup
	$(BIN)/python -m lab up

lab-down: setup
	$(BIN)/python -m lab down

test-lab: setup
	$(BIN)/pytest tests/lab $(if $(K),-k '$(K)') $(if $(M),-m '$(M)')

soak: setup
	SOAK_MINUTES=$(or $(MINUTES),30) SOAK_SEED=$(SEED) $(BIN)/pytest tests/lab/test_soak.py -s \
		-k $(or $(LAB),vm)_lab

bench: setup
	$(BIN)/python -m benchmarks $(K)

lock: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --generate-hashes \
		--custom-compile-command 'make lock' --group dev pyproject.toml -o requirements.lock

clean:
	rm -rf .venv dist
