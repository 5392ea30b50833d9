PYTHON ?= python3
SEED ?= 1
WORKERS ?= 6
BIN := .venv/bin

.PHONY: test pytest test-clients lint demo bench simulate soak

# The linters use one core, so they run beside the tests.
test: .venv/ready
	$(MAKE) -j2 lint pytest

# Many tests wait more than they compute, so there are more workers than cores. Tests are dealt out one by one.
pytest: .venv/ready
	$(BIN)/pytest -q -n $(WORKERS) --maxschedchunk 1

# Installs the real agent clients, and runs them with no network against a scripted model.
test-clients: .venv/ready
	$(BIN)/python -m real_clients $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

demo: .venv/ready
	$(BIN)/natsbus demo

bench: .venv/ready
	$(BIN)/python -m benchmarks $(ONLY)

simulate: .venv/ready
	$(BIN)/python -m tests.simulation $(ARGS)

soak: .venv/ready
	$(BIN)/python -m benchmarks.soak --seed $(SEED) --seconds 600 --retention 90 $(SOAK)

# uv takes a quarter of the time that pip does. Only pip knows a mirror that is named in its own settings.
.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv
	$(BIN)/uv pip install -q --compile-bytecode --python $(BIN)/python -e ".[dev]" || $(BIN)/pip install -q -e ".[dev]"
	touch $@
