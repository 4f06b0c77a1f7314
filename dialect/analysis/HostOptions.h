#ifndef STREW_DIALECT_ANALYSIS_HOSTOPTIONS_H
#define STREW_DIALECT_ANALYSIS_HOSTOPTIONS_H

#include <cstdint>

namespace mlir::strew {

/// What a target asks of its host program.
struct HostOptions {
  /// Whether BLAS takes complex numbers beside real floats. Other products become kernels.
  bool multipliesComplex = false;
  /// Makes the sources and target of every collective dense and row-major.
  bool denseCollectives = false;
  /// A pointwise op with several consumers is computed in each if that repeats at most this much
  /// work. An addition costs 1, a division 4 and an exponential 16.
  int64_t recomputeBudget = 8;
  /// Leaves a scatter as one stage, for which `getAddresses` gives the positions.
  bool keepsScatters = false;
  /// Whether a collective can run beside other work.
  bool overlapsCollectives = false;
  /// Whether it has libraries for attention and for more kinds of products, which may decline.
  bool offersRoutines = false;
  /// Whether looking elements up, or striding through a wider product, costs less than a launch.
  bool prefersFewLaunches = false;
};

/// On a GPU, arithmetic is cheap beside a trip to memory: a softmax computes its exponentials
/// twice.
inline HostOptions hostOptions(bool isCuda) {
  return isCuda ? HostOptions{.multipliesComplex = true,
                              .denseCollectives = true,
                              .recomputeBudget = 32,
                              .keepsScatters = true,
                              .overlapsCollectives = true,
                              .offersRoutines = true,
                              .prefersFewLaunches = true}
                : HostOptions{};
}

} // namespace mlir::strew

#endif // STREW_DIALECT_ANALYSIS_HOSTOPTIONS_H
