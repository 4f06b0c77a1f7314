#include "conversion/gpu/Staging.h"

#include "conversion/host/Footprint.h"
#include "conversion/ir/Signature.h"
#include "conversion/library/Library.h"
#include "layout/Ownership.h"
#include "runtime/cuda/Schedule.h"

#include "llvm/ADT/DenseSet.h"

#include <algorithm>

namespace mlir::strew::cuda {

/// Scheduling a collective for more ranks than this takes too long, and a bound serves.
constexpr int64_t kMostScheduledRanks = 256;

static int64_t stagingOf(const ::strew::abi::Collective &collective) {
  using namespace ::strew::cuda;
  const ::strew::Transfer &transfer = collective.transfer;
  if (groupSize(transfer.axes) > kMostScheduledRanks)
    return stagingBound(collective, kDefaultStagingLimit);
  int64_t most = 0;
  for (int64_t rank : groupOf(transfer.axes, 0))
    most = std::max(most, stagingBytes(collective, rank, kDefaultStagingLimit));
  return most;
}

int64_t footprintWithStaging(host::EntryOp entry) {
  int64_t staging = 0;
  DenseSet<std::tuple<Attribute, Attribute, Type>> scheduled;
  entry.walk([&](host::CollectiveOp collective) {
    Type element = collective.getTarget().getType().getElementType();
    if (scheduled.insert({collective.getKindAttr(), collective.getTransfer(), element}).second)
      staging = std::max(staging, stagingOf({getTransfer(collective), toElementType(element)}));
  });
  return footprintOf(entry, ::strew::abi::Target::Cuda) + staging;
}

} // namespace mlir::strew::cuda
