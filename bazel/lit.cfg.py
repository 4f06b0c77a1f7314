"""The lit configuration of every strew_lit_tests target. It runs in the root of the runfiles."""

import os
import sys
from typing import Any

import lit.formats

config: Any = globals()["config"]

config.name = "strew"
config.suffixes = [".mlir", ".py", ".test"]
config.test_format = lit.formats.ShTest(execute_external=True)
config.test_source_root = os.getcwd()
config.test_exec_root = os.path.dirname(__file__)
# Bazel has already cut the environment down to what the test declares.
config.environment.update(os.environ)
config.substitutions += [
    ("%python", sys.executable),
    ("%examples", os.path.abspath("examples")),
]
