PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: help demo test conformance lint format lock deploy clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

$(READY): pyproject.toml requirements/dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Berth needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements/dev.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

demo: $(READY) ## Schedule examples/ on a local control plane
	$(BIN)/berth sandbox

test: $(READY) ## Run the tests, on a real control plane
	$(BIN)/pytest $(ARGS)

PODS ?= 10000
SEED ?= 2

conformance: $(READY) ## Compare with kube-scheduler at length (PODS=10000 SEED=2)
	$(BIN)/python -m tests.conformance --pods $(PODS) --seed $(SEED) $(ARGS)

lint: $(READY) ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY) ## Fix what ruff can fix
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

LOCK := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml

lock: ## Pin the dependencies anew (needs uv)
	$(LOCK) --output-file requirements/runtime.txt
	$(LOCK) --extra sandbox --group dev --constraint requirements/runtime.txt --output-file requirements/dev.txt

deploy: $(READY) ## Generate deploy/berth.yaml from the chart
	$(BIN)/python -m deploy.generate

clean: ## Remove the virtual environment and build output
	rm -rf $(VENV) dist build
