#ifndef STREW_RUNTIME_COLLECTIVES_PLAN_H
#define STREW_RUNTIME_COLLECTIVES_PLAN_H

#include "layout/Transfer.h"
#include "runtime/descriptor/Descriptor.h"

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace strew::runtime {

/// A block that one rank takes from source number `source` of another.
struct Message {
  int64_t peer = 0;
  int source = 0;
  Block block;
};

/// What a rank trades with one peer in a ragged all-to-all, in rows of its own buffers.
struct RowTrade {
  Range sent;
  Range received;
};

/// One rank's part in a collective of known sizes. It is made on first use and kept with the call.
struct Plan {
  /// Whatever a back end works out once from a plan.
  struct Attachment {
    virtual ~Attachment() = default;
  };

  /// `shape` is as `Services::collective` takes it.
  Plan(const abi::Collective &collective, ShapeRef shape, int64_t rank, bool mayAbridge = false);
  /// For a ragged all-to-all, with a trade for each member of the group.
  Plan(const abi::Collective &collective, std::span<const RowTrade> trades, ShapeRef source,
       ShapeRef target, int64_t rank);

  /// In the descriptor's table of collectives.
  int64_t index = 0;
  Transfer transfer;
  abi::ElementType type;
  /// In increasing order, with this rank.
  std::vector<int64_t> group;
  std::vector<Shape> sourceShapes;
  Shape targetShape;
  /// By peer, this rank included, and then by source. None is empty.
  std::vector<Message> sends;
  std::vector<Message> receives;
  /// Whether only this rank's message to itself is listed. It is then what the rank gives to every
  /// member in a gather, and takes from every member in a reduction. In an all-to-all, what it
  /// takes from a member lies in the target where that member's own block does.
  bool isAbridged = false;
  /// Whether a message between two ranks counts the peer's rows from the first that is traded.
  bool isRagged = false;
  /// This rank's `bytes` in the statistics.
  int64_t countedBytes = 0;
  std::unique_ptr<Attachment> attachment;
};

} // namespace strew::runtime

#endif // STREW_RUNTIME_COLLECTIVES_PLAN_H
