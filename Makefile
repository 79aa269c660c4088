# The first interpreter on PATH that is in pyproject.toml's range, unless PYTHON names one.
USABLE := -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14))'
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name $(USABLE) 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin

.PHONY: install demo check test test-quick test-slow test-browser test-model test-wheel fuzz fixtures chaos bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(or $(PYTHON),false) $(USABLE) || { \
		echo "loopplan needs Python 3.11 to 3.14. Install one, or name it: make PYTHON=/path/to/python3.14" >&2; exit 1; }
	@# An environment that another Python left behind would keep that interpreter.
	@$(BIN)/python $(USABLE) 2>/dev/null || rm -rf .venv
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

test-quick: install
	$(BIN)/pytest -n 2 tests/language tests/kernel $(ARGS)

# The tests start hundreds of processes, and each would compile the source again where Python may not cache it.
test: check
	$(BIN)/python -m compileall -q activities api client loopplan workflows
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

test-slow: install
	$(BIN)/pytest -n 2 -m slow $(ARGS)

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
