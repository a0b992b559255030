PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= full,local,ray,otel
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test test-servers lint bench

demo: $(VENV)/.demo
	$(BIN)/onetwo ask --model local --temperature 0 "Name three cities in France." </dev/null

test: $(VENV)/.test
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

test-servers: $(VENV)/.test
	$(BIN)/pytest -m servers

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.test $(VENV)/.peers
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade 'pip>=25.1'

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[local]'
	@touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.peers: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[$(EXTRAS)]' --group $*
	@touch $@
