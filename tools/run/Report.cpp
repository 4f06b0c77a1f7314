#include "tools/run/Report.h"

#include "runtime/Errors.h"
#include "runtime/backend/CTypes.h"
#include "tools/formats/Json.h"

#include "absl/strings/str_format.h"

#include <algorithm>
#include <map>
#include <vector>

namespace strew::run {

constexpr int kStatisticsVersion = 1;

static void appendCollective(std::string *json, const strew_collective_info *collective) {
  absl::StrAppendFormat(
      json,
      "\n    {\"kind\": \"%s\", \"ranks\": %d, \"bytes\": %d, \"axes\": [%s], "
      "\"element_type\": \"%s\"}",
      collective->kind, collective->ranks, collective->bytes,
      absl::StrJoin(std::span(collective->axis_names, collective->axis_count), ", ", appendQuoted),
      toString(runtime::fromC(collective->type)));
}

FileError writeStatistics(OutputFile &file, const strew_statistics &statistics,
                          std::span<const double> seconds) {
  auto appendSeconds = [](std::string *json, double time) {
    absl::StrAppendFormat(json, "%.9f", time);
  };
  const std::span collectives(statistics.collectives, statistics.collective_count);
  std::string json =
      absl::StrCat("{\n  \"version\": ", kStatisticsVersion, ",\n  \"collectives\": [");
  int64_t written = 0;
  for (size_t index = 0; index < collectives.size(); ++index) {
    json += index == 0 ? "" : ",";
    appendCollective(&json, collectives[index]);
    // A long loop's list is written in parts.
    if (json.size() < (1 << 16))
      continue;
    if (FileError error = file.write(written, json))
      return error;
    written += std::ssize(json);
    json.clear();
  }
  absl::StrAppend(&json, collectives.empty() ? "" : "\n  ",
                  "],\n  \"matmul_flops\": ", statistics.matmul_flops,
                  ",\n  \"allocated_bytes\": ", statistics.allocated_bytes, ",\n  \"seconds\": [",
                  absl::StrJoin(seconds, ", ", appendSeconds), "]\n}\n");
  return file.write(written, json);
}

static std::string ranksText(const Mesh &mesh) {
  std::vector<std::string> axes;
  for (int axis = 0; axis < mesh.axisCount(); ++axis)
    axes.push_back(absl::StrCat(mesh.names[axis], "=", mesh.sizes[axis]));
  if (mesh.rankCount() == 1)
    return "1 rank";
  return absl::StrCat(mesh.rankCount(), " ranks (", absl::StrJoin(axes, ", "), ")");
}

static std::string timeText(std::span<const double> seconds) {
  std::vector<double> sorted(seconds.begin(), seconds.end());
  std::ranges::sort(sorted);
  const double median = (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
  return absl::StrCat(absl::StrFormat("%.3f ms", median * 1e3),
                      sorted.size() == 1 ? "" : absl::StrCat(" (median of ", sorted.size(), ")"));
}

static std::string collectivesText(const strew_statistics &statistics) {
  std::map<std::string, int64_t> counts;
  for (const auto *collective : std::span(statistics.collectives, statistics.collective_count))
    counts[collective->kind] += collective->count;
  auto append = [](std::string *text, const auto &count) {
    absl::StrAppend(text, count.second, " ", count.first);
  };
  return counts.empty() ? "no collectives" : absl::StrJoin(counts, ", ", append);
}

absl::StatusOr<std::string> summary(const Instance &instance, const strew_statistics &statistics,
                                    std::span<const double> seconds) {
  const Function &function = instance.function();
  std::string text = absl::StrCat("ran @", function.name, " on ", ranksText(function.mesh), " in ",
                                  timeText(seconds), ", with ", collectivesText(statistics), "\n");
  for (const Tensor &result : function.results) {
    STREW_ASSIGN_OR_RETURN(const Piece piece, instance.piece(result, 0));
    absl::StrAppend(&text, result.label(), ": ", absl::StrJoin(piece.globalShape, "x"),
                    piece.globalShape.empty() ? "" : "x", toString(result.type),
                    result.sharding.empty() ? "" : " as [" + result.sharding + "]", "\n");
  }
  return text;
}

} // namespace strew::run
