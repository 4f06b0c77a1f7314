"""Gathers what Bazel builds for a package into one folder."""

load("@toolchain//:environment.bzl", "PREFIX")

_SCRIPT = """
set -eu
out=$1 archive=$2 ar=$3 objects=$4
shift 4
while (($#)); do
  install -D --mode="$([[ -x $1 ]] && echo 755 || echo 644)" "$1" "$out/$2"
  shift 2
done
# Objects of different packages share names, so they are appended and never replaced.
"$ar" qcsD "$out/$archive" "@$objects"
"""

def _package_contents_impl(ctx):
    info = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.libraries])
    objects = [
        file
        for input in info.linking_context.linker_inputs.to_list()
        for library in input.libraries
        for file in library.pic_objects
    ]
    copies = [
        (file, "include/" + file.short_path)
        for file in info.compilation_context.headers.to_list()
        if not file.owner.workspace_name and file.extension in ("h", "inc")
    ]
    for target, folder in ctx.attr.flat.items():
        copies += [(file, folder + "/" + file.basename) for file in target.files.to_list()]
    for target, folder in ctx.attr.nested.items():
        copies += [(file, folder + "/" + file.short_path) for file in target.files.to_list()]

    listing = ctx.actions.declare_file(ctx.label.name + ".objects")
    ctx.actions.write(listing, "\n".join([file.path for file in objects]))
    out = ctx.actions.declare_directory(ctx.label.name)
    ctx.actions.run_shell(
        command = _SCRIPT,
        arguments = [out.path, ctx.attr.archive, PREFIX + "/bin/llvm-ar", listing.path] +
                    [path for file, place in copies for path in (file.path, place)],
        inputs = [listing] + objects + [file for file, _ in copies],
        outputs = [out],
        execution_requirements = {"no-cache": "1"},
        mnemonic = "PackageContents",
    )
    return [DefaultInfo(files = depset([out]))]

package_contents = rule(
    _package_contents_impl,
    attrs = {
        "archive": attr.string(doc = "Where the objects of `libraries` go, as a static library."),
        "flat": attr.label_keyed_string_dict(
            allow_files = True,
            doc = "Files, and the folder that each goes straight into.",
        ),
        "libraries": attr.label_list(
            providers = [CcInfo],
            doc = "Their headers and their dependencies' go under include/.",
        ),
        "nested": attr.label_keyed_string_dict(
            allow_files = True,
            doc = "Files, and the folder under which each keeps its path.",
        ),
    },
)
