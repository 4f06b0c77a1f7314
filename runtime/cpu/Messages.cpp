// Collectives among processes. Blocks are packed and sent in rounds of bounded size, so the extra
// memory is fixed and no count overflows an int. Terms are combined here, in rank order, rather
// than by MPI: its reductions lack bf16 and f16, may lose NaN, and choose their own order.

#include "runtime/Errors.h"
#include "runtime/collectives/Elements.h"
#include "runtime/cpu/Collectives.h"

#include <algorithm>

namespace strew::runtime::cpu {
namespace {

using enum BlockWalk::Operand::Side;

/// What a round aims to send to a whole group.
constexpr int64_t kRoundBytes = int64_t{1} << 20;
/// Whole grains of `shareOf`, so that no share of a round is larger than a packet.
constexpr int64_t kPacketUnitBytes = int64_t{1} << 12;

struct Dispatch {
  BlockWalk walk;
  int source = 0;
  int64_t peer = 0;
};

struct MessageSchedule : Plan::Attachment {
  explicit MessageSchedule(const Plan &plan) : deliveries(deliveriesOf(plan)) {
    for (const Message &message : plan.sends)
      dispatches.push_back({BlockWalk(message.block), message.source, message.peer});
    for (const auto *messages : {&plan.sends, &plan.receives})
      for (const Message &message : *messages)
        largestBlock = std::max(largestBlock, message.block.elementCount());
    const int64_t units =
        std::max<int64_t>(1, kRoundBytes / kPacketUnitBytes / std::ssize(plan.group));
    packetSize = units * kPacketUnitBytes / plan.type.bytes();
  }

  std::vector<Dispatch> dispatches;
  std::vector<Delivery> deliveries;
  int64_t largestBlock = 0;
  /// In elements, and the same for the whole group.
  int64_t packetSize = 0;
};

Range clipped(Range range, int64_t size) {
  return {range.start, std::clamp<int64_t>(size - range.start, 0, range.size)};
}

class Messages final : public Collectives {
public:
  explicit Messages(Backend &backend) : backend(backend), self(backend.options().firstRank) {}

  absl::Status perform(int64_t, Plan &current, const abi::Buffer *sources,
                       const abi::Buffer &target) override {
    if (!current.attachment)
      current.attachment = std::make_unique<MessageSchedule>(current);
    auto &schedule = static_cast<MessageSchedule &>(*current.attachment);
    plan = &current;
    const int64_t room = std::min(schedule.packetSize, schedule.largestBlock) * plan->type.bytes() *
                         (std::ssize(plan->sends) + std::ssize(plan->receives));
    if (std::ssize(scratch) < room)
      scratch.resize(room);

    const bool isAllReduce = plan->transfer.kind == CollectiveKind::AllReduce &&
                             schedule.deliveries.size() == 1 &&
                             schedule.deliveries.front().senders == plan->group;
    const int64_t step = schedule.packetSize * (isAllReduce ? std::ssize(plan->group) : 1);
    for (int64_t start = 0; start < schedule.largestBlock; start += step) {
      used = 0;
      STREW_RETURN_IF_ERROR(isAllReduce
                                ? allReduceRound(schedule.deliveries.front().walk, *sources, target,
                                                 clipped({start, step}, schedule.largestBlock))
                                : directRound(schedule, sources, target, {start, step}));
    }
    return absl::OkStatus();
  }

private:
  std::span<std::byte> reserve(int64_t elements) {
    const std::span bytes(scratch.data() + used, elements * plan->type.bytes());
    used += std::ssize(bytes);
    return bytes;
  }

  std::span<std::byte> pack(BlockWalk &walk, const abi::Buffer &source, Range part) {
    const std::span<std::byte> bytes = reserve(part.size);
    walk.copy(plan->type.bytes(), source.data, {From, source.strides}, bytes.data(), {Packed},
              part.start, part.end());
    return bytes;
  }

