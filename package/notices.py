"""Gathers the licences of the files that a package takes from the toolchain."""

import json
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from package.elf import TOOLCHAIN

INTRODUCTION = """\
strew bundles files from these conda-forge packages. Each has a folder here with its licence, and a
feedstock at conda-forge with its recipe and the address of its source. oneDNN's library is changed
in its name, and may load without __cxa_call_terminate; the rest are as published.
"""
ONEDNN = "lib/strewdnnl.so"


def packages() -> list[Any]:
    return [json.loads(path.read_text()) for path in sorted(TOOLCHAIN.glob("conda-meta/*.json"))]


def cached_texts(package: Any) -> list[Path]:
    """A conda client keeps these with its downloads, and installs none."""
    folder = Path(package.get("extracted_package_dir") or TOOLCHAIN, "info/licenses")
    return sorted(path for path in folder.rglob("*") if path.is_file())


def texts(package: Any, everything: list[Any]) -> Iterator[Path]:
    yield from cached_texts(package)
    for file in package["files"]:
        if re.search(r"^share/licenses/|/(LICENSE|COPYING)[^/]*$", file):
            yield TOOLCHAIN / file
    # GCC's libraries come with their exception to the GPL, but not with the GPL.
    if package.get("license", "").startswith("GPL-3.0"):
        title = re.compile(rb"\s*GNU GENERAL PUBLIC LICENSE\s+Version 3")
        others = (path for other in everything for path in cached_texts(other))
        yield from [path for path in others if title.match(path.read_bytes())][:1]


def original(file: str) -> str:
    """The file of a conda package that this one is a link to or a copy of."""
    path = TOOLCHAIN / ("lib/libdnnl.so" if file == ONEDNN else file)
    return str(path.resolve().relative_to(TOOLCHAIN))


def add_notices(root: Path, borrowed: list[str]) -> None:
    folder, lines, everything = root / "share/strew/third-party", [INTRODUCTION], packages()
    folder.mkdir()
    for package in everything:
        files = set(package["files"])
        own = [file for file in borrowed if original(file) in files]
        if not own:
            continue
        name = package["name"]
        lines.append(f"{name} {package['version']} {package['build']}: {package.get('license')}")
        lines += [f"  {file}" for file in sorted(own)]
        (folder / name).mkdir()
        for text in texts(package, everything):
            shutil.copyfile(text, folder / name / text.name)
        if not any((folder / name).iterdir()):
            print(
                f"warning: the conda client no longer has the licence of {name}. Delete "
                f"{TOOLCHAIN} and build again before you pass this package on",
                file=sys.stderr,
            )
    (folder / "README").write_text("\n".join([*lines, ""]))
