# Everything here needs only make and Python 3.11 or newer. `make help` lists the targets.

PYTHON ?= python3
JOBS ?= 3
VENV := .venv
BIN := $(VENV)/bin
LOCK := requirements.lock
READY := $(VENV)/ready
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
ETCD_3_5 := .tools/etcd-3.5/etcd

.PHONY: help venv test test-etcd-3.5 lint format demo lock

help:  ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9.-]+:.*## / { printf "make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

venv: $(READY)  ## Set up .venv, which the other targets do when they need it

test: $(READY)  ## Run the tests; ARGS goes to pytest
	$(BIN)/pytest -n $(JOBS) $(ARGS)

test-etcd-3.5: $(READY) $(ETCD_3_5)  ## Run the tests on etcd 3.5, fetched from Debian
	JOBCLUSTER_TEST_ETCD="$(abspath $(ETCD_3_5))" $(BIN)/pytest -n $(JOBS) $(ARGS)

lint: $(READY)  ## Check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(READY)  ## Sort imports and format the code
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

demo: $(READY)  ## Run three nodes, kill one, and watch the others take over
	$(BIN)/python -m examples.demo

# This sets up no .venv, so that it still works when the lock file is the trouble.
lock: .tools/uv/ready  ## Pin the dependencies in pyproject.toml; ARGS=--upgrade moves the pins
	.tools/uv/bin/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make lock" --quiet --output-file $(LOCK) $(ARGS)

$(READY): $(LOCK) pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "jobcluster needs Python 3.11 or newer, which '$(PYTHON)' is not. Try: make PYTHON=python3.12" >&2; \
		exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(PIP) install --no-deps --requirement $(LOCK)
	$(PIP) install --no-deps --no-build-isolation --editable .
	@$(BIN)/python -m pip --disable-pip-version-check check || { echo "$(LOCK) is stale: run make lock" >&2; exit 1; }
	@touch $@

.tools/uv/ready:
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet --disable-pip-version-check uv==0.14.0
	@touch $@

$(ETCD_3_5):
	tools/get-etcd-3.5 $(@D)

-include mk/*.mk
