"""Lets pip install from a checkout or a git URL, by running `./dev package` (PEP 517)."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    # pip isolates a build through these, which would hide the toolchain's own packages.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("PYTHON")
    }
    is_fresh = not Path("bazel-bin").is_symlink()
    with tempfile.TemporaryDirectory() as folder:
        try:
            subprocess.run(
                ["./dev", "package", folder, "--only=wheel"], env=environment, check=True
            )
        finally:
            # pip deletes its clone, which would leave Bazel's server and output tree behind.
            if is_fresh and Path("bazel-bin").is_symlink():
                subprocess.run(["./dev", "bazel", "clean", "--expunge"], env=environment)
        (wheel,) = Path(folder).iterdir()
        shutil.move(wheel, Path(wheel_directory, wheel.name))
    return wheel.name
