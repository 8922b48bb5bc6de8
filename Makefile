PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TESTBED := tests/cluster/testbed
WINE := tests/windows/wine
WORKERS ?= 8
# The tests start jobdash again and again, and each start would have to compile it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo run test test-long test-restarts test-versions test-vm test-windows check testbed screenshots bench soak

demo: $(VENV)/.runtime
	@$(BIN)/jobdash demo

# make run ARGS="-H me@login.example.edu"
run: $(VENV)/.runtime
	@$(BIN)/jobdash $(ARGS)

# Most tests wait on a scheduler, so there are more workers than cores.
test: $(VENV)/.dev testbed
	$(BIN)/pytest -n $(WORKERS) --maxschedchunk 1 -m "not disruptive and not long and not vm and not windows"
	$(BIN)/pytest -m "disruptive and not vm"

test-long: $(VENV)/.dev testbed
	PYTHON=$(BIN)/python tests/cluster/install-tools --long
	REQUIRE_TESTBED=1 $(BIN)/pytest -n $(WORKERS) --maxschedchunk 1 -m long

test-restarts: $(VENV)/.dev testbed
	REPLAY_CASES=200 REPLAY_ALONE=1 REQUIRE_TESTBED=1 $(BIN)/pytest -n 2 --maxschedchunk 1 \
	  --timeout 1800 $(ARGS) tests/schedulers/*/test_replay.py tests/faults/test_races.py

# The oldest and the newest schedulers that Debian has, on ports of their own.
test-versions: export TESTBED_HOME = /var/tmp/jobdash-versions
test-versions: export TESTBED_NUMBER = 2
test-versions: $(VENV)/.dev
	trap 'SUITE=trixie $(TESTBED) down; SUITE=bookworm $(TESTBED) down' EXIT; \
	SUITE=trixie DEBIAN_RELEASE=forky $(TESTBED) reset && \
	SUITE=bookworm DEBIAN_RELEASE=bullseye $(TESTBED) reset && \
	REQUIRE_TESTBED=1 $(BIN)/pytest -n $(WORKERS) -m "cluster and not disruptive" \
	  -k "contract or restart or test_site" tests/schedulers tests/features/runs $(ARGS)

# Real cgroups, NFS and quotas, in an emulated guest.
test-vm: export REQUIRE_TESTBED = 1
test-vm: $(VENV)/.dev
	trap 'SUITE=vm $(TESTBED) down' EXIT; SUITE=vm $(TESTBED) reset && \
	$(BIN)/pytest -n 3 --maxschedchunk 1 -m "not disruptive" tests/vm $(ARGS) && \
	$(BIN)/pytest -m disruptive tests/vm

# Windows CPython under Wine. Its output is a pipe, as Wine's console garbles escape sequences.
test-windows: $(VENV)/.dev
	$(TESTBED) possible
	PYTHON=$(BIN)/python $(WINE) build & $(TESTBED) reset && wait $$!
	bash -o pipefail -c 'trap "$(WINE) stop" EXIT; REQUIRE_TESTBED=1 $(WINE) python -m pytest "$$@" </dev/null 2>&1 | cat' \
	  - -n 3 --maxschedchunk 1 -rfE -m "windows or not (cluster or vm or long)" $(ARGS)

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	find jobdash -name '*.sh' -exec shellcheck {} +

testbed: | $(BIN)/python
	@if $(TESTBED) possible; then \
	  SUITE=bookworm $(TESTBED) build & \
	  SUITE=trixie $(TESTBED) reset && PYTHON=$(BIN)/python tests/cluster/install-tools && \
	  wait $$! && SUITE=bookworm $(TESTBED) reset; \
	else \
	  echo "No testbed, so the tests against real Slurm, HTCondor and sshd will be skipped."; \
	fi

screenshots: $(VENV)/.dev testbed
	$(BIN)/python -m pip install --quiet --editable '.[screenshots]'
	$(BIN)/python -m tests.screenshots

bench: $(VENV)/.dev testbed
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python -m tests.bench $(ARGS)

# It stops daemons, so it has a testbed of its own. For a short one: make soak ARGS="--minutes 6"
soak: export TESTBED_HOME = /var/tmp/jobdash-soak
soak: export TESTBED_NUMBER = 3
soak: $(VENV)/.dev
	trap '$(TESTBED) down' EXIT; $(TESTBED) reset && $(BIN)/python -m tests.soak --minutes 60 $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	  { echo "jobdash needs Python 3.11 or later. Name one: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/.runtime: pyproject.toml | $(BIN)/python
	@echo "Installing jobdash into $(VENV) ..."
	@$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.runtime
