// Each figure is one program's work over its time, after what the earlier figures explain of that.

#include "tools/mains/Calibrate.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace mlir::strew {

using llvm::formatv;

namespace {

class Calibrator {
public:
  Calibrator(int64_t ranks, bool isGpu, Stopwatch time) : ranks(ranks), isGpu(isGpu), time(time) {}

  std::optional<std::string> run() {
    constexpr int kCalls = 32;
    // Far more than a cache holds, and little enough for one.
    const int64_t large = int64_t{1} << (isGpu ? 26 : 24), small = int64_t{1} << (isGpu ? 20 : 17);
    double launch = pointwise(kCalls, 16, "%y{1} = arith.addf %x{1}, %x{1} : {0}") / kCalls;
    bandwidth = 8 * static_cast<double>(large) /
                pointwise(1, large, "%y{1} = arith.addf %x{1}, %x{1} : {0}");
    // The cost model counts an exponential as 16 steps.
    double rate =
        2 * 16 * 8 * static_cast<double>(small) /
        pointwise(8, small, "%e{1} = math.exp %x{1} : {0}\n%y{1} = math.tanh %e{1} : {0}");
    llvm::json::Object profile{{"device", isGpu ? "gpu" : "cpu"},
                               {"launch_latency", launch},
                               {"memory_bandwidth", bandwidth},
                               {"kernel_rate", rate},
                               {"flops", flopsOf("f32", 4)},
                               {"element_flops", llvm::json::Object{{"bf16", flopsOf("bf16", 2)},
                                                                    {"f16", flopsOf("f16", 2)},
                                                                    {"f64", flopsOf("f64", 8)}}},
                               // One rank has no link, and a profile needs one.
                               {"link_latency", 0},
                               {"link_bandwidth", bandwidth}};
    if (ranks > 1) {
      double latency = allReduce(kCalls, 16) / kCalls;
      double sent = 2 * (1 - 1 / static_cast<double>(ranks)) * static_cast<double>(large);
      profile["link_latency"] = latency;
      profile["link_bandwidth"] = sent / beyond(allReduce(1, large / 4), latency);
    }
    return hasFailed
               ? std::nullopt
               : std::optional(formatv("{0:2}\n", llvm::json::Value(std::move(profile))).str());
  }

private:
  /// Noise must not leave nothing.
  static double beyond(double seconds, double explained) {
    return std::max(seconds - explained, seconds / 2);
  }

  /// Of a function from `count` tensors to as many. In `step`, {0} is their type and {1} a number.
  double measure(int count, const std::string &type, StringRef from, const char *step) {
    auto placed = [&](StringRef placement) {
      return formatv("{0} {{strew.sharding = #strew.sharding<@mesh, [{1}]>}", type, placement)
          .str();
    };
    std::vector<std::string> arguments, steps, results;
    for (int index : llvm::seq(count)) {
      arguments.push_back(formatv("%x{0}: {1}", index, placed(from)));
      steps.push_back(formatv(false, step, type, index));
      results.push_back(formatv("%y{0}", index));
    }
    auto repeated = [&](const std::string &text) {
      return llvm::join(std::vector(count, text), ", ");
    };
    std::optional<double> seconds =
        hasFailed
            ? std::nullopt
            : time(formatv("strew.mesh @mesh [all = {0}]\nfunc.func @main({1}) -> ({2}) {{\n{3}\n"
                           "return {4} : {5}\n}",
                           ranks, llvm::join(arguments, ", "), repeated(placed("replicate")),
                           llvm::join(steps, "\n"), llvm::join(results, ", "), repeated(type)));
    hasFailed = !seconds;
    return seconds.value_or(1);
  }

  double pointwise(int count, int64_t size, const char *step) {
    return measure(count, formatv("tensor<{0}xf32>", size), "replicate", step);
  }

  double allReduce(int count, int64_t size) {
    return measure(count, formatv("tensor<{0}xf32>", size), "partial(sum)",
                   "%y{1} = strew.redistribute %x{1} to <@mesh, [replicate]> : {0}");
  }

  double flopsOf(StringRef element, double elementBytes) {
    const int64_t size = isGpu ? 4096 : 1024;
    double seconds = measure(1, formatv("tensor<{0}x{0}x{1}>", size, element), "replicate",
                             "%y{1} = strew.matmul %x{1}, %x{1} : ({0}, {0}) -> {0}");
    auto side = static_cast<double>(size);
    return 2 * side * side * side /
           beyond(seconds, isGpu ? 0 : 3 * side * side * elementBytes / bandwidth);
  }

  int64_t ranks;
  bool isGpu;
  Stopwatch time;
  double bandwidth = 0;
  bool hasFailed = false;
};

} // namespace

std::optional<std::string> calibrate(int64_t ranks, bool isGpu, Stopwatch time) {
  return Calibrator(ranks, isGpu, time).run();
}

} // namespace mlir::strew
