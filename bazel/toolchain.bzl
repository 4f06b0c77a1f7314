"""The @toolchain repository: the compiler, tools and libraries of environment.yml."""

_TOOLS = [
    "bin/clang",
    "bin/clang-tidy",
    "bin/ld.lld",
    "bin/lit",
    "bin/mlir-opt",
    "bin/mlir-tblgen",
    "bin/mpirun",
    "bin/ptxas",
    "bin/python",
    "libexec/llvm/FileCheck",
    "libexec/llvm/count",
    "libexec/llvm/not",
    "libexec/llvm/split-file",
]

_PREFIX_HEADER = """\
#pragma once

// The folder whose bin/ holds ld.lld and ptxas.
#define STREW_TOOLCHAIN_PREFIX "{}"
"""

def _toolchain_repository_impl(ctx):
    prefix = ctx.getenv("STREW_PREFIX")
    if not prefix:
        fail("STREW_PREFIX is not set: run Bazel as `./dev bazel`")

    tools = {path.split("/")[-1]: prefix + "/" + path for path in _TOOLS}
    for name, path in tools.items():
        ctx.symlink(path, name)

    abseil = [
        "-l:" + file.basename
        for file in ctx.path(prefix + "/lib").readdir()
        if file.basename.startswith("libabsl_") and file.basename.endswith(".so")
    ]
    packages = [file.basename for file in ctx.path(prefix + "/conda-meta").readdir()]
    ctx.file("packages.txt", "\n".join(sorted(packages)), executable = False)

    constants = {"ABSEIL_LINKOPTS": sorted(abseil), "PREFIX": prefix, "TOOLS": tools.keys()}
    ctx.file("environment.bzl", "".join(["%s = %r\n" % item for item in constants.items()]))
    ctx.file("toolchain/Prefix.h", _PREFIX_HEADER.format(prefix), executable = False)
    ctx.symlink(Label(":toolchain.BUILD"), "BUILD.bazel")

_toolchain_repository = repository_rule(_toolchain_repository_impl)

# buildifier: disable=unnamed-macro
def strew_toolchain():
    """Defines @toolchain and registers its C++ compiler. Call it from WORKSPACE."""
    _toolchain_repository(name = "toolchain")
    native.register_toolchains("@toolchain//:cc")
