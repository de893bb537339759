name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - name: Keep line ends as they are
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # a test runs version 0.1 beside this one
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install
        run: |
          python -m pip install uv
          uv pip install --system --requirements requirements.lock --editable .
      - name: Allow pid namespaces
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Demo
        run: eventstore demo "$RUNNER_TEMP/Zoë's demo"
      - name: Tests
        env:
          PYTHONUTF8: "1" # for the tests' own files; those of the command turn it off
        # With CI=true a test fails where its server or browser is missing. Here it is skipped.
        run: CI='' pytest --slow --numprocesses auto --dist loadgroup
