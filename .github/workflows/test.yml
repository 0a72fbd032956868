name: test
on:
  push:
  pull_request:
  schedule:
    - cron: "17 5 * * 1" # weekly, since a new release of a dependency can break the build
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.11", "3.14"] # each installs the newest JAX that it can
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: make test test-slow
  # These jobs have not been run. Linux on ARM has been checked only under emulation.
  platforms:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest, ubuntu-24.04-arm]
    env:
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.14"
      - run: python -m pip install --editable ".[dev]"
      # The tests left out send POSIX signals and read Linux's limits.
      - run: >-
          python -m pytest --quick-compile -n auto
          --ignore tests/study/test_machine.py --ignore tests/study/test_processes.py
