"""What the compiler has made before, on disk, under a digest of all that it depends on."""

import contextlib
import functools
import hashlib
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from . import _files, _native

_MOST_BYTES = 2 << 30
_CHECK_BYTES = hashlib.sha256().digest_size


def _folder() -> Path | None:
    chosen = os.environ.get("STREW_LIBRARY_CACHE")
    if chosen is not None:
        return Path(chosen) if chosen else None
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "strew", "libraries")


@functools.cache
def _surroundings() -> bytes:
    """The compiler, and the processor, for which it writes code."""
    compiler = _native.find(*_native.COMPILER).stat()
    first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    processor = [line for line in first_core if line.startswith(("model", "flags"))]
    return repr((compiler.st_size, compiler.st_mtime_ns, processor)).encode()


def digest(parts: Iterable[bytes]) -> str:
    whole = hashlib.sha256(_surroundings())
    for part in parts:
        whole.update(hashlib.sha256(part).digest())
    return whole.hexdigest()


def read(key: str) -> bytes | None:
    """Nothing for an entry that is missing or damaged."""
    if not (folder := _folder()):
        return None
    path = folder / f"{key}.entry"
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):  # The folder may be read-only.
        os.utime(path)
    check, contents = stored[:_CHECK_BYTES], stored[_CHECK_BYTES:]
    return contents if hashlib.sha256(contents).digest() == check else None


def write(key: str, contents: bytes) -> None:
    """Other processes see all of an entry or none. Those least lately used make room."""
    if not (folder := _folder()):
        return
    try:
        # Its libraries are code that this user will run.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _files.write_all({folder / f"{key}.entry": [hashlib.sha256(contents).digest(), contents]})
    except OSError as error:
        warnings.warn(f"strew cannot cache in {folder}: {error.strerror}", stacklevel=2)
        return
    with contextlib.suppress(FileNotFoundError):  # Another process is making room too.
        room, entries = _MOST_BYTES, {path: path.stat() for path in folder.glob("*.entry")}
        for path in sorted(entries, key=lambda path: -entries[path].st_mtime):
            if (room := room - entries[path].st_size) < 0:
                path.unlink()
