#include "transforms/cost/Times.h"

namespace mlir::strew {

double attentionSeconds(const Hardware &hardware, const AttentionSizes &sizes, Type element) {
  return sizes.visible * sizes.flops() / hardware.flopsFor(element);
}

} // namespace mlir::strew
