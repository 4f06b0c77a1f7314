"""C++ libraries that use MLIR."""

_MLIR = "@toolchain//:mlir"
_PRECOMPILED = Label(":mlir_precompiled")

def strew_mlir_library(name, deps = [], **kwargs):
    """A cc_library that depends on MLIR and compiles with its common headers precompiled.

    Args:
      name: The library's name.
      deps: Its other dependencies.
      **kwargs: Passed to cc_library. With `copts` the precompiled header is left out, since it
        fits only the flags that it was made with.
    """
    defaults = {"linkstatic": True}
    if "copts" not in kwargs:
        defaults["additional_compiler_inputs"] = [_PRECOMPILED]
        defaults["copts"] = ["-include-pch", "$(location %s)" % _PRECOMPILED]
    native.cc_library(
        name = name,
        deps = [dep for dep in deps if dep != _MLIR] + [_MLIR],
        **(defaults | kwargs)
    )
