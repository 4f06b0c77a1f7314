"""How tests start Open MPI."""

import os
import shutil
import tempfile

SCRATCH = os.environ.get("TEST_TMPDIR", tempfile.gettempdir())
# Open MPI needs one, and Bazel gives tests none.
os.environ.setdefault("HOME", SCRATCH)
# Jobs name their shared memory by process id, and Bazel's sandboxes repeat those in one /dev/shm.
os.environ.update(OMPI_MCA_btl_sm_backing_directory=SCRATCH)


def mpirun() -> list[str]:
    """A command for any number of processes, which talk only through shared memory."""
    program = shutil.which("mpirun")
    assert program, "mpirun is not on PATH"
    flags = "--oversubscribe --allow-run-as-root --mca pml ob1 --mca btl self,sm"
    return [os.path.realpath(program), *flags.split()]
