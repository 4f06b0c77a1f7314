# The BUILD file of @toolchain. Headers are on the compiler's system include path, so a library is
# only its link flags.

load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")
load(":environment.bzl", "ABSEIL_LINKOPTS", "PREFIX", "TOOLS")

package(default_visibility = ["//visibility:public"])

CUDA = PREFIX + "/targets/x86_64-linux"

exports_files(TOOLS)

cc_library(
    name = "prefix_header",
    hdrs = ["toolchain/Prefix.h"],
)

# A second LLVM lies beside this one, so the versions are spelled out.
cc_library(
    name = "llvm",
    linkopts = ["-lLLVM-21"],
)

cc_library(
    name = "mlir",
    linkopts = ["-l:libMLIR.so.21.1"],
    deps = [":llvm"],
)

cc_library(
    name = "mlir_execution_engine",
    linkopts = ["-lMLIRExecutionEngineShared"],
    deps = [":mlir"],
)

cc_library(
    name = "absl",
    linkopts = ABSEIL_LINKOPTS,
)

cc_library(
    name = "gtest_main",
    testonly = True,
    linkopts = [
        "-lgmock_main",
        "-lgmock",
        "-lgtest",
    ],
)

# The copy that scripts/environment.sh makes, which cannot clash with a framework's oneDNN.
cc_library(
    name = "onednn",
    linkopts = ["-l:strewdnnl.so"],
)

cc_library(
    name = "highs",
    linkopts = ["-lhighs"],
)

# The runtime that oneDNN threads through: omp_set_num_threads in another would not reach it.
cc_library(
    name = "openmp",
    linkopts = ["-lgomp"],
)

cc_library(
    name = "mpi",
    linkopts = ["-lmpi"],
)

cc_library(name = "cuda_headers")

cc_library(
    name = "cuda_runtime",
    linkopts = ["-lcudart"],
    deps = [":cuda_headers"],
)

# Links against the stub; the program loads only where a driver provides libcuda.so.1.
cc_library(
    name = "cuda_driver_stub",
    linkopts = [
        "-L%s/lib/stubs" % CUDA,
        "-lcuda",
    ],
    deps = [":cuda_headers"],
)

cc_library(
    name = "cublas",
    linkopts = [
        "-lcublas",
        "-lcublasLt",
    ],
    deps = [":cuda_runtime"],
)

cc_library(
    name = "cudnn",
    linkopts = [
        "-lcudnn",
        "-lnvrtc",
    ],
    deps = [":cuda_runtime"],
)

cc_library(
    name = "nccl",
    linkopts = ["-lnccl"],
    deps = [":cuda_runtime"],
)

cc_toolchain_config(
    name = "clang_config",
    abi_libc_version = "local",
    abi_version = "local",
    compile_flags = [
        "-isystem%s/include/highs" % PREFIX,
        "-isystem%s/lib/python3.12/site-packages/include" % PREFIX,  # cuDNN's front end.
        "-isystem%s/include" % CUDA,
        "-Wall",
        "-Wextra",
        "-Werror",
        # MLIR's generated code and overridden hooks leave parameters unused.
        "-Wno-unused-parameter",
        "-Wno-missing-field-initializers",
    ],
    compiler = "clang",
    cpu = "k8",
    cxx_builtin_include_directories = [
        CUDA + "/include",
        PREFIX + "/bin/../include",
        PREFIX + "/include",
        PREFIX + "/lib",
        PREFIX + "/x86_64-conda-linux-gnu",
    ],
    cxx_flags = ["-std=c++20"],
    dbg_compile_flags = ["-g"],
    host_system_name = "local",
    link_flags = [
        "-fuse-ld=lld",
        "-L%s/lib" % CUDA,
        "-Wl,-rpath,%s/lib" % PREFIX,
        "-Wl,--as-needed",
    ],
    link_libs = [
        "-lstdc++",
        "-lm",
    ],
    opt_compile_flags = [
        "-O2",
        "-DNDEBUG",
        "-ffunction-sections",
        "-fdata-sections",
    ],
    opt_link_flags = ["-Wl,--gc-sections"],
    supports_start_end_lib = True,
    target_libc = "local",
    target_system_name = "local",
    tool_paths = {
        name: "%s/bin/%s" % (PREFIX, program)
        for name, program in {
            "ar": "llvm-ar",
            "cpp": "clang-cpp",
            "dwp": "llvm-dwp",
            "gcc": "clang",
            "gcov": "llvm-cov",
            "ld": "ld.lld",
            "llvm-cov": "llvm-cov",
            "nm": "llvm-nm",
            "objcopy": "llvm-objcopy",
            "objdump": "llvm-objdump",
            "strip": "llvm-strip",
        }.items()
    },
    toolchain_identifier = "strew-clang",
)

filegroup(name = "nothing")

# Bazel does not see the environment's files. The list of its packages stands in for them in cache
# keys, in case a reinstall resolves other versions.
cc_toolchain(
    name = "clang_toolchain",
    all_files = "packages.txt",
    compiler_files = "packages.txt",
    dwp_files = ":nothing",
    linker_files = "packages.txt",
    objcopy_files = ":nothing",
    strip_files = ":nothing",
    supports_param_files = True,
    toolchain_config = ":clang_config",
)

toolchain(
    name = "cc",
    toolchain = ":clang_toolchain",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)
