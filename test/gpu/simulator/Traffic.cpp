#include "test/gpu/simulator/Traffic.h"

#include "test/gpu/simulator/Mailbox.h"
#include "test/gpu/simulator/Memory.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <iterator>
#include <optional>
#include <ranges>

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

/// What the ranks of a call must agree on.
std::string termsOf(const NcclCall &call) {
  const size_t terms[] = {call.isCollective() ? static_cast<size_t>(call.kind) : SIZE_MAX,
                          call.count, call.type, call.op};
  return {reinterpret_cast<const char *>(terms), sizeof terms};
}

/// A rank's terms, and then what it sends.
std::string offerOf(const Posted &posted) {
  const NcclCall &call = posted.call;
  size_t blocks = call.kind == Kind::ReduceScatter ? call.clique->size : call.kind != Kind::Recv;
  size_t bytes = blocks * call.count * sizeOf(call.type);
  if (bytes == 0)
    return termsOf(call);
  return termsOf(call).append(touch(*posted.work, call.send, bytes, Access::Read), bytes);
}

/// `offers` are those of all ranks, and `members` the ranks of this process.
void perform(const std::vector<std::string> &offers, const std::vector<Posted> &members) {
  const NcclCall &first = members.front().call;
  const std::string terms = termsOf(first);
  std::string total;
  for (const std::string &offer : offers) {
    require(offer.starts_with(terms), ncclInvalidUsage,
            first.isCollective() ? "the ranks disagree on a collective"
                                 : "the ranks disagree on a message");
    if (first.kind == Kind::AllGather || !first.isCollective() || total.empty())
      total.append(offer, terms.size());
    else
      reduceInto(total, &offer[terms.size()], first);
  }
  for (const auto &[call, work] : members) {
    bool scatters = call.kind == Kind::ReduceScatter;
    size_t bytes = scatters ? total.size() / offers.size() : total.size();
    if (call.kind != Kind::Send && bytes > 0)
      std::memcpy(touch(*work, call.receive, bytes, Access::Write),
                  &total[scatters ? call.rank * bytes : 0], bytes);
  }
}

Clique::Channel channelOf(const NcclCall &call) {
  return {call.rank, call.isCollective() ? -1 : call.peer, call.kind == Kind::Send};
}

/// Replaces this process's one offer with those of all `channels`, if the others have made theirs.
bool exchangeOffers(const NcclCall &call, const std::vector<Clique::Channel> &channels,
                    std::vector<std::string> &offers) {
  auto letterOf = [&](const Clique::Channel &channel) {
    auto [rank, peer, sends] = channel;
    std::string name = call.clique->name;
    for (int64_t part :
         std::array<int64_t, 4>{rank, peer, sends, call.clique->ended[channelOf(call)]})
      name += "." + std::to_string(part);
    return name;
  };
  postLetter(letterOf(channelOf(call)), offers.front());
  offers.clear();
  for (const Clique::Channel &channel : channels)
    if (std::optional<std::string> offer = findLetter(letterOf(channel)))
      offers.push_back(*std::move(offer));
  return offers.size() == channels.size();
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

  Clique &clique = *call.clique;
  auto isHere = [&](const Clique::Channel &channel) {
    return !hasMailbox() || channel == channelOf(call);
  };
  std::vector<Posted> members;
  for (const Clique::Channel &channel : channels | std::views::filter(isHere)) {
    const auto &queue = clique.channels[channel];
    if (queue.empty() || !queue.front().work->isReady())
      return false;
    members.push_back(queue.front());
  }
  try {
    std::vector<std::string> offers;
    std::ranges::transform(members, std::back_inserter(offers), offerOf);
    if (hasMailbox() && !exchangeOffers(call, channels, offers))
      return false;
    perform(offers, members);
  } catch (const Rejection &rejection) {
    Machine::get().poison("NCCL: " + rejection.reason);
  }
  for (const Clique::Channel &channel : channels | std::views::filter(isHere)) {
    clique.channels[channel].pop_front();
    ++clique.ended[channel];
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
