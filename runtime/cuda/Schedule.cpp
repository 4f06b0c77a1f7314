#include "runtime/cuda/Schedule.h"

#include "layout/SourceNumbers.h"
#include "runtime/Abi.h"
#include "runtime/descriptor/ElementCount.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace strew::cuda {
namespace {

using End = Packet::End;
using runtime::Message;
using runtime::Plan;

constexpr Address kSource{0};
constexpr Address kTarget{Address::kTarget};

int64_t alignUp(int64_t bytes) {
  return (bytes + abi::kAlignment - 1) / abi::kAlignment * abi::kAlignment;
}

/// A round has at most one slot for each message that a rank sends or receives.
int64_t slotCount(const Transfer &transfer) {
  return 2 * groupSize(transfer.axes) * std::ssize(transfer.sources);
}

int64_t slotLimit(const Transfer &transfer, int64_t stagingLimit) {
  return std::max<int64_t>(stagingLimit / slotCount(transfer) / abi::kAlignment, 1) *
         abi::kAlignment;
}

class Scheduler {
public:
  Scheduler(const Plan &plan, int64_t rank, int64_t stagingLimit, Schedule &schedule)
      : plan(plan), transfer(plan.transfer), schedule(schedule), self(placeOf(rank)),
        elementBytes(plan.type.bytes()), chunk(slotLimit(transfer, stagingLimit)) {}

  void run() {
    if (transfer.axes.empty())
      copyOwnBlocks();
    else if (needsCombineKernel({transfer, plan.type}))
      reduceByMessages();
    else if (transfer.kind == CollectiveKind::AllReduce)
      native(kSource, kTarget, runtime::elementCount(plan.targetShape) * elementBytes);
    else if (transfer.kind == CollectiveKind::ReduceScatter)
      reduceScatter();
    else if (transfer.kind == CollectiveKind::AllGather)
      allGather();
    else
      moveByMessages();
  }

private:
  struct Letter {
    int peer;
    Packet packet;
  };

  /// The bytes [begin, begin + size) of every rank's piece, each in a slot.
  struct Round {
    int64_t begin;
    int64_t size;
    int64_t ownSize;
    Address slots;
    Address ownSlot;
    /// Between the slots and the tensor.
    std::vector<Copy> staging;
  };

  /// In NCCL's communicator, which has the whole group also for a hand-over.
  int placeOf(int64_t rank) const {
    return static_cast<int>(std::ranges::lower_bound(members, rank) - members.begin());
  }

  DenseBuffer sourceOf(const Message &message) const {
    return {message.source, plan.sourceShapes[message.source]};
  }
  DenseBuffer target() const { return {Address::kTarget, plan.targetShape}; }

  Packet packetOf(const Message &message, End end) const {
    return {message.block, elementBytes, end == End::Sender ? sourceOf(message) : target(), end};
  }

  /// What this rank sends to, or receives from, each member of the group.
  std::vector<Packet> packetsByPeer(End end) const {
    std::vector<Packet> packets(members.size());
    for (const Message &message : end == End::Sender ? plan.sends : plan.receives)
      packets[placeOf(message.peer)] = packetOf(message, end);
    return packets;
  }

  std::vector<Letter> lettersToOthers(End end) const {
    std::vector<Letter> letters;
    for (const Message &message : end == End::Sender ? plan.sends : plan.receives)
      if (placeOf(message.peer) != self)
        letters.push_back({placeOf(message.peer), packetOf(message, end)});
    return letters;
  }

  /// Whether the packets are equal, and follow each other in their buffer.
  static bool lieInRankOrder(const std::vector<Packet> &packets) {
    int64_t offset = 0;
    return std::ranges::all_of(packets, [&](const Packet &packet) {
      return packet.bytes() == packets[0].bytes() && packet.isContiguous() &&
             packet.start().offset == std::exchange(offset, offset + packet.bytes());
    });
  }

  /// Calls `round` with the start of each chunk of `bytes`.
  void inRounds(int64_t bytes, const std::function<void(int64_t)> &round) {
    for (int64_t begin = 0; begin < bytes; begin += chunk) {
      staged = 0;
      round(begin);
    }
  }

  int64_t partOf(int64_t bytes, int64_t begin) const {
    return std::clamp<int64_t>(bytes - begin, 0, chunk);
  }

  Address reserve(int64_t bytes) {
    Address slot{Address::kStaging, std::exchange(staged, staged + alignUp(bytes))};
    schedule.stagingBytes = std::max(schedule.stagingBytes, staged);
    return slot;
  }

  void add(const std::vector<Copy> &copies) {
    for (Copy &copy : batched(copies))
      schedule.steps.emplace_back(std::move(copy));
  }

  void add(Messages messages) {
    if (!messages.sends.empty() || !messages.receives.empty())
      schedule.steps.emplace_back(std::move(messages));
  }

  void copy(Address from, Address to, int64_t bytes) {
    if (bytes > 0)
      add({Copy::contiguous(from, to, bytes)});
  }

  void native(Address from, Address to, int64_t bytes) {
    if (bytes > 0)
      schedule.steps.emplace_back(NativeCollective{transfer.kind, from, to, bytes});
  }

  void copyOwnBlocks() {
    for (const Message &message : plan.receives)
      if (placeOf(message.peer) == self)
        add(copiesOf(message.block, elementBytes, sourceOf(message), target()));
  }

