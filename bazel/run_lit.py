"""Runs one file of a Bazel test's runfiles under lit."""

import os
import shutil
import sys
import tempfile
from pathlib import Path


def main() -> None:
    test, *flags = sys.argv[1:]
    # lit looks for its configuration above the test and writes beside it, so the test is named
    # through a scratch suite, whose configuration points back at the runfiles.
    suite = Path(tempfile.mkdtemp(dir=os.environ.get("TEST_TMPDIR")))
    shutil.copy(Path(__file__).with_name("lit.cfg.py"), suite)
    program = "from lit.main import main; main()"
    arguments = ["--verbose", "--workers=1", *flags, str(suite / test)]
    os.execv(sys.executable, [sys.executable, "-c", program, *arguments])


if __name__ == "__main__":
    main()
