// Collectives among processes. Blocks are packed and sent in rounds of bounded size, so the extra
// memory is fixed and no count overflows an int. Terms are combined here, in rank order, rather
// than by MPI: its reductions lack bf16 and f16, may lose NaN, and choose their own order.

#include "runtime/Errors.h"
#include "runtime/collectives/Elements.h"
#include "runtime/cpu/Collectives.h"
#include "runtime/cpu/Post.h"

#include <algorithm>
#include <array>
#include <ranges>

namespace strew::runtime::cpu {
namespace {

using enum BlockWalk::Operand::Side;

/// Whole grains of `shareOf`, so that no share of a round is larger than a packet.
constexpr int64_t kPacketUnitBytes = int64_t{1} << 12;

struct Dispatch {
  BlockWalk walk;
  int source = 0;
  /// All get the same elements.
  std::vector<int64_t> peers;
};

struct MessageSchedule : Plan::Attachment {
  MessageSchedule(const Plan &plan, int64_t self) : deliveries(deliveriesOf(plan)) {
    const Message *last = nullptr;
    for (const Message &message : plan.sends) {
      if (message.peer == self)
        continue;
      if (!last || last->source != message.source || last->block.runs != message.block.runs)
        dispatches.push_back({BlockWalk(message.block), message.source});
      dispatches.back().peers.push_back(message.peer);
      last = &message;
    }
    for (const auto *messages : {&plan.sends, &plan.receives})
      for (const Message &message : *messages)
        largestBlock = std::max(largestBlock, message.block.elementCount());
    const int64_t units = Post::kBoardBytes / kPacketUnitBytes / std::ssize(plan.group) /
                          std::ssize(plan.sourceShapes);
    fitsBoard = units > 0;
    packetSize = std::max<int64_t>(units, 1) * kPacketUnitBytes / plan.type.bytes();
  }

  std::vector<Dispatch> dispatches;
  std::vector<Delivery> deliveries;
  int64_t largestBlock = 0;
  /// In elements. These two are the same for the whole group.
  int64_t packetSize = 0;
  bool fitsBoard = false;
};

Range clipped(Range range, int64_t size) {
  return {range.start, std::clamp<int64_t>(size - range.start, 0, range.size)};
}

class Messages final : public Collectives {
public:
  explicit Messages(Backend &backend) : post(backend), self(backend.options().firstRank) {}

  absl::Status connect() { return post.connect(); }

  absl::Status perform(int64_t, Plan &current, const abi::Buffer *sources,
                       const abi::Buffer &target) override {
    if (!current.attachment)
      current.attachment = std::make_unique<MessageSchedule>(current, self);
    auto &schedule = static_cast<MessageSchedule &>(*current.attachment);
    plan = &current;
    const int64_t packetBytes =
        std::min(schedule.packetSize, schedule.largestBlock) * plan->type.bytes();
    post.begin(packetBytes * std::ssize(plan->sends), packetBytes * std::ssize(plan->receives),
               schedule.fitsBoard);

    // Two members move as much by swapping their terms, and meet only once.
    const bool sharesSums = plan->transfer.kind == CollectiveKind::AllReduce &&
                            plan->group.size() > 2 && schedule.deliveries.size() == 1 &&
                            schedule.deliveries.front().senders == plan->group;
    const int64_t step = schedule.packetSize * (sharesSums ? std::ssize(plan->group) : 1);
    for (int64_t start = 0; start < schedule.largestBlock; start += step) {
      STREW_RETURN_IF_ERROR(sharesSums
                                ? allReduceRound(schedule.deliveries.front(), *sources, target,
                                                 clipped({start, step}, schedule.largestBlock))
                                : directRound(schedule, sources, target, {start, step}));
      STREW_RETURN_IF_ERROR(post.endRound());
    }
    return absl::OkStatus();
  }

private:
  std::span<std::byte> pack(BlockWalk &walk, const abi::Buffer &source, Range part) {
    const std::span<std::byte> bytes = post.reserve(part.size * plan->type.bytes());
    walk.copy(plan->type.bytes(), source.data, {From, source.strides}, bytes.data(), {Packed},
              part.start, part.end());
    return bytes;
  }

  void expect(const Delivery &delivery, Range part) {
    for (int64_t sender : delivery.senders)
      if (sender != self)
        post.expect(sender, part.size * plan->type.bytes());
  }

