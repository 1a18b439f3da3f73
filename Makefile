PYTHON ?= python3
SLOTS ?= 1
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
HOROVOD := $(VENV)/.horovod

# The pinned releases need Python 3.11, so on 3.10 pip chooses.
PINS = $(shell $(BIN)/python -c 'import sys; print("-c constraints/current.txt" * (sys.version_info >= (3, 11)))')

.PHONY: demo test lint bench

demo: $(INSTALLED) $(if $(filter-out 1,$(SLOTS)),$(HOROVOD))
	$(BIN)/harness run examples/digits/const.yaml --set resources.slots_per_trial=$(SLOTS)

test: $(HOROVOD)
	$(BIN)/python -m pytest $(PYTEST_ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks

# Debian's Python has no ensurepip until root installs python3-venv, but its own pip can fill a venv.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("Found Python %d.%d, but 3.10 or later is needed. Run make with PYTHON=python3.11, say." % sys.version_info[:2])'
	@echo "Making $(VENV)"
	@if $(PYTHON) -c 'import ensurepip' 2>/dev/null; then \
		$(PYTHON) -m venv $(VENV); \
	elif $(PYTHON) -m pip --version >/dev/null 2>&1; then \
		$(PYTHON) -m venv --without-pip $(VENV) && $(PYTHON) -m pip --python $(BIN)/python install --quiet pip; \
	else \
		echo "$(PYTHON) has neither ensurepip nor pip. Install python3-venv, or set PYTHON to another Python." >&2; \
		exit 1; \
	fi

$(INSTALLED): pyproject.toml $(wildcard constraints/*.txt) | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check $(PINS) --editable '.[tensorflow,s3,gcs,examples,dev]'
	@touch $@

$(HOROVOD): $(INSTALLED)
	$(BIN)/harness install-horovod
	@touch $@
