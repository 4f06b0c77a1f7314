#include "transforms/cost/Times.h"

namespace mlir::strew {

double productSeconds(const Hardware &hardware, const ProductSizes &sizes, Type element) {
  return sizes.flops() / hardware.flopsFor(element);
}

} // namespace mlir::strew
