#include "test/gpu/simulator/Traffic.h"

#include "test/gpu/simulator/Memory.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace strew::sim {
namespace {

using Kind = NcclCall::Kind;
using Posted = Clique::Posted;

/// Calls `visit` with a value of the type, or gives a default.
template <typename Visit>
auto withType(ncclDataType_t type, Visit visit) -> decltype(visit(float{})) {
  switch (type) {
  case ncclInt8:
    return visit(int8_t{});
  case ncclUint8:
    return visit(uint8_t{});
  case ncclInt32:
    return visit(int32_t{});
  case ncclUint32:
    return visit(uint32_t{});
  case ncclInt64:
    return visit(int64_t{});
  case ncclUint64:
    return visit(uint64_t{});
  case ncclFloat16:
    return visit(__half{});
  case ncclBfloat16:
    return visit(__nv_bfloat16{});
  case ncclFloat32:
    return visit(float{});
  case ncclFloat64:
    return visit(double{});
  default:
    return decltype(visit(float{}))();
  }
}

/// As in NCCL, max and min lose a NaN, and 16-bit floats round at every step.
template <typename T>
T combine(ncclRedOp_t op, T left, T right) {
  if constexpr (std::is_integral_v<T>) {
    if (op == ncclMax || op == ncclMin)
      return op == ncclMax ? std::max(left, right) : std::min(left, right);
    auto a = static_cast<uint64_t>(left), b = static_cast<uint64_t>(right);
    return static_cast<T>(op == ncclSum ? a + b : a * b);
  } else {
    using Wide = std::conditional_t<sizeof(T) == 2, float, T>;
    auto a = static_cast<Wide>(left), b = static_cast<Wide>(right);
    if (op == ncclMax || op == ncclMin)
      return static_cast<T>(op == ncclMax ? std::fmax(a, b) : std::fmin(a, b));
    return static_cast<T>(op == ncclSum ? a + b : a * b);
  }
}

void reduceInto(std::string &total, const char *piece, const NcclCall &call) {
  withType(call.type, [&]<typename T>(T) {
    auto *into = reinterpret_cast<T *>(total.data());
    for (size_t i = 0; i < total.size() / sizeof(T); ++i)
      into[i] = combine(call.op, into[i], reinterpret_cast<const T *>(piece)[i]);
  });
}

void performCollective(const std::vector<Posted> &members) {
  const NcclCall &first = members.front().call;
  size_t block = first.count * sizeOf(first.type), all = block * members.size();
  size_t sent = first.kind == Kind::ReduceScatter ? all : block;
  std::string total;
  for (const auto &[call, work] : members) {
    require(call.kind == first.kind && call.count == first.count && call.type == first.type &&
                call.op == first.op,
            ncclInvalidUsage, "the ranks disagree on a collective");
    const char *piece = touch(*work, call.send, sent, Access::Read);
    if (first.kind == Kind::AllGather || total.empty())
      total.append(piece, sent);
    else
      reduceInto(total, piece, call);
  }
  for (const auto &[call, work] : members) {
    size_t received = first.kind == Kind::AllGather ? all : block;
    size_t offset = first.kind == Kind::ReduceScatter ? call.rank * block : 0;
    std::memcpy(touch(*work, call.receive, received, Access::Write), &total[offset], received);
  }
}

void performMessage(const Posted &sender, const Posted &receiver) {
  require(sender.call.count == receiver.call.count && sender.call.type == receiver.call.type,
          ncclInvalidUsage, "the ranks disagree on a message");
  if (size_t bytes = sender.call.count * sizeOf(sender.call.type))
    std::memcpy(touch(*receiver.work, receiver.call.receive, bytes, Access::Write),
                touch(*sender.work, sender.call.send, bytes, Access::Read), bytes);
}

Clique::Channel channelOf(const NcclCall &call) {
  return {call.rank, call.isCollective() ? -1 : call.peer, call.kind == Kind::Send};
}

/// Performs the first call of `call`'s channel, if it and all its partners have started.
bool meet(const NcclCall &call) {
  std::vector<Clique::Channel> channels;
  if (call.isCollective()) {
    for (int rank = 0; rank < call.clique->size; ++rank)
      channels.emplace_back(rank, -1, false);
  } else {
    auto [sender, receiver] =
        call.kind == Kind::Send ? std::pair(call.rank, call.peer) : std::pair(call.peer, call.rank);
    channels = {{sender, receiver, true}, {receiver, sender, false}};
  }

  std::vector<Posted> members;
  for (const Clique::Channel &channel : channels) {
    const auto &queue = call.clique->channels[channel];
    if (queue.empty() || !queue.front().work->isReady())
      return false;
    members.push_back(queue.front());
  }
  for (const Clique::Channel &channel : channels)
    call.clique->channels[channel].pop_front();
  try {
    call.isCollective() ? performCollective(members) : performMessage(members[0], members[1]);
  } catch (const Rejection &rejection) {
    Machine::get().poison("NCCL: " + rejection.reason);
  }
  return true;
}

/// NCCL's kernels wait for their peers, so those of one device must be in one order.
void checkOrder(const Work &work) {
  static auto *latest = new std::map<int, std::pair<int64_t, int64_t>>;
  auto [previous, isFirst] = latest->try_emplace(work.device);
  auto &[lane, id] = previous->second;
  if (!isFirst && !covers(work.clock, lane, id))
    Machine::get().poison("NCCL: two calls on one device that no stream or event orders");
  previous->second = {work.lane, work.id};
}

} // namespace

size_t sizeOf(ncclDataType_t type) {
  return withType(type, [](auto value) { return sizeof value; });
}

Work trafficOf(std::vector<NcclCall> calls) {
  Work traffic{.name = "NCCL"};
  traffic.onSubmit = [calls](const WorkPtr &work) {
    checkOrder(*work);
    for (const NcclCall &call : calls)
      call.clique->channels[channelOf(call)].push_back({call, work});
  };
  traffic.run = [calls = std::move(calls)](Work &work) {
    auto isOurs = [&](const Posted &posted) { return posted.work.get() == &work; };
    bool done = true;
    for (const NcclCall &call : calls) {
      auto &queue = call.clique->channels[channelOf(call)];
      if (call.clique->aborted[call.rank])
        std::erase_if(queue, isOurs);
      while (std::ranges::any_of(queue, isOurs) && meet(call)) {
      }
      done &= std::ranges::none_of(queue, isOurs);
    }
    return done;
  };
  return traffic;
}

} // namespace strew::sim
