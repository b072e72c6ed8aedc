# Each target sets up .venv first. PYTHON=/path/to/python picks its interpreter.
PYTHON ?= python3 python3.12 python3.13 python3.14
BIN := .venv/bin

NEW_ENOUGH := import sys; sys.exit(sys.version_info < (3, 12))
FOUND = $(firstword $(foreach p,$(PYTHON),$(shell $(p) -c '$(NEW_ENOUGH)' 2>/dev/null && echo $(p))))
TOO_OLD = bayesmotion needs Python 3.12 or newer (tried $(PYTHON)): install it, or pass PYTHON=/path/to/python

.PHONY: demo test docs notebooks bench
.NOTPARALLEL:

demo: .venv/installed
	$(BIN)/bayesmotion demo -o demo-output

# One BLAS thread each, since the two workers already fill two cores.
test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

docs: .venv/installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . site

notebooks: .venv/installed-docs
	PATH="$(abspath $(BIN)):$$PATH" OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python notebooks/run.py $(if $(STORE),--store)

bench: .venv/installed-bench
	set -e; for script in $(subst /,.,$(basename $(wildcard benchmarks/*speed.py benchmarks/*/*speed.py))); do echo; echo "$$script"; $(BIN)/python -m $$script; done
	$(BIN)/python -m benchmarks.memory_limits
	$(BIN)/python -m benchmarks.unseen

$(BIN)/pip:
	$(or $(FOUND),$(error $(TOO_OLD))) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.PRECIOUS: .venv/installed-%
.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@ .venv/installed
