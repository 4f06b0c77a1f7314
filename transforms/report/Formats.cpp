// A report as JSON and as text.

#include "transforms/plan/CostModel.h"
#include "transforms/report/Folding.h"
#include "transforms/report/Report.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/Path.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace mlir::strew {

constexpr int kJsonVersion = 1;

// Names come from the input, which need not be UTF-8.
using llvm::json::fixUTF8;

std::string toJson(const Report &report) {
  std::string result;
  llvm::raw_string_ostream stream(result);
  llvm::json::OStream json(stream, 2);
  auto writeTensors = [&](StringRef key, ArrayRef<Report::Tensor> tensors) {
    json.attributeArray(key, [&] {
      for (const Report::Tensor &tensor : tensors)
        json.object([&] {
          json.attribute("name", fixUTF8(tensor.name));
          json.attribute("type", tensor.type);
          json.attribute("sharding", tensor.sharding);
          json.attribute("bytes", tensor.bytes);
          if (!tensor.typical.empty())
            json.attribute("typical", llvm::json::Array(tensor.typical));
        });
    });
  };
  auto writeCollective = [&](const Report::Collective &collective) {
    json.attribute("kind", StringRef(toString(collective.kind)));
    json.attribute("ranks", collective.ranks);
    json.attribute("bytes", collective.bytes);
    json.attribute("axes", llvm::json::Array(llvm::map_to_vector(collective.axes, fixUTF8)));
    json.attribute("element_type", collective.element);
    json.attribute("count", collective.count);
    json.attribute("from", collective.from);
    json.attribute("to", collective.to);
    json.attribute("location", fixUTF8(collective.location));
    json.attribute("module", fixUTF8(collective.module));
    json.attribute("modelled_seconds", collective.seconds);
    json.attribute("cause", fixUTF8(collective.cause));
    json.attribute("results", llvm::json::Array(collective.results));
  };
  auto writeOps = [&](StringRef key, ArrayRef<Report::Op> ops) {
    json.attributeArray(key, [&] {
      for (const Report::Op &op : ops)
        json.value(llvm::json::Object{{"op", fixUTF8(op.name)},
                                      {"location", fixUTF8(op.location)},
                                      {"module", fixUTF8(op.module)}});
    });
  };
  json.object([&] {
    json.attribute("version", kJsonVersion);
    json.attribute("entry", fixUTF8(report.entry));
    json.attributeObject("mesh", [&] {
      for (auto [name, size] : llvm::zip(report.mesh.names, report.mesh.sizes))
        json.attribute(fixUTF8(name), size);
    });
    json.attribute("matmul_flops", report.matmulFlops);
    json.attribute("peak_bytes", report.peakBytes);
    json.attribute("memory_limit", report.memoryLimit);
    json.attribute("assumed_size", report.assumesSizes && !report.hasTypicalSizes
                                       ? std::optional(kAssumedSize)
                                       : std::nullopt);
    json.attribute("assumed_load", report.assumesLoad ? llvm::json::Value("even") : nullptr);
    if (report.pipeline)
      json.attributeArray("passes", [&] {
        for (const Pipeline::Pass &pass : report.pipeline->table)
          json.value(llvm::json::Object{{"rank", pass.stage % report.pipeline->ranks},
                                        {"stage", pass.stage},
                                        {"microbatch", pass.microbatch},
                                        {"kind", Pipeline::nameOf(pass.kind)},
                                        {"start", pass.start},
                                        {"seconds", pass.seconds}});
      });
    json.attribute("modelled_seconds", report.timeline.seconds);
    json.attribute("step_seconds", report.timeline.seconds);
    json.attribute("exposed_seconds", report.timeline.exposedSeconds);
    json.attribute("recomputed_seconds", report.timeline.recomputedSeconds);
    json.attribute("solver_gap", report.gap);
    json.attributeArray("collectives", [&] {
      for (const Report::Collective &collective : report.collectives)
        json.object([&] { writeCollective(collective); });
    });
    writeTensors("arguments", report.arguments);
    writeTensors("results", report.results);
    json.attributeArray("peak", [&] {
      for (const Report::Share &share : report.peakShares)
        json.value(llvm::json::Object{{"what", fixUTF8(share.what)}, {"bytes", share.bytes}});
    });
    json.attributeObject("hardware", [&] {
      const Hardware &hardware = report.hardware;
      json.attribute("memory", hardware.memory);
      json.attribute("memory_bandwidth", hardware.memoryBandwidth);
      json.attribute("bf16_flops", hardware.elementFlops.contains("bf16")
                                       ? hardware.elementFlops.at("bf16")
                                       : hardware.flops);
      json.attribute("link_bandwidth", hardware.link.bandwidth);
      json.attribute("network_bandwidth", report.hardware.nodeSize > 0
                                              ? report.hardware.network.bandwidth
                                              : report.hardware.link.bandwidth);
      json.attribute("node_size", hardware.nodeSize);
    });
    writeOps("ops_without_rule", report.opsWithoutRule);
    writeOps("framework_ops", report.frameworkOps);
  });
  return result + "\n";
}