  /// Uses NCCL's own collective, which wants the pieces at one `end` in rank order: in place if
  /// they lie so, and otherwise in `round`s through the staging buffer. The group has one target or
  /// source, so its ranks choose alike. Short pieces are padded with whatever that buffer holds.
  void nativeInRounds(End end, const std::function<void(const Round &)> &round) {
    std::vector<Packet> packets = packetsByPeer(end);
    int64_t own = packets[self].bytes();
    if (lieInRankOrder(packets))
      return native(kSource, kTarget, own);
    int64_t longest = std::ranges::max(packets, {}, &Packet::bytes).bytes();
    inRounds(longest, [&](int64_t begin) {
      int64_t size = partOf(longest, begin);
      Address slots = reserve(size * std::ssize(packets));
      std::vector<Copy> copies;
      for (int64_t peer = 0; peer < std::ssize(packets); ++peer)
        packets[peer].stage(begin, size, slots + peer * size, copies);
      round({begin, size, partOf(own, begin), slots, slots + self * size, std::move(copies)});
    });
  }

  void allGather() {
    nativeInRounds(End::Receiver, [&](const Round &round) {
      bool isShort = round.ownSize < round.size;
      if (isShort)
        copy(kSource + round.begin, round.ownSlot, round.ownSize);
      native(isShort ? round.ownSlot : kSource + round.begin, round.slots, round.size);
      add(round.staging);
    });
  }

  void reduceScatter() {
    nativeInRounds(End::Sender, [&](const Round &round) {
      bool isShort = round.ownSize < round.size;
      add(round.staging);
      native(round.slots, isShort ? round.ownSlot : kTarget + round.begin, round.size);
      if (isShort)
        copy(round.ownSlot, kTarget + round.begin, round.ownSize);
    });
  }

  /// Lists a round's part of each letter, staged by `copies` unless it is contiguous.
  std::vector<Messages::Message> post(const std::vector<Letter> &letters, int64_t begin,
                                      std::vector<Copy> &copies) {
    std::vector<Messages::Message> messages;
    for (const auto &[peer, packet] : letters) {
      int64_t size = partOf(packet.bytes(), begin);
      if (size == 0)
        continue;
      Address address = packet.isContiguous() ? packet.start() + begin : reserve(size);
      if (!packet.isContiguous())
        packet.stage(begin, size, address, copies);
      messages.push_back({peer, address, size});
    }
    return messages;
  }

  static int64_t longestOf(const std::vector<Letter> &letters) {
    int64_t longest = 0;
    for (const Letter &letter : letters)
      longest = std::max(longest, letter.packet.bytes());
    return longest;
  }

  void moveByMessages() {
    std::vector<Letter> sent = lettersToOthers(End::Sender);
    std::vector<Letter> received = lettersToOthers(End::Receiver);
    inRounds(std::max(longestOf(sent), longestOf(received)), [&](int64_t begin) {
      std::vector<Copy> packing, unpacking;
      Messages messages{post(sent, begin, packing), post(received, begin, unpacking)};
      add(packing);
      add(std::move(messages));
      add(unpacking);
    });
    copyOwnBlocks();
  }

  /// Every rank collects all the pieces of its target, and combines them in rank order.
  void reduceByMessages() {
    std::vector<Letter> sent = lettersToOthers(End::Sender);
    Packet own = packetsByPeer(End::Sender)[self];
    inRounds(std::max(longestOf(sent), own.bytes()), [&](int64_t begin) {
      std::vector<Copy> packing;
      Messages messages{post(sent, begin, packing)};
      int64_t size = partOf(own.bytes(), begin), pieces = std::ssize(plan.group);
      Address slots = reserve(size * pieces);
      own.stage(begin, size, slots + self * size, packing);
      for (int peer = 0; peer < pieces && size > 0; ++peer)
        if (peer != self)
          messages.receives.push_back({peer, slots + peer * size, size});
      add(packing);
      add(std::move(messages));
      if (size > 0)
        schedule.steps.emplace_back(Combine{slots, kTarget + begin, size, pieces});
    });
  }

  const Plan &plan;
  const std::vector<int64_t> members = groupOf(plan.transfer.axes, plan.group.front());
  const Transfer &transfer;
  Schedule &schedule;
  const int self;
  const int64_t elementBytes;
  const int64_t chunk;
  /// The staging bytes that this round has taken.
  int64_t staged = 0;
};

} // namespace

Schedule::Schedule(const Plan &plan, int64_t rank, int64_t stagingLimit) {
  Scheduler(plan, rank, stagingLimit, *this).run();
}

int64_t stagingBound(const abi::Collective &collective, int64_t stagingLimit) {
  const Transfer &transfer = collective.transfer;
  if (transfer.axes.empty() || (!needsCopyKernels(collective) && !needsCombineKernel(collective)))
    return 0;
  return slotCount(transfer) * slotLimit(transfer, stagingLimit);
}

int64_t stagingBytes(const abi::Collective &collective, int64_t rank, int64_t stagingLimit) {
  const Shape &shape = collective.transfer.shape;
  int64_t bound = stagingBound(collective, stagingLimit);
  if (bound == 0 || std::ranges::count(shape, kDynamic) > 0 ||
      countSourceNumbers(collective.transfer) > 0)
    return bound;
  return Schedule({collective, shape, rank}, rank, stagingLimit).stagingBytes;
}

} // namespace strew::cuda
