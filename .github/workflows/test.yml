# The quick tier on each system and Python. .ci/run is the whole of CI, on Linux.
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
  quick:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    defaults:
      run:
        # Only a login shell activates micromamba's environment.
        shell: ${{ matrix.system == 'macos-15-intel' && 'bash -el {0}' || 'bash' }}
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, windows-11-arm, macos-15, macos-15-intel]
        python: ["3.14"]
        include:
          - { system: ubuntu-24.04, python: "3.11" }
          - { system: ubuntu-24.04, python: "3.12" }
          - { system: ubuntu-24.04, python: "3.13" }
          - { system: ubuntu-24.04, python: "3.14t" }
    steps:
      - uses: actions/checkout@v5
      - if: matrix.system != 'macos-15-intel'
        uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      # PyPI has no llvmlite for Intel's Macs.
      - if: matrix.system == 'macos-15-intel'
        uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: test
          create-args: --channel conda-forge python=${{ matrix.python }} pip llvmlite
      - run: python -m pip install "pip>=25.1"
      - run: python -m pip install --group test --editable ".[cli]"
      - run: python -m pytest --numprocesses auto --dist worksteal --tier=quick
