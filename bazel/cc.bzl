"""C++ libraries that use MLIR."""

def strew_mlir_library(name, deps = [], **kwargs):
    """A cc_library that depends on MLIR.

    Args:
      name: The library's name.
      deps: Its other dependencies.
      **kwargs: Passed to cc_library.
    """
    mlir = "@toolchain//:mlir"
    native.cc_library(
        name = name,
        deps = [dep for dep in deps if dep != mlir] + [mlir],
        **({"linkstatic": True} | kwargs)
    )
