// A model's layers differ only in the numbers in their names, so a report shows them once.

#ifndef STREW_TRANSFORMS_REPORT_FOLDING_H
#define STREW_TRANSFORMS_REPORT_FOLDING_H

#include "transforms/report/Report.h"

#include <cstddef>
#include <string>
#include <vector>

namespace mlir::strew {

/// The first of `count` items that are alike.
template <typename Item>
struct Folded {
  Item first;
  size_t count = 1;
};

// In the order of their first items.
std::vector<Folded<Report::Collective>> foldCollectives(const Report &report);
/// The arguments, and then the results.
std::vector<Folded<Report::Tensor>> foldTensors(const Report &report);
std::vector<Folded<Report::Op>> foldOps(const std::vector<Report::Op> &ops);

/// ` and 31 like it` for 32, and nothing for one.
std::string describeOthers(size_t count);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_REPORT_FOLDING_H
