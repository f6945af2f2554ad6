"""Installs packages of conda-forge's into a folder: from_conda.py FOLDER SPEC..."""

import asyncio
import os
import sys

# Only the tools of packaging/conda-tools.txt have it.
import rattler  # type: ignore[import-not-found]


async def main(folder: str, *specs: str) -> None:
    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=host)
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    # rattler's threads may still call into an interpreter that is shutting down.
    os._exit(0)
