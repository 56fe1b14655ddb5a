# Every target sets up what it needs, in .venv, from a bare Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
WORKERS ?= 2
READY := $(VENV)/.ready
OLDEST := .venv-oldest
ARM := .venv-arm
PYTEST = pytest --numprocesses $(WORKERS) --dist loadgroup --no-loadscope-reorder $(PYTEST_ARGS)

# Containers often set this. Then every process that a test starts would compile all its imports.
unexport PYTHONDONTWRITEBYTECODE

# A script asks for Biome and the type checker in its first line.
SCRIPTS := $(shell grep -rlx --include='*.js' '// @ts-check' workbench)
BIOME := npx --yes @biomejs/biome@2.2.4
TSC := npx --yes --package typescript@5.9.2 tsc

.PHONY: lab test test-gpu test-neon test-package test-oldest lint format benchmark lock

# In a container one is often root, which Jupyter refuses unless told.
LAB_ARGS ?= $(if $(filter 0,$(shell id -u)),--allow-root)

lab: $(READY)  ## JupyterLab, on the quick start
	$(BIN)/jupyter lab $(LAB_ARGS) --LabApp.default_url=/lab/tree/notebooks/01_quick_start.ipynb

test test-neon test-oldest: export OPENBLAS_NUM_THREADS = 1
test: $(READY)  ## The tests and the notebooks; ends with what it skipped, and why
	$(BIN)/$(PYTEST)

test-gpu: $(READY)  ## The GPU back end at length: many minutes on a software adapter
	$(BIN)/pytest tests/backends/gpu/check_at_length.py $(PYTEST_ARGS)

# The emulator shows Python the host's processor, so the target is named.
ON_ARM = NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES=$(1) PYTHONPATH=$(ARM)/site \
	qemu-aarch64 -L $(ARM) $(ARM)/usr/bin/python3.11 -m pytest --quiet $(PYTEST_ARGS)
WITH_DOTS := +neon,+dotprod
KERNELS := $(addprefix tests/backends/cpu/test_,agreement attention functions small_types winograd zero_rows)

test-neon: $(ARM)/.ready  ## The kernels' tests as Arm code; needs Debian's mmdebstrap and qemu-user
	$(call ON_ARM,$(WITH_DOTS)) $(KERNELS:=.py) tests/backends/cpu/test_threads.py -k 'not (fork or idle)'
	$(call ON_ARM,+neon) tests/backends/cpu/test_small_types.py -k native

test-package: $(READY)  ## Builds the package, installs it elsewhere, and runs the quick start there
	$(BIN)/pytest tests/check_installation.py

test-oldest: $(OLDEST)/.ready  ## The same tests, on the lowest versions that pyproject.toml allows
	$(OLDEST)/bin/$(PYTEST)

lint: $(READY)  ## Style, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) ci $(SCRIPTS)
	$(TSC) --noEmit --allowJs --strict --target es2023 --module es2022 $(SCRIPTS)

format: $(READY)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIOME) check --write $(SCRIPTS)

benchmark: $(READY)  ## Our speed beside PyTorch, JAX and ONNX Runtime
	$(BIN)/python -m benchmarks

lock:  ## Writes the locked versions anew; needs uv
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev --group build pyproject.toml --output-file requirements.lock

$(READY): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Name it, as in: make lab PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	@echo "Installing the locked packages; this takes a minute or two."
	$(BIN)/pip install --quiet --no-deps --no-compile --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

# In two steps, since the test tools have no lower bounds and are to be the newest that fit.
$(OLDEST)/.ready: pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/pip install --quiet uv
	$(OLDEST)/bin/uv pip compile --quiet --python $(OLDEST) --resolution lowest-direct \
		--only-binary :all: --all-extras pyproject.toml --output-file $(OLDEST)/versions.txt
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --requirement $(OLDEST)/versions.txt \
		--group dev --editable .
	@touch $@

$(ARM)/.ready: requirements.lock | $(READY)
	rm -rf $(ARM)
	mmdebstrap --quiet --variant=extract --architectures=arm64 --include=python3,libstdc++6 bookworm $(ARM)
	$(BIN)/pip install --quiet --no-deps --only-binary :all: --target $(ARM)/site \
		--python-version 3.11 --ignore-requires-python \
		$(addprefix --platform manylinux,2014_aarch64 _2_27_aarch64 _2_28_aarch64 _2_34_aarch64) \
		--requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --target $(ARM)/site --editable .
	@touch $@
