"""Runs mlir-tblgen."""

load("@toolchain//:environment.bzl", "PREFIX")

def _generate_impl(ctx):
    inputs = [ctx.file.td_file] + ctx.files.deps
    repositories = [file.owner.workspace_root or "." for file in inputs]

    args = ctx.actions.args()
    args.add_all(ctx.attr.flags)
    args.add_all(repositories + [PREFIX + "/include"], before_each = "-I", uniquify = True)
    args.add(ctx.file.td_file)
    args.add("-o", ctx.outputs.out)
    ctx.actions.run(
        executable = ctx.file._tblgen,
        arguments = [args],
        inputs = inputs,
        outputs = [ctx.outputs.out],
        mnemonic = "TableGen",
        progress_message = "Generating %{output}",
    )

_generate = rule(
    _generate_impl,
    attrs = {
        "deps": attr.label_list(allow_files = [".td"]),
        "flags": attr.string_list(),
        "out": attr.output(),
        "td_file": attr.label(allow_single_file = [".td"]),
        "_tblgen": attr.label(default = "@toolchain//:mlir-tblgen", allow_single_file = True),
    },
)

def strew_tablegen(name, td_file, outs, deps = [], **kwargs):
    """A cc_library of textual headers generated from a TableGen file.

    Args:
      name: The library's name.
      td_file: The input. It includes others by their path from the repository's root.
      outs: Maps each generated file to its mlir-tblgen flags. Markdown stays out of the library.
      deps: The .td files that td_file includes, directly or not, or filegroups of them.
      **kwargs: Common attributes, such as visibility.
    """
    for out, flags in outs.items():
        _generate(
            name = "%s.%s" % (name, out),
            td_file = td_file,
            deps = deps,
            flags = flags,
            out = out,
            **kwargs
        )
    native.cc_library(
        name = name,
        textual_hdrs = [out for out in outs if not out.endswith(".md")],
        deps = ["@toolchain//:mlir"],
        **kwargs
    )
