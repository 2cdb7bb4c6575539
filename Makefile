PYTHON ?= python3
VENV := $(CURDIR)/.venv
export VIRTUAL_ENV := $(VENV)
export PATH := $(VENV)/bin:$(PATH)
export PYO3_PYTHON := $(VENV)/bin/python

.PHONY: demo test lint test-rust test-python test-install bench release-build system-packages

demo: release-build
	python examples/kalman.py

test: lint test-rust test-python test-install

lint: $(VENV)/.dev fuzz/Cargo.lock
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --manifest-path fuzz/Cargo.toml --no-default-features -- -D warnings
	ruff check .
	ruff format --check .
	mypy

# The tests on real MPI need both families.
test-rust: $(VENV)/.dev system-packages
	@if command -v mpiexec.openmpi >/dev/null && command -v mpiexec.mpich >/dev/null; \
	then set -x; cargo test --workspace --exclude partita-py --locked; \
	else echo "SKIPPED: the Rust tests on real MPI, which is not installed"; set -x; \
		cargo test --workspace --exclude partita-py --locked -- --skip real_mpi; fi

test-python: $(VENV)/.dev system-packages
	maturin develop --locked
	pytest

test-install: $(VENV)/.dev
	scripts/check-install

# `make bench BENCHMARKS=workloads ARGS=heat` runs a part.
# Pinning OpenBLAS to an older core type would slow the peers down.
BENCHMARKS ?= workloads parallel memory long_loops loops one_sided
bench: release-build $(VENV)/.bench system-packages
	set -e; for name in $(BENCHMARKS); do \
		env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python benchmarks/$$name.py $(ARGS); done

release-build: $(VENV)/.build
	maturin develop --release --locked

# The fuzz targets use the versions that the workspace does.
fuzz/Cargo.lock: Cargo.lock
	cp $< $@

system-packages:
	scripts/install-system-packages

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --upgrade 'pip>=25.1'

.PRECIOUS: $(VENV)/.%
$(VENV)/.%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/pip install --quiet --group $*
	touch $@
