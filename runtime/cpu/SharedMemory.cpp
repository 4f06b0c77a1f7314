// Collectives among threads. A group meets, each member works straight on its peers' buffers, and
// the group meets again: one pass over the data, with no packing.

#include "runtime/Errors.h"
#include "runtime/collectives/Elements.h"
#include "runtime/cpu/Barrier.h"
#include "runtime/cpu/Collectives.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <utility>

namespace strew::runtime::cpu {
namespace {

using enum BlockWalk::Operand::Side;

struct GroupSchedule : Plan::Attachment {
  Barrier *barrier = nullptr;
  std::vector<Delivery> deliveries;
};

/// What a rank shows its peers during a collective, and its scratch.
struct alignas(64) Seat {
  const Plan *plan = nullptr;
  const abi::Buffer *sources = nullptr;
  const abi::Buffer *target = nullptr;
  /// The barrier at which it waits to start, for the message at a deadline.
  std::atomic<const Barrier *> waitingAt = nullptr;

  alignas(64) std::vector<BlockWalk::Operand> operands;
  std::vector<std::byte *> bases;
  std::vector<Row> rows;
};

class SharedMemory final : public Collectives {
public:
  SharedMemory(Backend &backend, bool spin)
      : backend(backend), spin(spin), seats(backend.options().rankCount) {}

  absl::Status perform(int64_t rank, Plan &plan, const abi::Buffer *sources,
                       const abi::Buffer &target) override {
    GroupSchedule &schedule = scheduleOf(plan);
    Seat &seat = seats[rank];
    seat.plan = &plan;
    seat.sources = sources;
    seat.target = &target;
    seat.waitingAt.store(schedule.barrier, std::memory_order_relaxed);
    // A barrier made after a failure was not broken by it.
    if (backend.hasFailed() || !schedule.barrier->meet(backend.options().timeout, [&] {
          backend.fail(deadlineError(rank, plan, schedule));
        })) {
      const absl::Status failure = backend.failure();
      return failure.ok() ? absl::CancelledError("the call was cancelled") : failure;
    }
    seat.waitingAt.store(nullptr, std::memory_order_relaxed);
    absl::Status status = guarded([&] { return move(rank, plan, schedule); });
    schedule.barrier->meetSurely();
    return status;
  }

  bool readsAbridgedPlans() const override { return true; }

  void reset() override {
    const std::scoped_lock lock(mutex);
    if (!std::exchange(isInterrupted, false))
      return;
    for (auto &[group, barrier] : barriers)
      barrier.repair();
    for (Seat &seat : seats)
      seat.waitingAt = nullptr;
  }

  void interrupt() override {
    const std::scoped_lock lock(mutex);
    isInterrupted = true;
    for (auto &[group, barrier] : barriers)
      barrier.breakNow();
  }

private:
  GroupSchedule &scheduleOf(Plan &plan) {
    if (!plan.attachment) {
      auto schedule = std::make_unique<GroupSchedule>();
      schedule->deliveries = deliveriesOf(plan);
      if (plan.isAbridged && plan.transfer.reduces())
        for (Delivery &delivery : schedule->deliveries)
          delivery.senders = plan.group;
      const std::scoped_lock lock(mutex);
      schedule->barrier = &barriers.try_emplace(plan.group, plan.group.size(), spin).first->second;
      plan.attachment = std::move(schedule);
    }
    return static_cast<GroupSchedule &>(*plan.attachment);
  }

  absl::Status deadlineError(int64_t rank, const Plan &plan, const GroupSchedule &schedule) const {
    // A peer that waits in another group is only held up itself.
    auto lateness = [&](int64_t peer) {
      const Barrier *barrier = seats[peer].waitingAt.load(std::memory_order_relaxed);
      return barrier == schedule.barrier ? 0 : barrier ? 1 : 2;
    };
    return absl::DeadlineExceededError(
        absl::StrCat("rank ", std::ranges::max(plan.group, {}, lateness), " did not join the ",
                     toString(plan.transfer.kind), " of rank ", rank, " within ",
                     backend.options().timeout.count(), " s"));
  }

