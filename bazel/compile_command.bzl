"""The C++ toolchain's command line, for actions other than Bazel's own compiles."""

load("@bazel_tools//tools/build_defs/cc:action_names.bzl", "ACTION_NAMES")
load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain")

def compile_command(ctx, language = "c++", context = None):
    """Describes a compile, less its input and output.

    Args:
      ctx: The context of a rule or aspect with the C++ toolchain and fragment.
      language: "c++" or "c".
      context: A CompilationContext, for its include folders and defines.

    Returns:
      A struct of `compiler`, `flags` and `inputs`.
    """
    toolchain = find_cpp_toolchain(ctx)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    context = context or cc_common.create_compilation_context()
    options = ctx.fragments.cpp
    is_c = language == "c"
    action = ACTION_NAMES.c_compile if is_c else ACTION_NAMES.cpp_compile
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        user_compile_flags = options.copts + (options.conlyopts if is_c else options.cxxopts),
        include_directories = context.includes,
        quote_include_directories = context.quote_includes,
        system_include_directories = context.system_includes,
        preprocessor_defines = depset(transitive = [context.defines, context.local_defines]),
        use_pic = toolchain.needs_pic_for_dynamic_libraries(feature_configuration = features),
    )
    return struct(
        compiler = toolchain.compiler_executable,
        flags = cc_common.get_memory_inefficient_command_line(
            feature_configuration = features,
            action_name = action,
            variables = variables,
        ),
        inputs = depset(transitive = [toolchain.all_files, context.headers]),
    )
