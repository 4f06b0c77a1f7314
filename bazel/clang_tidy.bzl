"""Runs clang-tidy as one cached action for each target.

Nearly all of its time goes into MLIR's headers, so it reads a target's sources as one file.
"""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "use_cpp_toolchain")
load(":compile_command.bzl", "compile_command")

_LANGUAGES = {"c": "c", "cpp": "c++"}

# Even when it finds nothing, clang-tidy counts the warnings that it hid in system headers.
_QUIETLY = '"${@:2}" >"$1" 2>&1 || { cat "$1"; exit 1; }'

def _target_flags(attr):
    copts = [] if "-include-pch" in attr.copts else attr.copts
    return copts + ["-D" + define for define in attr.local_defines]

def _clang_tidy_impl(target, ctx):
    if ctx.rule.kind not in ("cc_binary", "cc_library", "cc_test"):
        return []

    context = cc_common.merge_compilation_contexts(compilation_contexts = [
        dep[CcInfo].compilation_context
        for dep in [target] + getattr(ctx.rule.attr, "implementation_deps", [])
    ])
    reports = []
    for extension, language in _LANGUAGES.items():
        srcs = [src for src in ctx.rule.files.srcs if src.is_source and src.extension == extension]
        if not srcs:
            continue
        command = compile_command(ctx, language, context)
        joined = ctx.actions.declare_file("_tidy/%s.%s" % (ctx.label.name, extension))
        ctx.actions.write(joined, "".join(['#include "%s"\n' % src.path for src in srcs]))
        report = ctx.actions.declare_file(joined.basename + ".txt", sibling = joined)
        tidy = [ctx.file._clang_tidy.path, "--quiet", "--config-file=" + ctx.file._config.path]
        ctx.actions.run_shell(
            command = _QUIETLY,
            arguments = [report.path] + tidy + [joined.path, "--"] +
                        command.flags + _target_flags(ctx.rule.attr),
            inputs = depset(
                srcs + [joined, ctx.file._clang_tidy, ctx.file._config],
                transitive = [command.inputs],
            ),
            outputs = [report],
            mnemonic = "ClangTidy",
            progress_message = "Linting %{label}",
        )
        reports.append(report)
    return [OutputGroupInfo(clang_tidy = depset(reports))]

clang_tidy = aspect(
    _clang_tidy_impl,
    attrs = {
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
        "_clang_tidy": attr.label(default = "@toolchain//:clang-tidy", allow_single_file = True),
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
