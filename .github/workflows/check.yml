# The checks that need no server. This workflow is linted, but has never been run.
name: check

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, macos-15, windows-2025]
    env:
      CROSSLOCK_BUILD_PROFILE: dev
      # The TLS library otherwise needs an assembler on Windows.
      AWS_LC_SYS_PREBUILT_NASM: "1"
    steps:
      # The formatters would refuse Windows's line endings.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@stable
        with:
          components: clippy, rustfmt
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      # The tests use `os.waitid`, which earlier versions lack on macOS.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"

      - run: cargo fmt --all --check
      - run: cargo clippy --workspace --all-targets --locked -- -D warnings
      - run: cargo test --locked --package crosslock --package crosslock-cli --features crosslock/testing

      - if: runner.os != 'Windows'
        run: make python node
      - if: runner.os == 'Linux'
        run: make lint-scripts
      - name: Build, install and try the packages, in place of the Makefile and the Python tests
        if: runner.os == 'Windows'
        run: |
          python -m pip install 'maturin>=1.9.4,<2'
          python -m release.build
          python -m release.try_out
      - run: tests/cross/serverless
