// What NCCL calls do once they reach the device.

#ifndef STREW_TEST_GPU_SIMULATOR_TRAFFIC_H
#define STREW_TEST_GPU_SIMULATOR_TRAFFIC_H

#include "test/gpu/simulator/Machine.h"

#include <nccl.h>

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

namespace strew::sim {

struct Clique;

struct NcclCall {
  enum class Kind : uint8_t { AllReduce, AllGather, ReduceScatter, Send, Recv };

  Kind kind;
  const void *send = nullptr;
  void *receive = nullptr;
  size_t count = 0;
  ncclDataType_t type = ncclUint8;
  ncclRedOp_t op = ncclSum;
  int peer = 0;
  std::shared_ptr<Clique> clique;
  int rank = 0;

  bool isCollective() const { return kind != Kind::Send && kind != Kind::Recv; }
};

/// The ranks of one communicator.
struct Clique {
  struct Posted {
    NcclCall call;
    WorkPtr work;
  };
  /// Whose calls they are, the peer or -1 for collectives, and whether they send.
  using Channel = std::tuple<int, int, bool>;

  /// The same in all processes.
  std::string name;
  int size = 0;
  /// Calls wait here, in the order of issue, until their partners have started too.
  std::map<Channel, std::deque<Posted>> channels;
  /// How many calls of each channel have ended.
  std::map<Channel, int64_t> ended;
  std::vector<bool> aborted;
  /// How many collectives each rank has enqueued.
  std::vector<int64_t> issued;
};

/// 0 for a type that is not simulated.
size_t sizeOf(ncclDataType_t type);

/// The work of one group of calls, which ends when all have met their partners.
Work trafficOf(std::vector<NcclCall> calls);

} // namespace strew::sim

#endif // STREW_TEST_GPU_SIMULATOR_TRAFFIC_H
