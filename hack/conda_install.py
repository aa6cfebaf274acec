"""Installs one conda-forge package and its dependencies: conda_install.py CACHE NAME VERSION PREFIX."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve
from rattler.exceptions import SolverError


async def install_package(cache: Path, name: str, version: str, prefix: Path) -> None:
    records = await solve(
        ["conda-forge"],
        [f"{name}=={version}"],
        gateway=Gateway(cache_dir=cache / "repodata"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, cache_dir=cache / "packages", show_progress=False)


def main() -> int:
    cache, name, version, prefix = sys.argv[1:]
    try:
        asyncio.run(install_package(Path(cache), name, version, Path(prefix)))
    except SolverError:
        print(f"error: conda-forge has no {name} {version} for this machine", file=sys.stderr, flush=True)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    # Skips the interpreter's shutdown, which would race with rattler's native threads.
    os._exit(main())
