PYTHON ?= python3
SLOTS ?= 1
JOBS ?= 2
ESTIMATOR_JOBS ?= $(JOBS)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
HOROVOD := $(VENV)/.horovod
# PyTorch, JAX and the libraries on top of them are large, and only the tests need them.
FRAMEWORKS ?= $(VENV)/.frameworks
CONSTRAINTS ?= constraints/current.txt
EXTRAS ?= tensorflow,s3,gcs,spark,images,examples,test,test-frames,dev

# Estimator and Keras 2 need TensorFlow 2.15, and so a second environment with Python 3.10 or 3.11.
ESTIMATOR_VENV ?= .venv-estimator
ESTIMATOR_PYTHON ?= $(firstword $(shell for python in $(ESTIMATOR_VENV)/bin/python $(PYTHON) python3.11 python3.10; do \
	$$python -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 10), (3, 11)])' 2>/dev/null && echo $$python; done; true))

BENCH_VENV ?= .venv-bench

# With UV=/path/to/uv, that fills the environments. It is faster than pip, but ignores pip's settings.
PIP_INSTALL = $(BIN)/python -m pip install --disable-pip-version-check
INSTALL = $(if $(UV),$(UV) pip install --python $(BIN)/python,$(PIP_INSTALL))

# The pinned releases need Python 3.11, so on 3.10 pip chooses.
PINS = $(shell $(BIN)/python -c 'import sys; print("-c $(CONSTRAINTS)" * (sys.version_info >= (3, 11)))')

# Tests start hundreds of processes, and each would compile this project anew.
unexport PYTHONDONTWRITEBYTECODE

# Files go out in the order of their paths, so the long integration tests start first and short ones fill the end.
PYTEST = $(BIN)/python -m pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-unit test-current test-estimator lint bench
.PHONY: test-installs test-wheel test-git prepare prepare-current prepare-estimator minio

demo: $(INSTALLED) $(if $(filter-out 1,$(SLOTS)),$(HOROVOD))
	$(BIN)/harness run examples/digits/const.yaml --set resources.slots_per_trial=$(SLOTS)

# Side by side, so that no core idles while a test waits. The Estimator environment has half as much to do.
test: $(INSTALLED)
	$(MAKE) --no-print-directory --jobs=2 --keep-going test-current test-estimator ESTIMATOR_JOBS=$$((($(JOBS) + 1) / 2))

test-unit: $(INSTALLED)
	$(PYTEST) tests/unit $(PYTEST_ARGS)

# Status 5 is "no tests", which is no failure when PYTEST_ARGS selects those of the other environment.
test-current: $(HOROVOD) $(FRAMEWORKS)
	$(PYTEST) $(PYTEST_ARGS) $(if $(PYTEST_ARGS),|| test $$? = 5)

test-estimator prepare-estimator: %-estimator:
	@if test -n "$(ESTIMATOR_PYTHON)"; then \
		$(MAKE) --no-print-directory --output-sync=target $*-current VENV=$(ESTIMATOR_VENV) PYTHON=$(ESTIMATOR_PYTHON) \
			JOBS=$(ESTIMATOR_JOBS) CONSTRAINTS=constraints/estimator.txt EXTRAS=estimator,s3,gcs,images,examples,test FRAMEWORKS=; \
	else \
		echo "NOT TESTED: Estimator and Keras 2. TensorFlow 2.15 needs Python 3.10 or 3.11, but found $$($(PYTHON) -V)." >&2; \
		echo "Install Python 3.11, and run: make test-estimator ESTIMATOR_PYTHON=/path/to/python3.11" >&2; \
		test -z "$$CI"; \
	fi

# Installs all that `make test` needs. Two installs at once would both write datalayer.egg-info.
prepare: prepare-current prepare-estimator
prepare-current: $(HOROVOD) $(FRAMEWORKS)
prepare-estimator: | $(INSTALLED)

# The S3 tests look for MinIO on PATH, then in .tools, and outside CI make do with moto. Debian has no package of it.
minio:
	command -v minio || .ci/from-conda minio minio-server

# One route to an install on the newest supported Python, and the other on the oldest.
test-installs: test-wheel test-git

LIBRARY_TESTS = tests/unit/datalayer tests/unit/master_config tests/integration/library

# This one has the same packages as `make test`, so it leaves out the slow tests of what those compute.
test-wheel:
	.ci/check-install wheel 3.13 constraints/current.txt $(LIBRARY_TESTS) \
		$(addprefix --ignore=tests/unit/datalayer/,building frameworks order reading records sources streaming views) \
		--ignore=tests/integration/library/test_bit_flips.py

test-git:
	.ci/check-install git 3.10 constraints/python310.txt $(LIBRARY_TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Mosaic Streaming's own requirements would bring four cloud SDKs, and a NumPy too old for TensorFlow.
# DALI's would bring the libraries for a GPU. Without DALI or MinIO, the benchmark says what it left out.
BENCH_PIP = $(BENCH_VENV)/bin/pip install --quiet --disable-pip-version-check --no-deps -c constraints/bench.txt
bench:
	$(MAKE) --no-print-directory $(BENCH_VENV)/.installed VENV=$(BENCH_VENV) \
		CONSTRAINTS=constraints/bench.txt EXTRAS=tensorflow,s3,images,bench
	$(BENCH_PIP) litdata mosaicml-streaming
	-$(BENCH_PIP) --only-binary :all: nvidia-dali-cuda130 nvidia-nvimgcodec-cu13
	-$(MAKE) --no-print-directory minio
	$(BENCH_VENV)/bin/python -m benchmarks --json $(BENCH_VENV)/figures.json --chart $(BENCH_VENV)/figures.png $(BENCH_ARGS)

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

$(INSTALLED): pyproject.toml $(CONSTRAINTS) | $(BIN)/pip
	$(INSTALL) $(PINS) --editable '.[$(EXTRAS)]'
	@touch $@

# Always with pip, whose settings may lead to a PyTorch without the gigabytes of CUDA.
$(VENV)/.frameworks: $(INSTALLED)
	$(PIP_INSTALL) $(PINS) accelerate grain jax lightning torch torchdata transformers
	@touch $@

$(HOROVOD): $(INSTALLED)
	$(BIN)/harness install-horovod
	@touch $@
