"""Runs a GoogleTest binary's suite SixRanks with a process for each rank."""

import subprocess
import sys

from mpirun import mpirun

sys.exit(
    subprocess.run([*mpirun(), "-n", "6", sys.argv[1], "--gtest_filter=SixRanks.*"]).returncode
)
