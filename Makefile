PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo check test test-browser test-model test-wheel fuzz fixtures chaos bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test]'
	touch $@

.venv/peers: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	touch $@

demo: install
	$(BIN)/loopplan demo $(ARGS)

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: check
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

test-browser: install
	$(BIN)/pytest -m browser $(ARGS)

test-model: install
	$(BIN)/pytest -m model $(ARGS)

test-wheel: install
	$(BIN)/pytest -m wheel $(ARGS)

fuzz: install
	FUZZ_SCALE=30 $(BIN)/pytest tests/hardening/test_parsers.py tests/hardening/test_openapi.py $(ARGS)

fixtures: install
	$(BIN)/python -m tests.upgrades.record $(ARGS)

chaos: install
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/peers
	$(BIN)/python -m benchmarks $(ARGS)
