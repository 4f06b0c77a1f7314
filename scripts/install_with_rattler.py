"""Installs an environment.yml with py-rattler, under whatever Python the machine has."""

import argparse
import asyncio
import re
from pathlib import Path

import rattler


async def install(environment: Path, prefix: Path, cache: Path) -> None:
    # The file is one flat list, which spares the bootstrap a YAML parser.
    specs = re.findall(r"^ +- +([^\s#]+)", environment.read_text(), re.MULTILINE)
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
    parser.add_argument("environment", type=Path)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("cache", type=Path, help="where to keep downloads")
    args = parser.parse_args()
    asyncio.run(install(args.environment, args.prefix, args.cache))


if __name__ == "__main__":
    main()
