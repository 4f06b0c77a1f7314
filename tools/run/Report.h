// What a run did, for people and for programs.

#ifndef STREW_TOOLS_RUN_REPORT_H
#define STREW_TOOLS_RUN_REPORT_H

#include "runtime/strew.h"
#include "support/OutputFile.h"
#include "tools/run/Instance.h"

#include "absl/status/statusor.h"

#include <span>
#include <string>

namespace strew::run {

/// `seconds` has an entry for each repeat.
FileError writeStatistics(OutputFile &file, const strew_statistics &statistics,
                          std::span<const double> seconds);

absl::StatusOr<std::string> summary(const Instance &instance, const strew_statistics &statistics,
                                    std::span<const double> seconds);

} // namespace strew::run

#endif // STREW_TOOLS_RUN_REPORT_H
