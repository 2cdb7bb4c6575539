PYTHON ?= python3
VENV := $(CURDIR)/.venv
export VIRTUAL_ENV := $(VENV)
export PATH := $(VENV)/bin:$(PATH)
export PYO3_PYTHON := $(VENV)/bin/python

.PHONY: demo docs test lint test-rust test-python test-cuda test-install test-matrix dist bench bench-gpu release-build system-packages

demo: release-build $(VENV)/.examples
	python scripts/demo

docs: $(VENV)/.docs
	python scripts/write-reference
	python scripts/build-site target/manual
	@echo "To read it with its search: python3 -m http.server -b 127.0.0.1 -d target/manual/site"

test: lint test-rust test-python test-cuda test-install

lint: $(VENV)/.dev fuzz/Cargo.lock
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps --locked
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --manifest-path fuzz/Cargo.toml --no-default-features -- -D warnings
	ruff check .
	ruff format --check .
	mypy

test-rust: $(VENV)/.dev system-packages
	cargo test --workspace --exclude partita-py --locked -- $$(scripts/missing-rust-tests)

test-python: $(VENV)/.dev system-packages
	scripts/install-mpis
	maturin develop --locked
	pytest

test-cuda: $(VENV)/.dev system-packages
	maturin develop --locked
	scripts/test-cuda

test-install: $(VENV)/.dev
	scripts/check-install

# `make test-matrix CELLS="newest intel"` runs a part.
test-matrix: $(VENV)/.dev $(VENV)/.release system-packages
	maturin develop --locked
	python scripts/test-matrix $(CELLS)

dist: $(VENV)/.release
	scripts/build-release dist
	maturin sdist --out dist

# `make bench BENCHMARKS=workloads ARGS=heat` runs a part.
# Pinning OpenBLAS to an older core type would slow the peers down, and kept plans would flatter us.
BENCHMARKS ?= workloads parallel memory recording compiled_loops long_loops loops plan_cache long_and_tall dense large_clusters scripts one_sided tiny_call collectives
bench: export PARTITA_CACHE_SIZE := 0
bench: release-build $(VENV)/.bench system-packages
	set -e; for name in $(BENCHMARKS); do \
		env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python benchmarks/$$name.py $(ARGS); done

# Install CuPy, or JAX for your GPU, into .venv first.
bench-gpu: release-build $(VENV)/.bench system-packages
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python benchmarks/gpu.py $(ARGS)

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
