"""Makes a folder that needs nothing but the C library, from Bazel's files and the toolchain's."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

TOOLCHAIN = Path(sys.executable).resolve().parents[1]
# What the compiler runs or reads to make a library.
HELPERS = ["bin/ld.lld", "bin/ptxas", "bin/fatbinary", "nvvm/libdevice/libdevice.10.bc"]
# These must match the user's driver and launcher, so they are the user's.
UNBUNDLED = re.compile(r"lib(cuda|cublas|nccl|nv|mpi)")
RUN_PATH = b"$ORIGIN/../lib"
VERSION_FILE = """\
set(PACKAGE_VERSION {version})
# Before 1.0, only releases of one minor version are compatible.
if(PACKAGE_FIND_VERSION VERSION_LESS_EQUAL PACKAGE_VERSION
   AND PACKAGE_FIND_VERSION VERSION_GREATER_EQUAL {minor})
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION VERSION_EQUAL PACKAGE_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
"""


def dynamic_entries(binary: Path, tag: str) -> list[str]:
    listing = subprocess.check_output([TOOLCHAIN / "bin/llvm-readelf", "-d", binary], text=True)
    return re.findall(rf"\({tag}\).*\[(.*)\]", listing)


def binaries(root: Path) -> list[Path]:
    return sorted([*root.glob("bin/*"), *root.glob("lib/*.so*")])


def point_at_own_libraries(binary: Path) -> None:
    """Overwrites the run path in place. It names the toolchain twice, so the new one fits."""
    (old,) = (path.encode() + b"\0" for path in dynamic_entries(binary, "RUNPATH"))
    binary.write_bytes(binary.read_bytes().replace(old, RUN_PATH.ljust(len(old), b"\0")))


def borrow(root: Path, file: str) -> None:
    (root / file).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(TOOLCHAIN / file, root / file)


def borrow_libraries(root: Path) -> list[str]:
    """conda-forge's binaries already look for their libraries relative to themselves."""
    borrowed: list[str] = []
    pending = binaries(root)
    while pending:
        for name in dynamic_entries(pending.pop(), "NEEDED"):
            file = f"lib/{name}"
            if file not in borrowed and not UNBUNDLED.match(name) and (TOOLCHAIN / file).exists():
                borrow(root, file)
                borrowed.append(file)
                pending.append(root / file)
    return borrowed


def add_notices(root: Path, borrowed: list[str]) -> None:
    """Names the borrowed files' packages, with the licence texts that the conda client has kept."""
    folder, lines = root / "share/strew/third-party", []
    folder.mkdir()
    files = {str((TOOLCHAIN / file).resolve().relative_to(TOOLCHAIN)) for file in borrowed}
    for record in sorted(TOOLCHAIN.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if files.isdisjoint(package["files"]):
            continue
        lines.append(f"{package['name']} {package['version']}: {package.get('license')}\n")
        texts = Path(package.get("extracted_package_dir") or TOOLCHAIN, "info/licenses")
        if texts.is_dir():
            shutil.copytree(texts, folder / package["name"])
    (folder / "README").write_text("Files from these conda-forge packages:\n\n" + "".join(lines))


def fill(root: Path, contents: Path) -> str:
    """Creates `root`, and returns strew's version."""
    shutil.copytree(contents, root)
    for path in [root, *root.rglob("*")]:
        # Bazel's outputs are all read-only and executable.
        path.chmod(
            0o755 if path.is_dir() or path.parent.name == "bin" or path.suffix == ".so" else 0o644
        )
    for binary in binaries(root):
        point_at_own_libraries(binary)
    for helper in HELPERS:
        borrow(root, helper)
    add_notices(root, HELPERS + borrow_libraries(root))
    banner = subprocess.check_output([root / "bin/strew-compile", "--version"], text=True)
    version = banner.split()[1].rstrip(",")
    (root / "lib/cmake/strew/strewConfigVersion.cmake").write_text(
        VERSION_FILE.format(version=version, minor=version.rpartition(".")[0])
    )
    return version
