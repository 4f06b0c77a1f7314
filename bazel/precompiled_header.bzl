"""Precompiles a header that includes only system headers."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "use_cpp_toolchain")
load(":compile_command.bzl", "compile_command")

def _precompiled_header_impl(ctx):
    command = compile_command(ctx)
    out = ctx.actions.declare_file(ctx.label.name + ".pch")

    # Read from standard input and without time stamps, the result refers to no file of this
    # sandbox or checkout, so any other can take it from the disk cache.
    flags = ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp", "-x", "c++-header"]
    ctx.actions.run_shell(
        command = 'exec "${@:2}" -c - <"$1"',
        arguments = [ctx.file.src.path, command.compiler, "-o", out.path] + command.flags + flags,
        inputs = depset([ctx.file.src], transitive = [command.inputs]),
        outputs = [out],
        mnemonic = "CppPrecompile",
        progress_message = "Precompiling %s" % ctx.file.src.short_path,
    )
    return [DefaultInfo(files = depset([out]))]

precompiled_header = rule(
    _precompiled_header_impl,
    attrs = {
        "src": attr.label(allow_single_file = [".h"]),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
