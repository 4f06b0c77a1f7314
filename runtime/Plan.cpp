#include "runtime/Plan.h"

#include "runtime/BlockWalk.h"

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

Plan::Plan(const abi::Collective &collective, ShapeRef shape, int64_t rank)
    : type(collective.type) {
  Shape dynamicSizes;
  for (size_t dim = 0; dim < shape.size(); ++dim)
    if (collective.transfer.shape[dim] == kDynamic)
      dynamicSizes.push_back(shape[dim]);
  transfer = collective.transfer.withSizes(dynamicSizes);
  group = groupOf(transfer.axes, rank);
  for (const Source &source : transfer.sources)
    sourceShapes.push_back(localShape(transfer.from, source.shape, rank));
  targetShape = strew::targetShape(transfer, rank);

  for (int64_t peer : peersOf(transfer, rank)) {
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
