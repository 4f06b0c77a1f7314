"""Reads and edits what a binary asks of the dynamic loader."""

import re
import struct
import subprocess
import sys
from pathlib import Path

TOOLCHAIN = Path(sys.executable).resolve().parents[1]
SYMBOL_BYTES, SYMBOL_INFO, WEAK_FUNCTION = 24, 4, 0x22
VERSION_FLAGS, WEAK_VERSION = 4, 2


def read(binary: Path, *flags: str) -> str:
    return subprocess.check_output([TOOLCHAIN / "bin/llvm-readelf", *flags, binary], text=True)


def dynamic_entries(binary: Path, tag: str) -> list[str]:
    return re.findall(rf"\({tag}\).*\[(.*)\]", read(binary, "--dynamic"))


def set_run_path(binary: Path, path: str) -> None:
    """Overwrites it in place. Bazel's names the toolchain twice, so a relative one fits."""
    (old,) = (entry.encode() + b"\0" for entry in dynamic_entries(binary, "RUNPATH"))
    binary.write_bytes(binary.read_bytes().replace(old, path.encode().ljust(len(old), b"\0")))


def required_versions(binary: Path) -> list[str]:
    """Of other libraries' symbols, such as `GLIBCXX_3.4.30`."""
    return re.findall(r"Name: (\S+)\s+Flags: none\s+Version:", read(binary, "--version-info"))


def make_optional(binary: Path, function: str) -> None:
    """Lets it load without a function, if that is all it uses of the function's version."""
    listing = read(binary, "--wide", "--section-headers", "--dyn-symbols", "--version-info")
    use = re.search(rf"^ *(\d+):.* UND {function}@(\S+)", listing, re.M)
    if not use or listing.count(f"@{use[2]}") > 1:
        return

    def offset(pattern: str) -> int:
        (digits,) = re.findall(pattern, listing)
        return int(digits, 16)

    symbol = offset(r" DYNSYM +\w+ (\w+)") + int(use[1]) * SYMBOL_BYTES
    version = offset(r" VERNEED +\w+ (\w+)") + offset(rf"0x(\w+): +Name: {re.escape(use[2])} ")
    data = bytearray(binary.read_bytes())
    data[symbol + SYMBOL_INFO] = WEAK_FUNCTION
    struct.pack_into("<H", data, version + VERSION_FLAGS, WEAK_VERSION)
    binary.write_bytes(data)