  void unpack(BlockWalk &walk, const std::byte *bytes, const abi::Buffer &target, Range part) {
    walk.copy(plan->type.bytes(), bytes, {Packed}, target.data, {To, target.strides}, part.start,
              part.end());
  }

  void combine(std::span<const Row> terms, Row result, int64_t count) {
    combineRows(plan->type, *plan->transfer.from.combiner(), terms, std::span(&result, 1), count);
  }

  absl::Status exchange() {
    auto isNeedless = [&](const Processes::Packet &packet) {
      return packet.peer == self || packet.bytes.empty();
    };
    std::erase_if(sends, isNeedless);
    std::erase_if(receives, isNeedless);
    return backend.options().processes->exchange(sends, receives, [&] {
      return backend.hasFailed() ? backend.failure() : absl::OkStatus();
    });
  }

  /// Moves the same part of every block straight to its receiver.
  absl::Status directRound(MessageSchedule &schedule, const abi::Buffer *sources,
                           const abi::Buffer &target, Range round) {
    sends.clear();
    receives.clear();
    rows.clear();
    for (auto &[walk, source, peer] : schedule.dispatches)
      if (peer != self)
        sends.push_back({peer, pack(walk, sources[source], clipped(round, walk.size()))});
    for (auto &[walk, source, senders] : schedule.deliveries) {
      const Range part = clipped(round, walk.size());
      for (int64_t sender : senders) {
        receives.push_back(
            {sender, sender == self ? pack(walk, sources[source], part) : reserve(part.size)});
        rows.push_back({receives.back().bytes.data()});
      }
    }
    STREW_RETURN_IF_ERROR(exchange());

    std::span<const Row> left = rows;
    for (auto &[walk, source, senders] : schedule.deliveries) {
      const Range part = clipped(round, walk.size());
      if (senders.size() > 1)
        combine(left.first(senders.size()), left.front(), part.size);
      unpack(walk, left.front().data, target, part);
      left = left.subspan(senders.size());
    }
    return absl::OkStatus();
  }

  /// Each member combines a share of the round, and sends it back to all.
  absl::Status allReduceRound(BlockWalk &walk, const abi::Buffer &source, const abi::Buffer &target,
                              Range round) {
    const int64_t members = std::ssize(plan->group);
    const std::span<std::byte> whole = pack(walk, source, round);
    auto shareAt = [&](int64_t member) {
      const Range share = shareOf(round.size, member, members);
      return whole.subspan(share.start * plan->type.bytes(), share.size * plan->type.bytes());
    };
    const std::span<std::byte> own =
        shareAt(std::ranges::find(plan->group, self) - plan->group.begin());
    const int64_t ownSize = std::ssize(own) / plan->type.bytes();

    sends.clear();
    receives.clear();
    rows.clear();
    for (int64_t member = 0; member < members; ++member) {
      const int64_t peer = plan->group[member];
      sends.push_back({peer, shareAt(member)});
      receives.push_back({peer, peer == self ? own : reserve(ownSize)});
      rows.push_back({receives.back().bytes.data()});
    }
    STREW_RETURN_IF_ERROR(exchange());
    combine(rows, {own.data()}, ownSize);

    std::swap(sends, receives);
    for (Processes::Packet &packet : sends)
      packet.bytes = own;
    STREW_RETURN_IF_ERROR(exchange());
    unpack(walk, whole.data(), target, round);
    return absl::OkStatus();
  }

  Backend &backend;
  const int64_t self;
  const Plan *plan = nullptr;
  std::vector<std::byte> scratch;
  int64_t used = 0;
  std::vector<Processes::Packet> sends;
  std::vector<Processes::Packet> receives;
  std::vector<Row> rows;
};

} // namespace

std::unique_ptr<Collectives> makeMessageCollectives(Backend &backend) {
  return std::make_unique<Messages>(backend);
}

} // namespace strew::runtime::cpu
