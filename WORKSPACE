workspace(name = "strew")

load("//bazel:offline.bzl", "offline_defaults")
load("//bazel:toolchain.bzl", "strew_toolchain")

offline_defaults()

strew_toolchain()
