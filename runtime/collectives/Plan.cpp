#include "runtime/collectives/Plan.h"

#include "layout/Ownership.h"
#include "layout/SourceNumbers.h"
#include "runtime/descriptor/ElementCount.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace strew::runtime {

static int64_t elementsOfOthers(const std::vector<Message> &messages, int64_t rank) {
  int64_t count = 0;
  for (const Message &message : messages)
    if (message.peer != rank)
      count += message.block.elementCount();
  return count;
}

/// Below this a list of all messages costs little, and lets each rank fill its own cache.
constexpr size_t kLeastAbridgedGroup = 9;

/// Whether the members of a group all want the same elements, or all hold terms of the same ones.
static bool treatsMembersAlike(const Transfer &transfer) {
  if (!transfer.reduces() && transfer.kind != CollectiveKind::AllGather)
    return false;
  const Sharding common = (transfer.reduces() ? transfer.from : transfer.to).withoutPartials();
  return std::ranges::none_of(transfer.axes,
                              [&](const SubAxis &axis) { return common.uses(axis); });
}

Plan::Plan(const abi::Collective &collective, ShapeRef shape, int64_t rank, bool mayAbridge)
    : type(collective.type) {
  Shape numbers;
  for (size_t i = 0; i < shape.size(); ++i)
    if (i >= collective.transfer.shape.size() || collective.transfer.shape[i] == kDynamic)
      numbers.push_back(shape[i]);
  transfer = withNumbers(collective.transfer, numbers);
  group = peersOf(transfer, rank);
  for (const Source &source : transfer.sources)
    sourceShapes.push_back(localShape(transfer.from, source.shape, rank));
  targetShape = strew::targetShape(transfer, rank);

  isAbridged = mayAbridge && group.size() >= kLeastAbridgedGroup && treatsMembersAlike(transfer);
  for (int64_t peer : isAbridged ? std::vector{rank} : group) {
    for (int source = 0; source < static_cast<int>(transfer.sources.size()); ++source) {
      if (std::optional<Block> block = blockBetween(transfer, source, rank, peer))
        sends.push_back({peer, source, std::move(*block)});
      if (std::optional<Block> block = blockBetween(transfer, source, peer, rank))
        receives.push_back({peer, source, std::move(*block)});
    }
  }

  countedBytes = type.bytes() *
                 (transfer.kind == CollectiveKind::Exchange
                      ? std::max(elementsOfOthers(sends, rank), elementsOfOthers(receives, rank))
                      : std::max(elementCount(sourceShapes.front()), elementCount(targetShape)));
}

} // namespace strew::runtime
