"""Python tests, run by the environment's interpreter."""

load(":script_test.bzl", "script_test")

def strew_py_test(name, main = None, srcs = [], data = [], tools = [], **kwargs):
    """A test that passes if a Python file exits with 0.

    It runs in the root of its runfiles, which is on PYTHONPATH. STREW_BIN names the folder tools.

    Args:
      name: The test's name.
      main: The file to run; by default `<name>.py`.
      srcs: The modules that it imports.
      data: The files that it reads.
      tools: The programs that it runs. They are on PATH.
      **kwargs: Common test attributes, such as args and size.
    """
    script_test(
        name = name,
        command = [main or name + ".py"],
        tools = tools,
        data = srcs + data,
        **kwargs
    )
