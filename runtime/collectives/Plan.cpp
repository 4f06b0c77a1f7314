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

/// Whether in an all-to-all every two members trade blocks of one shape, each of which lies where
/// the receiver's own does in the source, and where the sender's own does in the target.
static bool tradesEqualBlocks(const Transfer &transfer) {
  if (transfer.kind != CollectiveKind::AllToAll)
    return false;
  int64_t gathered = 1, scattered = 1;
  for (int dim = 0; dim < std::ssize(transfer.shape); ++dim) {
    const Cuts from = transfer.from.cutsOf(dim), to = transfer.to.cutsOf(dim);
    const bool gathers = from.size() > to.size();
    const Cuts &longer = gathers ? from : to, &shorter = gathers ? to : from;
    int64_t pieces = 1;
    for (size_t position = 0; position < longer.size(); ++position) {
      const Placement &cut = longer[position];
      if (cut != Placement::shard(cut.axis, dim) ||
          (position < shorter.size() ? cut != shorter[position]
                                     : std::ranges::count(transfer.axes, cut.axis) == 0))
        return false;
      pieces *= cut.axis.size;
      (gathers ? gathered : scattered) *= position < shorter.size() ? 1 : cut.axis.size;
    }
    if (transfer.shape[dim] % pieces != 0)
      return false;
  }
  return gathered == groupSize(transfer.axes) && scattered == gathered;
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

  isAbridged = mayAbridge && group.size() >= kLeastAbridgedGroup &&
               (treatsMembersAlike(transfer) || tradesEqualBlocks(transfer));
  for (int64_t peer : isAbridged ? std::vector{rank} : partnersOf(transfer, rank, group)) {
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

Plan::Plan(const abi::Collective &collective, std::span<const RowTrade> trades, ShapeRef source,
           ShapeRef target, int64_t rank)
    : transfer(collective.transfer), type(collective.type), group(peersOf(transfer, rank)),
      sourceShapes{Shape(source.begin(), source.end())}, targetShape(target.begin(), target.end()),
      isRagged(true),
      countedBytes(type.bytes() * std::max(elementCount(source), elementCount(target))) {
  auto add = [&](std::vector<Message> &messages, int64_t peer, Run rows) {
    Block block{{{std::move(rows)}}};
    for (int64_t size : source.subspan(1))
      block.runs.push_back({{0, 0, size}});
    if (block.elementCount() > 0)
      messages.push_back({peer, 0, std::move(block)});
  };
  for (size_t member = 0; member < group.size(); ++member) {
    const auto [sent, received] = trades[member];
    const bool isOwn = group[member] == rank;
    add(sends, group[member], {sent.start, isOwn ? received.start : 0, sent.size});
    add(receives, group[member], {isOwn ? sent.start : 0, received.start, received.size});
  }
}

} // namespace strew::runtime
