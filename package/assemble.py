"""Writes the archive and the wheel. `./dev package` runs it."""

import argparse
import base64
import hashlib
import tarfile
import tempfile
import tomllib
import zipfile
from collections.abc import Iterator
from pathlib import Path

from package.tree import fill

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
# The libraries are loaded through ctypes, so any Python 3 will do.
WHEEL_TAG = "py3-none-linux_x86_64"
# Most of the bytes are LLVM's, which higher levels take minutes to make a tenth smaller.
COMPRESSION = 3
LAUNCHER = """\
#!python
import importlib.util
import os
import sys

(package,) = importlib.util.find_spec("strew").submodule_search_locations
os.execv(os.path.join(package, "bin", "{tool}"), sys.argv)
"""


def write_archive(root: Path, version: str, folder: Path) -> Path:
    def disown(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    name = f"strew-{version}-linux-x86_64"
    path = folder / f"{name}.tar.gz"
    with tarfile.open(path, "w:gz", compresslevel=COMPRESSION) as archive:
        archive.add(root, name, filter=disown)
    return path


def wheel_members(root: Path, version: str) -> Iterator[tuple[str, bytes, int]]:
    """Each file's name, bytes and mode. The archive's folders lie inside the Python package."""
    for path in sorted(root.rglob("*")):
        if path.is_file() and path.parent.suffix != ".egg-info":
            name = path.relative_to(root).as_posix().removeprefix("python/strew/")
            yield f"strew/{name}", path.read_bytes(), path.stat().st_mode
    for tool in sorted(root.glob("bin/strew-*")):
        script = LAUNCHER.format(tool=tool.name).encode()
        yield f"strew-{version}.data/scripts/{tool.name}", script, tool.stat().st_mode
    metadata = [
        "Metadata-Version: 2.4",
        f"Name: {PROJECT['name']}",
        f"Version: {version}",
        f"Summary: {PROJECT['description']}",
        f"License-Expression: {PROJECT['license']}",
        f"Requires-Python: {PROJECT['requires-python']}",
        *(f"Requires-Dist: {name}" for name in PROJECT["dependencies"]),
    ]
    for extra, names in PROJECT["optional-dependencies"].items():
        metadata.append(f"Provides-Extra: {extra}")
        metadata += [f'Requires-Dist: {name}; extra == "{extra}"' for name in names]
    wheel = [
        "Wheel-Version: 1.0",
        "Generator: strew",
        "Root-Is-Purelib: false",
        f"Tag: {WHEEL_TAG}",
    ]
    scripts = ["[console_scripts]", *map(" = ".join, PROJECT["scripts"].items())]
    scripts += (root / "python/strew.egg-info/entry_points.txt").read_text().splitlines()
    for name, lines in (("METADATA", metadata), ("WHEEL", wheel), ("entry_points.txt", scripts)):
        yield f"strew-{version}.dist-info/{name}", "\n".join([*lines, ""]).encode(), 0o100644


def write_wheel(root: Path, version: str, folder: Path) -> Path:
    path = folder / f"strew-{version}-{WHEEL_TAG}.whl"
    record_name, record = f"strew-{version}.dist-info/RECORD", ""
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data, mode in wheel_members(root, version):
            member = zipfile.ZipInfo(name)
            member.external_attr = mode << 16
            wheel.writestr(member, data, zipfile.ZIP_DEFLATED, COMPRESSION)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            record += f"{name},sha256={digest},{len(data)}\n"
        wheel.writestr(record_name, f"{record}{record_name},,\n")
    return path


WRITERS = {"archive": write_archive, "wheel": write_wheel}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contents", type=Path, help="the output of //package:contents")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=WRITERS)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        scratch = Path(name)
        version = fill(scratch / "root", arguments.contents)
        for kind in [arguments.only] if arguments.only else WRITERS:
            written = WRITERS[kind](scratch / "root", version, scratch)
            path = written.replace(arguments.folder / written.name)
            print(f"Wrote {path} ({path.stat().st_size / 2**20:.0f} MiB)", flush=True)


if __name__ == "__main__":
    main()
