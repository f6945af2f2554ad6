#!/usr/bin/env python3
"""Plot rdmabench reports from a checkout: plots/plot.py REPORT... --out DIR."""

import sys
from pathlib import Path

try:
    from rdmabench_plots.cli import main
except ModuleNotFoundError as error:
    sys.exit(
        f"plot.py: {error}; to get what it needs: pip install {Path(__file__).resolve().parent}"
    )

if __name__ == "__main__":
    sys.exit(main())