  absl::Status move(int64_t rank, const Plan &plan, GroupSchedule &schedule) {
    for (int64_t peer : plan.group)
      if (seats[peer].plan->index != plan.index ||
          seats[peer].plan->transfer.shape != plan.transfer.shape)
        return absl::InternalError(
            absl::StrCat("rank ", peer, " is in another collective, or has other sizes"));

    for (Delivery &delivery : schedule.deliveries) {
      if (plan.isRagged) {
        const int64_t sender = delivery.senders.front();
        const std::vector<Message> &sends = seats[sender].plan->sends;
        const auto sent = std::ranges::lower_bound(sends, rank, {}, &Message::peer);
        if (sent == sends.end() || sent->peer != rank ||
            sent->block.elementCount() != delivery.walk.size())
          return invalid("rank ", sender, " does not send as many rows as rank ", rank, " expects");
        deliver(seats[rank], plan, delivery, std::span(&rank, 1), {0, delivery.walk.size()},
                sender == rank ? 0 : sent->block.runs.front().front().from);
        continue;
      }
      // Each member of an all-reduce combines a share and gives it to all, so all get the same
      // bits.
      if (plan.transfer.kind == CollectiveKind::AllReduce && delivery.senders == plan.group) {
        const int64_t member = std::ranges::find(plan.group, rank) - plan.group.begin();
        deliver(seats[rank], plan, delivery, plan.group,
                shareOf(delivery.walk.size(), member, std::ssize(plan.group)));
      } else if (plan.isAbridged && plan.transfer.kind == CollectiveKind::AllToAll) {
        for (int64_t peer : plan.group)
          takeEqualBlock(seats[rank], seats[peer], delivery.walk);
      } else if (plan.isAbridged && !plan.transfer.reduces()) {
        for (const int64_t &peer : plan.group)
          deliver(seats[rank], plan, delivery, std::span(&peer, 1), {0, delivery.walk.size()});
      } else {
        deliver(seats[rank], plan, delivery, std::span(&rank, 1), {0, delivery.walk.size()});
      }
    }
    return absl::OkStatus();
  }

  static void takeEqualBlock(const Seat &own, const Seat &sender, BlockWalk &walk) {
    const auto &ours = own.plan->receives.front().block.runs;
    const auto &theirs = sender.plan->receives.front().block.runs;
    const int64_t bytes = own.plan->type.bytes();
    auto *target = static_cast<std::byte *>(own.target->data);
    for (size_t dim = 0; dim < ours.size(); ++dim)
      target += (theirs[dim].front().to - ours[dim].front().to) * own.target->strides[dim] * bytes;
    walk.copy(bytes, sender.sources->data, {From, sender.sources->strides}, target,
              {To, own.target->strides}, 0, walk.size());
  }

  void deliver(Seat &own, const Plan &plan, Delivery &delivery, std::span<const int64_t> receivers,
               Range part, int64_t firstRow = 0) {
    own.operands.clear();
    own.bases.clear();
    auto add = [&](BlockWalk::Operand::Side side, const abi::Buffer &buffer) {
      own.operands.push_back({side, buffer.strides});
      own.bases.push_back(static_cast<std::byte *>(buffer.data));
    };
    for (int64_t receiver : receivers)
      add(To, *seats[receiver].target);
    for (int64_t sender : delivery.senders)
      add(From, seats[sender].sources[delivery.source]);
    own.rows.resize(own.bases.size());

    const int64_t elementBytes = plan.type.bytes();
    if (firstRow > 0)
      own.bases.back() += firstRow * own.operands.back().strides[0] * elementBytes;
    const std::span<Row> rows = own.rows;
    delivery.walk.visit(own.operands, part.start, part.end(),
                        [&](const int64_t *offsets, const int64_t *strides, int64_t count) {
                          for (size_t i = 0; i < rows.size(); ++i)
                            rows[i] = {own.bases[i] + offsets[i] * elementBytes, strides[i]};
                          if (plan.transfer.reduces())
                            combineRows(plan.type, *plan.transfer.from.combiner(),
                                        rows.subspan(receivers.size()),
                                        rows.first(receivers.size()), count);
                          else
                            copyRow(elementBytes, rows[1], rows[0], count);
                        });
  }

  Backend &backend;
  const bool spin;
  std::vector<Seat> seats;

  std::mutex mutex;
  /// By their members.
  std::map<std::vector<int64_t>, Barrier> barriers;
  bool isInterrupted = false;
};

} // namespace

std::unique_ptr<Collectives> makeSharedMemoryCollectives(Backend &backend, bool spin) {
  return std::make_unique<SharedMemory>(backend, spin);
}

} // namespace strew::runtime::cpu
