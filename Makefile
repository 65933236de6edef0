# `make demo` and `make test` need only Python 3.11 or newer, and no root. They set up what they use in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo quick test coverage lint chaos bench

demo: $(VENV)/.installed
	"$(BIN)/python" examples/mandelbrot.py

# Much of a test is waiting, so three at once keep two cores busy.
PYTEST := -m pytest -q -n 3 --dist loadfile --no-loadscope-reorder

quick: $(VENV)/.installed-test
	"$(BIN)/python" $(PYTEST) --quick $(ARGS)

test: $(VENV)/.installed-test
	"$(BIN)/python" $(PYTEST) $(ARGS)

# Measuring slows every process and adds to its memory, so the report is made even if a test fails.
coverage: $(VENV)/.installed-coverage
	rm -rf build/coverage
	-"$(BIN)/coverage" run $(PYTEST) $(ARGS)
	"$(BIN)/coverage" combine --quiet
	"$(BIN)/coverage" html --quiet
	"$(BIN)/coverage" report

lint: $(VENV)/.installed-lint
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	"$(BIN)/python" tests/support/ledger/door.py

chaos: $(VENV)/.installed-test
	PYTHONPATH=tests "$(BIN)/python" -m chaos $(ARGS)

bench: $(VENV)/.installed-bench
	"$(BIN)/python" benchmarks/run.py $(ARGS)

INSTALL := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/.installed: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg
	$(INSTALL) -c constraints.txt -e ".[examples]"
	touch $@

$(VENV)/.installed-bench: benchmarks/requirements.txt $(VENV)/.installed
	$(INSTALL) -r benchmarks/requirements.txt
	touch $@

$(VENV)/.installed-%: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg
	$(INSTALL) -c constraints.txt -e ".[examples,$*]"
	touch $@
