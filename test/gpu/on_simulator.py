"""Runs a script that drives the tools, with CUDA on the simulated device: SCRIPT [ARGUMENT...]."""

import os
import sys

environment = {"STREW_BIN": os.path.abspath("test/gpu/tools"), "STREW_FLAGS": "--target=cuda"}
os.execve(sys.executable, [sys.executable, *sys.argv[1:]], os.environ | environment)
