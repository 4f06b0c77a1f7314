"""How tests start Open MPI."""

import os
import shutil
import tempfile

# Open MPI needs one, and Bazel gives tests none.
os.environ.setdefault("HOME", os.environ.get("TEST_TMPDIR", tempfile.gettempdir()))


def mpirun() -> list[str]:
    """A command for any number of processes, which talk only through shared memory."""
    program = shutil.which("mpirun")
    assert program, "mpirun is not on PATH"
    flags = "--oversubscribe --allow-run-as-root --mca pml ob1 --mca btl self,sm"
    return [os.path.realpath(program), *flags.split()]
