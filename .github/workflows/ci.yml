name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    container: rust:1-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test

  regress:
    runs-on: ubuntu-latest
    # The baseline holds for Debian 12's kernel and libraries.
    container: rust:1-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: scripts/regress
      - if: always()
        run: cat results/regress/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: regress
          path: results/regress/
