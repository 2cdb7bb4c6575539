PYTHON ?= python3
VENV := $(CURDIR)/.venv
export VIRTUAL_ENV := $(VENV)
export PATH := $(VENV)/bin:$(PATH)
export PYO3_PYTHON := $(VENV)/bin/python

.PHONY: demo docs test lint test-rust test-python test-cuda test-install test-matrix dist bench bench-gpu
.PHONY: pytest-waiting pytest-others idle-work rust-test-programs dev-build release-build mpis system-packages

demo: release-build $(VENV)/.examples
	python scripts/demo

docs: $(VENV)/.docs
	python scripts/write-reference
	python scripts/build-site target/manual
	@echo "To read it with its search: python3 -m http.server -b 127.0.0.1 -d target/manual/site"

# Each target's output appears when it ends. A number of jobs would start a jobserver, which cargo
# would find in MAKEFLAGS and could not reach.
SIDE_BY_SIDE := --jobs --output-sync=target --no-print-directory

test:
	$(MAKE) $(SIDE_BY_SIDE) test-python idle-work
	$(MAKE) $(SIDE_BY_SIDE) --assume-old=dev-build test-rust test-cuda

# These have no deadlines, so they can take the time that pytest leaves idle. They share `target`,
# so they take turns.
idle-work: dev-build
	nice -n 19 $(MAKE) lint
	nice -n 19 $(MAKE) test-install
	nice -n 19 $(MAKE) rust-test-programs

lint: $(VENV)/.dev fuzz/Cargo.lock
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps --locked
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --manifest-path fuzz/Cargo.toml --no-default-features -- -D warnings
	ruff check .
	ruff format --check .
	mypy

# With no crate left out, each dependency has the features that it has in the module, and is built once.
CARGO_TEST := cargo test --workspace --locked

rust-test-programs: $(VENV)/.dev
	$(CARGO_TEST) --no-run

test-rust: $(VENV)/.dev system-packages
	$(CARGO_TEST) -- $$(scripts/missing-rust-tests)

# These spend much of their time waiting for other processes. With `make -j` the others run beside them.
WAITING := $(addprefix tests/,bundles clusters files mpi project reports scripts)

test-python: pytest-waiting pytest-others

pytest-waiting: dev-build mpis
	pytest $(WAITING)

pytest-others: dev-build mpis
	pytest $(addprefix --ignore=,$(WAITING))

test-cuda: dev-build
	scripts/test-cuda

test-install: $(VENV)/.dev
	scripts/check-install

# `make test-matrix CELLS="newest intel"` runs a part.
test-matrix: dev-build $(VENV)/.release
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

dev-build: $(VENV)/.dev system-packages
	maturin develop --locked

# With no group named, maturin would install all that the tests need.
release-build: $(VENV)/.build
	maturin develop --release --locked --group build

# The fuzz targets use the versions that the workspace does.
fuzz/Cargo.lock: Cargo.lock
	cp $< $@

mpis: $(VENV)/.dev
	scripts/install-mpis

system-packages:
	scripts/install-system-packages

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --upgrade 'pip>=25.1'

.PRECIOUS: $(VENV)/.%
$(VENV)/.%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/pip install --quiet --group $*
	touch $@
