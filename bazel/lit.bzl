"""lit tests, one target for each file."""

load(":script_test.bzl", "script_test")

_UTILITIES = [
    "@toolchain//:FileCheck",
    "@toolchain//:count",
    "@toolchain//:not",
    "@toolchain//:split-file",
]

def strew_lit_tests(name, srcs, tools = [], data = [], size = "small", **kwargs):
    """A test `<file>.test` for each file, and a suite of them all.

    Args:
      name: The suite's name.
      srcs: .mlir, .test or .py files with RUN lines.
      tools: Programs to put on PATH, beside FileCheck, not, count, split-file and python.
      data: Other files that the tests read. `%examples` names the folder examples.
      size: Each test's size.
      **kwargs: Common test attributes, such as timeout.
    """
    for src in srcs:
        script_test(
            name = src + ".test",
            command = [Label(":run_lit.py"), src],
            tools = tools + _UTILITIES,
            data = data + [Label(":lit.cfg.py")],
            size = size,
            **kwargs
        )
    if srcs:  # An empty suite would mean every test of the package.
        native.test_suite(name = name, tests = [src + ".test" for src in srcs])
