"""The rule under strew_lit_tests and strew_py_test: a command that runs with tools on PATH."""

_LAUNCHER = """\
#!/usr/bin/env bash
set -euo pipefail
export PATH="{path}:$PATH" PYTHONPATH="$PWD:$PWD/python" STREW_BIN="$PWD/tools"
export PYTHONDONTWRITEBYTECODE=1 PYTHONNOUSERSITE=1 STREW_LIBRARY_CACHE=
exec python {scripts} "$@"
"""

def _script_test_impl(ctx):
    folders = depset(["$PWD/" + file.short_path.rpartition("/")[0] for file in ctx.files.tools])
    launcher = ctx.actions.declare_file(ctx.label.name + ".launcher")
    ctx.actions.write(
        launcher,
        _LAUNCHER.format(
            path = ":".join(folders.to_list()),
            scripts = " ".join(["'%s'" % file.short_path for file in ctx.files.command]),
        ),
        is_executable = True,
    )
    runfiles = ctx.runfiles(ctx.files.command + ctx.files.tools + ctx.files.data).merge_all([
        target[DefaultInfo].default_runfiles
        for target in ctx.attr.tools + ctx.attr.data
    ])
    return [DefaultInfo(executable = launcher, runfiles = runfiles)]

_script_test = rule(
    _script_test_impl,
    attrs = {
        "command": attr.label_list(allow_files = True),
        "data": attr.label_list(allow_files = True),
        # In the target configuration, so that they are not compiled a second time.
        "tools": attr.label_list(allow_files = True),
    },
    test = True,
)

def _unique(labels):
    return depset([native.package_relative_label(label) for label in labels]).to_list()

def script_test(name, command, tools, data, **kwargs):
    """A test that runs the environment's Python from the root of its runfiles.

    Args:
      name: The test's name.
      command: The script, then the files that are its arguments.
      tools: Programs to put on PATH.
      data: Other files that the test reads.
      **kwargs: Common test attributes.
    """
    _script_test(
        name = name,
        command = command,
        tools = _unique(tools + ["@toolchain//:python"]),
        data = _unique(data),
        **kwargs
    )
