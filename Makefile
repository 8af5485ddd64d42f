PYTHON_VERSION := $(shell cat .python-version)
# The interpreter that .python-version names, or else the default one, which may be newer.
PYTHON ?= $(shell python$(PYTHON_VERSION) -c '' 2>/dev/null && echo python$(PYTHON_VERSION) || echo python3)
KAFKA_PORT ?= 9092
REDIS_PORT ?= 6379
NEXTPAGE_PORT ?= 6066
NEXTPAGE_PUBLIC_PORT ?= 6067
SITE_PORT ?= 6068

BIN := .venv/bin
COMMA := ,
PORTS := --kafka-port $(KAFKA_PORT) --redis-port $(REDIS_PORT)
# Without cached bytecode, every process that a test starts would compile the source again.
unexport PYTHONDONTWRITEBYTECODE
# deploy/local/programs.py installs conda-forge's programs here. Its Java must precede an older system one.
export PATH := $(CURDIR)/.services/tools/bin:$(PATH):/usr/sbin

.PHONY: help demo install test lint services services-stop bench chaos python

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

demo: install ## Run Kafka, Redis and a worker on simulated traffic, or on DATA=file, until Ctrl-C
	@exec $(BIN)/python -u -m deploy.local.demo $(PORTS) $(if $(DATA),--data "$$DATA") \
		--port $(NEXTPAGE_PORT) --public-port $(NEXTPAGE_PUBLIC_PORT) --site-port $(SITE_PORT)

install: .venv/installed-runtime ## Build .venv, with .venv/bin/nextpage in it

# The tests with servers mostly wait, so there are more processes than cores.
test: lint ## Check style, types and layers, then run every test (ARGS go to pytest)
	@$(BIN)/python -m deploy.local.programs test
	@$(BIN)/python -m nextpage.predict.warm_up
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest --numprocesses 5 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/installed-dev node_modules/.package-lock.json ## Only check style, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

services: python ## Start Kafka and Redis without Docker (KAFKA_PORT=9092 REDIS_PORT=6379)
	@$(PYTHON) -m deploy.local.programs services
	@$(PYTHON) -m deploy.local.services start $(PORTS)

services-stop: python ## Stop them; their data stays in .services/
	@$(PYTHON) -m deploy.local.services stop

bench: .venv/installed-dev .venv/installed-bench .venv/quix/installed node_modules/.package-lock.json ## Run the benchmarks (ARGS go to them)
	@$(BIN)/python -m deploy.local.programs services
	@$(BIN)/python -m nextpage.predict.warm_up
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/installed-dev ## Crash workers, Kafka and Redis, and check every count (ARGS go to the harness)
	@$(BIN)/python -m deploy.local.programs services
	@$(BIN)/python -m nextpage.predict.warm_up
	$(BIN)/python -m tests.chaos $(ARGS)

python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < ($(subst .,$(COMMA),$(PYTHON_VERSION))))' 2>/dev/null || \
		{ echo "nextpage: install Python $(PYTHON_VERSION) or later, or name it: make PYTHON=/path/to/python …" >&2; exit 1; }

$(BIN)/pip: .python-version | python
	@$(PYTHON) -m deploy.local.programs venv
	$(PYTHON) -m venv --clear .venv

# Compiling the modules and the kernels here keeps commands quick to start.
.venv/installed-%: pyproject.toml constraints.txt $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.$(filter-out [runtime],[$*])'
	@$(BIN)/python -m compileall -q app
	@$(BIN)/python -m nextpage.predict.warm_up
	@touch $@

node_modules/.package-lock.json: package.json package-lock.json | python
	@$(PYTHON) -m deploy.local.programs node
	npm ci --no-audit --no-fund

# Quix Streams pins older versions of our dependencies, so it has an environment of its own.
.venv/quix/installed: benchmarks/peers/quix-requirements.txt $(BIN)/pip
	$(BIN)/python -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@
