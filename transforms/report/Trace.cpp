// A report's timeline in the Trace Event Format, which Perfetto opens.

#include "dialect/Wording.h"
#include "transforms/report/Report.h"

#include "llvm/Support/JSON.h"

#include <string>

namespace mlir::strew {

std::string describePass(const Pipeline::Pass &pass) {
  return (Pipeline::nameOf(pass.kind) + " pass of stage " + Twine(pass.stage) +
          (pass.kind == Pipeline::Final ? "" : ", microbatch " + std::to_string(pass.microbatch)))
      .str();
}

std::string describeEvent(const Timeline::Event &event) {
  std::string name = nameOp(event.location);
  return event.kind.str() + (name.empty() ? "" : " for " + name) +
         (event.isRecomputed ? ", again" : "");
}

std::string toTrace(const Report &report) {
  using llvm::json::fixUTF8;
  using llvm::json::Object;
  constexpr double kMicroseconds = 1e6;
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::json::OStream json(stream);
  auto write = [&](StringRef phase, std::string name, int lane, Object rest) {
    rest["ph"] = phase;
    rest["name"] = std::move(name);
    rest["pid"] = 1;
    rest["tid"] = lane;
    json.value(std::move(rest));
  };
  auto label = [&](StringRef what, int lane, const std::string &name) {
    write("M", what.str(), lane, Object{{"args", Object{{"name", fixUTF8(name)}}}});
  };
  json.object([&] {
    json.attributeArray("traceEvents", [&] {
      label("process_name", 0, getTitle(report) + ", modelled");
      if (const std::optional<Pipeline> &pipeline = report.pipeline) {
        for (int rank = 0; rank < pipeline->ranks; ++rank)
          label("thread_name", rank + 1, pipeline->axis + " = " + std::to_string(rank));
        for (const Pipeline::Pass &pass : pipeline->table)
          write("X", describePass(pass), static_cast<int>(pass.stage % pipeline->ranks) + 1,
                Object{{"ts", pass.start * kMicroseconds}, {"dur", pass.seconds * kMicroseconds}});
        return;
      }
      label("thread_name", 1, "compute");
      label("thread_name", 2, "communication");
      for (const Timeline::Event &event : report.timeline.events) {
        write("X", fixUTF8(describeEvent(event)), event.communicates ? 2 : 1,
              Object{{"cat", event.kind},
                     {"ts", event.start * kMicroseconds},
                     {"dur", event.seconds * kMicroseconds},
                     {"args", Object{{"location", fixUTF8(describePlace(event.location))}}}});
        if (!event.communicates)
          write("C", "memory", 0,
                Object{{"ts", event.start * kMicroseconds},
                       {"args", Object{{"bytes", event.heldBytes}}}});
      }
    });
  });
  return text + "\n";
}

} // namespace mlir::strew
