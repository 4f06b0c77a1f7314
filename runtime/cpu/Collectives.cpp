#include "runtime/cpu/Collectives.h"

#include <algorithm>

namespace strew::runtime::cpu {

std::vector<Delivery> deliveriesOf(const Plan &plan) {
  std::vector<Delivery> deliveries;
  std::vector<const Block *> blocks;
  for (const Message &message : plan.receives) {
    // Peers that differ only in their term of a partial value give the same block.
    const auto same = !plan.transfer.reduces()
                          ? blocks.end()
                          : std::ranges::find(blocks, message.block.runs, &Block::runs);
    if (same != blocks.end()) {
      deliveries[same - blocks.begin()].senders.push_back(message.peer);
      continue;
    }
    blocks.push_back(&message.block);
    deliveries.push_back({BlockWalk(message.block), message.source, {message.peer}});
  }
  return deliveries;
}

Range shareOf(int64_t size, int64_t index, int64_t count) {
  // Whole cache lines of any element type, so that no two members write the same one.
  constexpr int64_t kGrain = 64;
  const int64_t share = (size + count * kGrain - 1) / (count * kGrain) * kGrain;
  const int64_t start = std::min(size, index * share);
  return {start, std::min(share, size - start)};
}

} // namespace strew::runtime::cpu
