set positional-arguments
set shell := ["bash", "-euc"]

# List the recipes
default:
    @just --list

# Build, run a short sweep and plot it, into results/demo/
demo:
    scripts/demo

# Run the linters and the tests
test:
    scripts/test

# Run the tests that are too slow for `just test`
test-long:
    scripts/test long

# Cross-build for aarch64 and run the unit tests under emulation
test-aarch64:
    scripts/test-aarch64

# Build the packages into dist/: just package [ARCH...]
package *ARGS:
    @scripts/package "$@"

# Install and try what is in dist/: just test-packages [CHECK...]
test-packages *ARGS:
    @scripts/test-packages "$@"

# Compare with perftest and a bare loop: just bench [SECTION...]
bench *ARGS:
    @scripts/bench "$@"

# Run a suite across a link in the lab, against its baseline and its history: just regress [OPTION...]
regress *ARGS:
    @scripts/regress "$@"

# Renew that baseline
baseline *ARGS:
    @scripts/regress --renew "$@"

# Run a mesh under a throwaway Slurm of one node
slurm:
    @scripts/slurm-trial

# Fuzz the parsers: just fuzz [SECONDS [PARSER...]]
fuzz *ARGS:
    @scripts/fuzz "$@"

# Time the parts of the measuring loop
microbench *ARGS:
    cargo bench --package rdmabench --features internals --bench engine -- "$@"

# Format the Rust and the Python
fmt:
    source scripts/lib/setup.sh; setup_rust; setup_python; cargo fmt --all
    .venv/bin/ruff format .

# Run the format checks, the linters and the type checker
lint:
    scripts/test lint

# Run commands on Soft-RoCE: just lab ibv_devinfo
lab *ARGS:
    @scripts/rxe-lab "$@"

# Plot reports: just plot REPORT... --out DIR (default: the demo's)
plot *ARGS:
    @source scripts/lib/setup.sh; setup_python
    @(($#)) || set -- results/demo/report.json --out results/demo; .venv/bin/python plots/plot.py "$@"
