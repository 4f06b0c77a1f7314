"""Installs conda-forge packages with py-rattler, under whatever Python the machine has."""

from __future__ import annotations

import argparse
import asyncio
from pathlib import Path

import rattler


async def install(specs: list[str], prefix: Path, cache: Path) -> None:
    print(f"Solving for {len(specs)} packages", flush=True)
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    print(f"Installing {len(records)} packages", flush=True)
    await rattler.install(records, prefix, cache_dir=cache, execute_link_scripts=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("cache", type=Path, help="where to keep downloads")
    parser.add_argument("specs", nargs="+")
    args = parser.parse_args()
    asyncio.run(install(args.specs, args.prefix, args.cache))


if __name__ == "__main__":
    main()
