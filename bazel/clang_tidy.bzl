"""Runs clang-tidy as one cached action for each source file."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "use_cpp_toolchain")
load(":compile_command.bzl", "compile_command")

_LANGUAGES = {"c": "c", "cpp": "c++"}

# Even when it finds nothing, clang-tidy counts the warnings that it hid in system headers.
_QUIETLY = '"${@:2}" >"$1" 2>&1 || { cat "$1"; exit 1; }'

def _target_flags(attr):
    # Without the precompiled header, a file that relies on it for an include fails here.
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
    for src in ctx.rule.files.srcs:
        if not src.is_source or src.extension not in _LANGUAGES:
            continue
        command = compile_command(ctx, _LANGUAGES[src.extension], context)
        report = ctx.actions.declare_file("_tidy/%s/%s.txt" % (ctx.label.name, src.path))
        tidy = [ctx.file._clang_tidy.path, "--quiet", "--config-file=" + ctx.file._config.path]
        ctx.actions.run_shell(
            command = _QUIETLY,
            arguments = [report.path] + tidy + [src.path, "--"] +
                        command.flags + _target_flags(ctx.rule.attr),
            inputs = depset(
                [src, ctx.file._clang_tidy, ctx.file._config],
                transitive = [command.inputs],
            ),
            outputs = [report],
            mnemonic = "ClangTidy",
            progress_message = "Linting %s" % src.short_path,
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
