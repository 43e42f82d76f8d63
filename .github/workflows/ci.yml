name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  nox:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        session: [lint, tests, install, docs, workflows]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: "17"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/aiokafkalite
          key: kafka-${{ hashFiles('tests/support/jars.py') }}
      - if: matrix.session == 'tests'
        run: |
          sudo apt-get update
          sudo DEBIAN_FRONTEND=noninteractive apt-get install -y krb5-kdc krb5-admin-server libkrb5-dev
      - if: matrix.session == 'workflows'
        uses: mamba-org/setup-micromamba@v2
      - run: python -m pip install nox
      - run: nox -s ${{ matrix.session }}
