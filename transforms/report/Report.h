// What a local program is predicted to do on its busiest rank.

#ifndef STREW_TRANSFORMS_REPORT_REPORT_H
#define STREW_TRANSFORMS_REPORT_REPORT_H

#include "dialect/Dialect.h"
#include "transforms/plan/Hardware.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mlir::strew {

struct Report {
  struct Collective {
    CollectiveKind kind;
    std::vector<std::string> axes;
    int64_t ranks = 0;
    int64_t bytes = 0;
    std::string element;
    /// How often it runs, if that is known.
    std::optional<int64_t> count;
    std::string from;
    std::string to;
    std::string location;
    /// Modelled, for one run.
    double seconds = 0;
  };

  struct Tensor {
    std::string name;
    std::string type;
    std::string sharding;
    int64_t bytes = 0;
  };

  std::string entry;
  Mesh mesh;
  std::vector<Tensor> arguments;
  std::vector<Tensor> results;
  std::vector<Collective> collectives;
  int64_t matmulFlops = 0;
  int64_t peakBytes = 0;
  /// Whether the figures take `kNominalSize` for a size that is known only at run time.
  bool assumesSizes = false;
};

Report makeReport(func::FuncOp local, const Hardware &hardware);

std::string toJson(const Report &report);
std::string toTable(const Report &report);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_REPORT_REPORT_H