  /// Fills a part of the target, and `copy` too if there is one. It takes the packets that it
  /// needs from the front of `packets`.
  void deliver(Delivery &delivery, const abi::Buffer &source, const abi::Buffer &target, Range part,
               std::span<std::byte *const> &packets, std::byte *copy = nullptr) {
    // With a packed operand, the order of the elements is the same on every rank.
    const std::array<BlockWalk::Operand, 3> operands{
        {{To, target.strides}, {From, source.strides}, {Packed}}};
    const int64_t bytes = plan->type.bytes();
    const std::span<std::byte *const> own =
        packets.first(delivery.senders.size() - std::ranges::count(delivery.senders, self));
    packets = packets.subspan(own.size());
    terms.resize(delivery.senders.size());
    auto fill = [&](const int64_t *offsets, const int64_t *strides, int64_t count) {
      auto rowOf = [&](void *data, int operand) -> Row {
        return {static_cast<std::byte *>(data) + offsets[operand] * bytes, strides[operand]};
      };
      auto packet = own.begin();
      for (size_t index = 0; index < terms.size(); ++index)
        terms[index] =
            delivery.senders[index] == self ? rowOf(source.data, 1) : rowOf(*packet++, 2);
      const std::array results{rowOf(target.data, 0), copy ? rowOf(copy, 2) : Row()};
      if (terms.size() == 1)
        copyRow(bytes, terms.front(), results.front(), count);
      else
        combineRows(plan->type, *plan->transfer.from.combiner(), terms,
                    std::span(results).first(copy ? 2 : 1), count);
    };
    delivery.walk.visit(operands, part.start, part.end(), fill);
  }

  /// Moves the same part of every block straight to its receiver.
  absl::Status directRound(MessageSchedule &schedule, const abi::Buffer *sources,
                           const abi::Buffer &target, Range round) {
    for (auto &[walk, source, peers] : schedule.dispatches) {
      const std::span<std::byte> bytes = pack(walk, sources[source], clipped(round, walk.size()));
      for (int64_t peer : peers)
        post.send(peer, bytes);
    }
    for (const Delivery &delivery : schedule.deliveries)
      expect(delivery, clipped(round, delivery.walk.size()));
    STREW_ASSIGN_OR_RETURN(std::span<std::byte *const> packets, post.exchange());
    for (Delivery &delivery : schedule.deliveries)
      deliver(delivery, sources[delivery.source], target, clipped(round, delivery.walk.size()),
              packets);
    return absl::OkStatus();
  }

  /// Each member combines a share of the round, and sends it back to all.
  absl::Status allReduceRound(Delivery &delivery, const abi::Buffer &source,
                              const abi::Buffer &target, Range round) {
    const std::vector<int64_t> &group = plan->group;
    auto partOf = [&](int64_t peer) -> Range {
      const Range share = shareOf(round.size, std::ranges::lower_bound(group, peer) - group.begin(),
                                  std::ssize(group));
      return {round.start + share.start, share.size};
    };
    auto others = group | std::views::filter([&](int64_t peer) { return peer != self; });
    for (int64_t peer : others)
      post.send(peer, pack(delivery.walk, source, partOf(peer)));
    expect(delivery, partOf(self));
    STREW_ASSIGN_OR_RETURN(std::span<std::byte *const> packets, post.exchange());
    const std::span<std::byte> sums = post.reserve(partOf(self).size * plan->type.bytes());
    deliver(delivery, source, target, partOf(self), packets, sums.data());

    for (int64_t peer : others) {
      post.send(peer, sums);
      post.expect(peer, partOf(peer).size * plan->type.bytes());
    }
    STREW_ASSIGN_OR_RETURN(packets, post.exchange());
    for (auto packet = packets.begin(); int64_t peer : others)
      delivery.walk.copy(plan->type.bytes(), *packet++, {Packed}, target.data, {To, target.strides},
                         partOf(peer).start, partOf(peer).end());
    return absl::OkStatus();
  }

  Post post;
  const int64_t self;
  const Plan *plan = nullptr;
  std::vector<Row> terms;
};

} // namespace

absl::StatusOr<std::unique_ptr<Collectives>> makeMessageCollectives(Backend &backend) {
  auto messages = std::make_unique<Messages>(backend);
  STREW_RETURN_IF_ERROR(messages->connect());
  return messages;
}

} // namespace strew::runtime::cpu
