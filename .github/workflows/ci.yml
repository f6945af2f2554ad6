name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 2 * * *"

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
      # The earlier nights' reports. Only a scheduled run adds to them, and it does so even if it fails.
      - uses: actions/cache/restore@v4
        with:
          path: results/regress/reports
          key: nights-${{ github.run_id }}
          restore-keys: nights-
      - run: scripts/regress --label "commit=$GITHUB_SHA"
      - if: always() && github.event_name == 'schedule'
        uses: actions/cache/save@v4
        with:
          path: results/regress/reports
          key: nights-${{ github.run_id }}
      - if: always()
        run: cat results/regress/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: regress
          path: results/regress/
