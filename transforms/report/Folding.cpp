#include "transforms/report/Folding.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

namespace mlir::strew {

template <typename Item, typename Key>
static std::vector<Folded<Item>> foldByKey(const std::vector<Item> &items, Key keyOf) {
  std::map<std::string, size_t> positions;
  std::vector<Folded<Item>> groups;
  for (const Item &item : items) {
    if (auto [entry, isNew] = positions.try_emplace(keyOf(item), groups.size()); isNew)
      groups.push_back({item});
    else
      ++groups[entry->second].count;
  }
  return groups;
}

static std::string withoutNumbers(std::string text) {
  llvm::erase_if(text, llvm::isDigit);
  return text;
}

/// MLIR spells each layer out, while in Python all layers run the same line.
static std::string placeOfAllLayers(const std::string &location) {
  return StringRef(location).contains(".py:") ? location : withoutNumbers(location);
}

std::vector<Folded<Report::Collective>> foldCollectives(const Report &report) {
  return foldByKey(report.collectives, [](const Report::Collective &c) {
    return llvm::formatv("{0} {1} {2} {3} {4} {5} {6} {7} {8}", toString(c.kind),
                         llvm::join(c.axes, ","), c.bytes, c.element, c.from, c.to,
                         c.count.value_or(-1), placeOfAllLayers(c.location),
                         withoutNumbers(c.module + c.cause))
        .str();
  });
}

std::vector<Folded<Report::Tensor>> foldTensors(const Report &report) {
  std::vector<Report::Tensor> tensors = report.arguments;
  llvm::append_range(tensors, report.results);
  return foldByKey(tensors, [](const Report::Tensor &tensor) {
    return withoutNumbers(tensor.name) + tensor.type + tensor.sharding;
  });
}

std::vector<Folded<Report::Op>> foldOps(const std::vector<Report::Op> &ops) {
  return foldByKey(ops, [](const Report::Op &op) {
    return op.name + placeOfAllLayers(op.location) + withoutNumbers(op.module);
  });
}

std::string describeOthers(size_t count) {
  return count > 1 ? llvm::formatv(" and {0} like it", count - 1).str() : "";
}

} // namespace mlir::strew