std::string formatSeconds(double seconds) {
  if (seconds >= 1)
    return llvm::formatv("{0:f2} s", seconds);
  if (seconds >= 1e-3)
    return llvm::formatv("{0:f2} ms", seconds * 1e3);
  return llvm::formatv("{0:f1} us", seconds * 1e6);
}

std::string formatBytes(int64_t bytes) {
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

std::string getTitle(const Report &report) {
  std::vector<std::string> axes;
  for (auto [name, size] : llvm::zip(report.mesh.names, report.mesh.sizes))
    axes.push_back(name + " = " + std::to_string(size));
  return "@" + report.entry + " on mesh [" + llvm::join(axes, ", ") + "]";
}

std::vector<std::string> getNotes(const Report &report) {
  std::vector<std::string> notes;
  if (report.assumesSizes)
    notes.push_back(report.hasTypicalSizes
                        ? "dynamic sizes are taken as the arguments' typical ones"
                        : llvm::formatv("dynamic sizes are taken as {0}", kAssumedSize).str());
  if (report.assumesLoad)
    notes.emplace_back("times and traffic are for an even load on the experts; memory is for the "
                       "worst, in which one rank gets all rows");
  if (report.gap)
    notes.push_back(llvm::formatv(
        "the solver's plan is within {0:f2}% of the best of its candidates", 100 * *report.gap));
  return notes;
}

std::string toSentence(const Report::Collective &c) {
  return llvm::formatv("{0} of {1} over {2}, from [{3}] to [{4}], modelled at {5}: {6}",
                       toString(c.kind), formatBytes(c.bytes), llvm::join(c.axes, ", "), c.from,
                       c.to, formatSeconds(c.seconds), c.cause);
}

/// A line for each op, which ends in `what`.
static std::string listOps(const std::vector<Report::Op> &ops, StringRef what) {
  std::string lines;
  for (const auto &[op, count] : foldOps(ops))
    lines +=
        llvm::formatv("'{0}'{1}{2}{3}: {4}\n", op.name, op.module.empty() ? "" : " in " + op.module,
                      op.location.empty() ? "" : " at " + op.location, describeOthers(count), what);
  return lines;
}

std::string toTable(const Report &report) {
  std::string table = getTitle(report) + "\n\n";
  Rows tensors{{"tensor", "type", "sharding", "per rank"}};
  for (const auto &[tensor, count] : foldTensors(report))
    tensors.push_back({tensor.name + describeOthers(count), tensor.type, tensor.sharding,
                       formatBytes(tensor.bytes)});
  table += layOut(tensors);

  Rows collectives{
      {"#", "collective", "over", "ranks", "bytes", "count", "modelled", "from", "to", "at"}};
  std::string causes;
  for (const auto &[c, alike] : foldCollectives(report)) {
    std::string number = std::to_string(collectives.size());
    collectives.push_back(
        {number, std::string(toString(c.kind)), llvm::join(c.axes, ","), std::to_string(c.ranks),
         formatBytes(c.bytes),
         c.count ? std::to_string(llvm::SaturatingMultiply<uint64_t>(*c.count, alike)) : "?",
         formatSeconds(c.seconds), "[" + c.from + "]", "[" + c.to + "]",
         llvm::sys::path::filename(c.location).str() + describeOthers(alike)});
    if (!c.cause.empty())
      causes += llvm::formatv("{0}: {1}\n", number, c.cause);
  }
  table += report.collectives.empty() ? "no collectives\n\n" : layOut(collectives);
  causes += listOps(report.opsWithoutRule, "runs replicated, for lack of a rule");
  causes += listOps(report.frameworkOps, "run by the framework, not compiled");
  table += causes.empty() ? "" : causes + "\n";
  table += llvm::formatv("the busiest rank: {0} matmul flops, {1} at its peak, {2} modelled\n",
                         report.matmulFlops, formatBytes(report.peakBytes),
                         formatSeconds(report.timeline.seconds));
  if (!report.collectives.empty())
    table += llvm::formatv("it waits {0} for collectives\n",
                           formatSeconds(report.timeline.exposedSeconds));
  if (report.timeline.recomputedSeconds > 0)
    table += llvm::formatv("it spends {0} on recomputing\n",
                           formatSeconds(report.timeline.recomputedSeconds));
  for (const std::string &note : getNotes(report))
    table += note + "\n";
  return table;
}

} // namespace mlir::strew
