PYTHON ?= python3
BIN := .venv/bin
EXTRAS := model,media,postgres,dev

.PHONY: run test lint install constraints

run: install
	@exec $(BIN)/apportion serve --example $(ARGS)

test: lint
	@scripts/require.sh postgres chromium
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed
	@scripts/require.sh redis

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Apportion needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	@touch $@

# Pins what is installed now.
constraints:
	$(BIN)/pip list --format=freeze --exclude-editable --exclude pip | sed 's/+cpu$$//' > constraints.txt
