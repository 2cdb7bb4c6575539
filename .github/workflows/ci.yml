name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/run, make demo]
    # Not the runner itself: Ubuntu 24.04's MPICH makes every process rank 0 of 1. The tests on two
    # hosts need root and the privilege to make network namespaces, and MPI needs shared memory.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init --shm-size 4g
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Python and the linters
        run: |
          apt-get update -qq
          apt-get install -qq -y python3-venv
          rustup component add clippy rustfmt
          git config --global --add safe.directory '*'
      - uses: actions/cache@v4
        with:
          path: |
            /usr/local/cargo/registry
            target
          key: ${{ matrix.command }}-${{ hashFiles('Cargo.lock', 'Cargo.toml') }}
      - run: ${{ matrix.command }}
