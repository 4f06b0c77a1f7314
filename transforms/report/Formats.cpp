// A report as JSON and as a table.

#include "transforms/plan/CostModel.h"
#include "transforms/report/Report.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace mlir::strew {

constexpr int kJsonVersion = 1;

/// Names come from the input, which need not be UTF-8.
static std::string text(StringRef raw) {
  return llvm::json::isUTF8(raw) ? raw.str() : llvm::json::fixUTF8(raw);
}

std::string toJson(const Report &report) {
  std::string result;
  llvm::raw_string_ostream stream(result);
  llvm::json::OStream json(stream, 2);
  auto writeTensors = [&](StringRef key, ArrayRef<Report::Tensor> tensors) {
    json.attributeArray(key, [&] {
      for (const Report::Tensor &tensor : tensors)
        json.object([&] {
          json.attribute("name", text(tensor.name));
          json.attribute("type", tensor.type);
          json.attribute("sharding", tensor.sharding);
          json.attribute("bytes", tensor.bytes);
        });
    });
  };
  auto writeCollective = [&](const Report::Collective &collective) {
    json.attribute("kind", StringRef(toString(collective.kind)));
    json.attribute("ranks", collective.ranks);
    json.attribute("bytes", collective.bytes);
    json.attribute("axes", llvm::json::Array(llvm::map_to_vector(collective.axes, text)));
    json.attribute("element_type", collective.element);
    json.attribute("count", collective.count);
    json.attribute("from", collective.from);
    json.attribute("to", collective.to);
    json.attribute("location", text(collective.location));
    json.attribute("modelled_seconds", collective.seconds);
  };
  json.object([&] {
    json.attribute("version", kJsonVersion);
    json.attribute("entry", text(report.entry));
    json.attributeObject("mesh", [&] {
      for (auto [name, size] : llvm::zip(report.mesh.names, report.mesh.sizes))
        json.attribute(text(name), size);
    });
    json.attribute("matmul_flops", report.matmulFlops);
    json.attribute("peak_bytes", report.peakBytes);
    json.attribute("assumed_size",
                   report.assumesSizes ? std::optional(kNominalSize) : std::nullopt);
    json.attributeArray("collectives", [&] {
      for (const Report::Collective &collective : report.collectives)
        json.object([&] { writeCollective(collective); });
    });
    writeTensors("arguments", report.arguments);
    writeTensors("results", report.results);
  });
  return result + "\n";
}

static std::string formatBytes(int64_t bytes) {
  auto amount = static_cast<double>(bytes);
  StringRef unit = "B";
  for (StringRef larger : {"KiB", "MiB", "GiB", "TiB"}) {
    if (amount < 1024)
      break;
    amount /= 1024;
    unit = larger;
  }
  return unit == "B" ? llvm::formatv("{0} B", bytes).str()
                     : llvm::formatv("{0:f1} {1}", amount, unit).str();
}

using Rows = std::vector<std::vector<std::string>>;

static std::string layOut(const Rows &rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto &row : rows)
    for (auto [width, cell] : llvm::zip(widths, row))
      width = std::max(width, cell.size());
  std::string table;
  for (const auto &row : rows) {
    std::string line;
    for (auto [width, cell] : llvm::zip(widths, row))
      line += cell + std::string(width + 2 - cell.size(), ' ');
    table += StringRef(line).rtrim().str() + "\n";
  }
  return table + "\n";
}

std::string toTable(const Report &report) {
  std::vector<std::string> axes;
  for (auto [name, size] : llvm::zip(report.mesh.names, report.mesh.sizes))
    axes.push_back(name + " = " + std::to_string(size));
  std::string table = "@" + report.entry + " on mesh [" + llvm::join(axes, ", ") + "]\n\n";

  Rows tensors{{"tensor", "type", "sharding", "per rank"}};
  for (const Report::Tensor &tensor :
       llvm::concat<const Report::Tensor>(report.arguments, report.results))
    tensors.push_back({tensor.name, tensor.type, tensor.sharding, formatBytes(tensor.bytes)});
  table += layOut(tensors);

  Rows collectives{
      {"collective", "over", "ranks", "bytes", "count", "modelled", "from", "to", "at"}};
  for (const Report::Collective &c : report.collectives)
    collectives.push_back({std::string(toString(c.kind)), llvm::join(c.axes, ","),
                           std::to_string(c.ranks), formatBytes(c.bytes),
                           c.count ? std::to_string(*c.count) : "?",
                           llvm::formatv("{0:f1} us", c.seconds * 1e6), "[" + c.from + "]",
                           "[" + c.to + "]", c.location});
  table += report.collectives.empty() ? "no collectives\n\n" : layOut(collectives);
  table += llvm::formatv("the busiest rank: {0} matmul flops, {1} at its peak\n",
                         report.matmulFlops, formatBytes(report.peakBytes));
  if (report.assumesSizes)
    table += llvm::formatv("dynamic sizes are taken as {0}\n", kNominalSize);
  return table;
}

} // namespace mlir::strew
