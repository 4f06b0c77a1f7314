// What a local program is predicted to do on its busiest rank.

#ifndef STREW_TRANSFORMS_REPORT_REPORT_H
#define STREW_TRANSFORMS_REPORT_REPORT_H

#include "dialect/Dialect.h"
#include "dialect/Pipeline.h"
#include "transforms/cost/Hardware.h"
#include "transforms/report/Causes.h"
#include "transforms/timeline/Timeline.h"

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
    /// The path of the framework's module in which it is, if that is known.
    std::string module;
    /// Empty for a program that was given as a local one.
    std::string cause;
    /// Modelled, for one run.
    double seconds = 0;
    /// The function's results, if nothing else needs it.
    std::vector<int64_t> results;
  };

  struct Tensor {
    std::string name;
    std::string type;
    std::string sharding;
    int64_t bytes = 0;
    ::strew::Shape shape;
    Sharding placements;
    /// Its `strew.typical`, if it has one.
    ::strew::Shape typical;
  };

  struct Op {
    std::string name;
    std::string location;
    std::string module;
  };

  using Share = Memory::Share;

  std::string entry;
  Mesh mesh;
  std::vector<Tensor> arguments;
  std::vector<Tensor> results;
  std::vector<Collective> collectives;
  int64_t matmulFlops = 0;
  /// Its locations live as long as the context.
  Timeline timeline;
  /// Its table then gives the step's time, in place of the timeline's events.
  std::optional<Pipeline> pipeline;
  Hardware hardware;
  int64_t peakBytes = 0;
  std::optional<int64_t> memoryLimit;
  std::vector<Share> peakShares;
  std::vector<Op> opsWithoutRule;
  /// The ops that a framework runs for strew.
  std::vector<Op> frameworkOps;
  /// Under `--auto`: the share of the plan's price by which the best candidate may be cheaper.
  std::optional<double> gap;
  /// Whether the figures take `kAssumedSize` for a size that is known only at run time.
  bool assumesSizes = false;
  /// Whether they take the arguments' typical sizes instead.
  /// Whether rows are routed, so that times depend on where they go.
  bool assumesLoad = false;
  bool hasTypicalSizes = false;
};

Report makeReport(func::FuncOp local, const Hardware &hardware, const Causes *causes = nullptr);

/// An error at `loc`, with what fills the memory, if the peak is over the limit.
LogicalResult verifyFits(const Report &report, int64_t limit, Location loc);

std::string toJson(const Report &report);
std::string toTable(const Report &report);
std::string toHtml(const Report &report);
std::string toTrace(const Report &report);
std::string describeEvent(const Timeline::Event &event);
std::string describePass(const Pipeline::Pass &pass);
std::string toSentence(const Report::Collective &collective);

std::string getTitle(const Report &report);
/// What a reader should know of how the figures came about.
std::vector<std::string> getNotes(const Report &report);

std::string formatBytes(int64_t bytes);
std::string formatSeconds(double seconds);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_REPORT_REPORT_H
