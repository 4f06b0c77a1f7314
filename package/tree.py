"""Makes a folder that needs nothing but the C library, from Bazel's files and the toolchain's."""

import re
import shutil
import subprocess
from pathlib import Path

from package.elf import TOOLCHAIN, dynamic_entries, make_optional, set_run_path
from package.notices import ONEDNN, add_notices

LINKER = "bin/ld.lld"
# These must match the user's driver and launcher, so they are the user's.
UNBUNDLED = re.compile(r"lib(cuda|cublas|nccl|nv|mpi)")
VERSION_FILE = """\
set(PACKAGE_VERSION {version})
if(PACKAGE_FIND_VERSION VERSION_LESS_EQUAL PACKAGE_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION VERSION_EQUAL PACKAGE_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
"""


def binaries(root: Path) -> list[Path]:
    return sorted([*root.glob("bin/*"), *root.glob("lib/*.so*")])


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


def fill(root: Path, contents: Path) -> str:
    """Creates `root`, and returns strew's version."""
    shutil.copytree(contents, root)
    for path in [root, *root.rglob("*")]:
        # Bazel's outputs are all read-only and executable.
        path.chmod(
            0o755 if path.is_dir() or path.parent.name == "bin" or path.suffix == ".so" else 0o644
        )
    for binary in binaries(root):
        (folders,) = dynamic_entries(binary, "RUNPATH")
        wheels = [
            folder for folder in folders.split(":") if folder.startswith("$ORIGIN/../../nvidia/")
        ]
        set_run_path(binary, ":".join(["$ORIGIN/../lib", *wheels]))
    borrow(root, LINKER)
    add_notices(root, [LINKER, *borrow_libraries(root)])
    # Python may have loaded the system's libstdc++ first, and before GCC 14 that lacks this
    # function. oneDNN calls it only to end the process.
    make_optional(root / ONEDNN, "__cxa_call_terminate")
    banner = subprocess.check_output([root / "bin/strew-compile", "--version"], text=True)
    version = banner.split()[1].rstrip(",")
    (root / "lib/cmake/strew/strewConfigVersion.cmake").write_text(
        VERSION_FILE.format(version=version)
    )
    return version
