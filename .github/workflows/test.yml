name: test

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
  # The whole suite, the linters and the type checker.
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run

  # What depends on the system or the CPU. These runners have no adapter for the GPUs' tests.
  other-systems:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        system: [macos-15, ubuntu-24.04-arm, windows-2025]
        python: ["3.11", "3.14"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install .
      - run: secant doctor
      - run: python -m pip install -e ".[dev]"
      - run: >-
          python -m pytest -n auto -k "not webgpu and not cuda"
          tests/backends/cpu tests/backends/test_interrupts.py tests/base tests/cli tests/interop/io
          tests/interop/saving tests/ops tests/training tests/transforms
