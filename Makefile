PYTHON ?= $(shell command -v python3.11 || echo python3)
LISTEN ?= 127.0.0.1:8080
# Many tests wait for a time-out, so there are more workers than a small machine has cores.
PYTEST_FLAGS ?= -n 4 --dist worksteal
BIN := .venv/bin
INSTALL_BUILD := XDG_DATA_HOME="$(CURDIR)/.cache/data" XDG_CACHE_HOME="$(CURDIR)/.cache" \
	$(BIN)/llama-launcher backend install cpu --build

# Without bytecode, every process that a test starts compiles the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo soak sweep test test-corpus test-clients test-weights lint bench builds schema

demo: .venv/.demo  ## Serve two small real models
	$(BIN)/python -m demo -listen $(LISTEN)

test: builds  ## Run the tests against real llama-server builds
	$(BIN)/pytest $(PYTEST_FLAGS)

test-corpus: builds  ## Run the tests that need other people's files, from CORPUS=DIR
	LLAMA_LAUNCHER_CORPUS="$(abspath $(CORPUS))" $(BIN)/pytest $(PYTEST_FLAGS) -m 'corpus and not sweep'

sweep: builds  ## Send every request to every template in CORPUS=DIR; test-corpus sends a sample
	LLAMA_LAUNCHER_CORPUS="$(abspath $(CORPUS))" $(BIN)/pytest $(PYTEST_FLAGS) -m sweep

test-clients: builds .cache/clients/.installed  ## Run real coding agents, with only loopback
	$(BIN)/python -c 'from demo import models; models.prepare()'
	LLAMA_LAUNCHER_CORPUS="$(abspath $(CORPUS))" unshare --net --map-root-user \
		sh -c 'ip link set lo up && $(BIN)/pytest $(PYTEST_FLAGS) -n 2 -m clients'

test-weights: builds  ## Run the tests that download SmolLM2
	$(BIN)/pytest -m real_weights

.cache/clients/.installed: tests/clients/package.json tests/clients/install.py | .venv/.dev
	$(BIN)/python tests/clients/install.py
	touch $@

soak: builds  ## Send 10,000 requests through faults; SEED=N picks which
	$(BIN)/python -m tests.soak $(SEED)

bench: builds  ## Measure; TEMPLATES=DIR uses other templates than the tests' own
	$(BIN)/python -m benchmarks.swapping
	$(BIN)/python -m benchmarks.agent_day $(TEMPLATES)
	$(BIN)/python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.probe $(TEMPLATES)
	$(BIN)/python -m benchmarks.repair
	$(BIN)/python -m benchmarks.scheduling
	$(BIN)/python -m benchmarks.library
	$(BIN)/python -m benchmarks.dashboard

schema: .venv/.dev  ## Write the JSON Schema again, after a key or its description has changed
	$(BIN)/python -m tests.support.config_schema

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

builds: .venv/.dev
	$(INSTALL_BUILD) 9222
	$(INSTALL_BUILD) 7880

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
