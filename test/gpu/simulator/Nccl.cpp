// NCCL's communicators and calls. On a non-blocking communicator, every call is in progress until
// ncclCommGetAsyncError is asked, and nothing is enqueued before that. On a blocking one, the first
// collective waits for all ranks.

#include "test/gpu/simulator/Machine.h"
#include "test/gpu/simulator/Mailbox.h"
#include "test/gpu/simulator/Traffic.h"

#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <set>
#include <string>
#include <utility>

using namespace strew::sim;
using Kind = NcclCall::Kind;

// NOLINTBEGIN(readability-identifier-naming): NCCL's names.

struct ncclComm {
  int device = 0;
  bool isBlocking = true;
  int rank = 0;
  /// Null until all ranks have joined.
  std::shared_ptr<Clique> clique;
  ncclResult_t error = ncclSuccess;
  int splitCount = 0;
  bool sharesResources = false;
  /// A parent that shares its resources has one flag with its children.
  std::shared_ptr<bool> isAborted = std::make_shared<bool>(false);
  /// Graphs that have captured its calls hold this too.
  std::shared_ptr<char> capturedUse = std::make_shared<char>();
  /// Of the ranks, for its first collective of each kind.
  std::map<Kind, std::shared_ptr<void>> connections;
  /// The call in progress, which says whether it could end.
  std::function<bool()> inProgress;
};

namespace {

std::set<ncclComm_t> &communicators() {
  static auto *seated = new std::set<ncclComm_t>;
  return *seated;
}

bool hasTraffic(const ncclComm &comm) {
  return std::ranges::any_of(comm.clique->channels, [&](const auto &channel) {
    return std::get<0>(channel.first) == comm.rank && !channel.second.empty();
  });
}

bool othersHaveTraffic(const ncclComm &comm) {
  return std::ranges::any_of(communicators(), [&](ncclComm_t other) {
    return other != &comm && other->device == comm.device && hasTraffic(*other);
  });
}

/// Ranks that are making communicators together.
struct Meeting {
  struct Member {
    int color;
    int key;
    int device;
  };

  std::string name;
  size_t size = 0;
  std::map<int, Member> members;
  std::map<int, std::shared_ptr<Clique>> cliques;

  std::string letterOf(int rank) const { return name + ".member" + std::to_string(rank); }

  bool isComplete() {
    for (int rank = 0; hasMailbox() && std::cmp_less(rank, size); ++rank)
      if (std::optional<std::string> letter = findLetter(letterOf(rank)))
        std::memcpy(&members[rank], letter->data(), sizeof(Member));
    return members.size() == size;
  }

  /// Gives `comm` its place among the members of `rank`'s color.
  void seat(ncclComm &comm, int rank) {
    const Member &self = members.at(rank);
    int count = 0;
    comm.rank = 0;
    for (const auto &[otherRank, other] : members) {
      if (other.color != self.color)
        continue;
      ++count;
      comm.rank += std::pair(other.key, otherRank) < std::pair(self.key, rank);
      require(otherRank == rank || other.device != self.device, ncclInvalidUsage,
              "two ranks on one device");
    }
    auto &clique = cliques[self.color];
    if (!clique)
      clique = std::make_shared<Clique>(Clique{.name = name + "." + std::to_string(self.color),
                                               .size = count,
                                               .aborted = std::vector<bool>(count),
                                               .issued = std::vector<int64_t>(count)});
    comm.clique = clique;
    communicators().insert(&comm);
  }
};

/// Meetings are named by an id, or by a parent and how often it has been split.
std::shared_ptr<Meeting> attend(const std::string &name, int size, int rank,
                                Meeting::Member member) {
  static auto *open = new std::map<std::string, std::weak_ptr<Meeting>>;
  std::weak_ptr<Meeting> &slot = (*open)[name];
  std::shared_ptr<Meeting> meeting = slot.lock();
  if (!meeting)
    slot = meeting =
        std::make_shared<Meeting>(Meeting{.name = name, .size = static_cast<size_t>(size)});
  require(meeting->size == static_cast<size_t>(size) &&
              meeting->members.emplace(rank, member).second,
          ncclInvalidUsage, "the ranks disagree on a communicator");
  if (hasMailbox())
    postLetter(meeting->letterOf(rank), {reinterpret_cast<const char *>(&member), sizeof member});
  Machine::get().notify();
  return meeting;
}

struct Group {
  int depth = 0;
  bool failed = false;
  std::vector<NcclCall> calls;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  /// Of the communicators that it aborts.
  std::vector<std::weak_ptr<char>> capturedUses;
};
thread_local Group group;

void checkIdle(ncclComm_t comm) {
  require(comm, ncclInvalidArgument, "a null communicator");
  require(comm->clique && !comm->inProgress, ncclInvalidUsage,
          "the communicator's last call is still in progress");
}

void checkUsable(ncclComm_t comm) {
  checkIdle(comm);
  require(!*comm->isAborted, ncclInvalidUsage, "the communicator was aborted with its child");
}

ncclResult_t begin(Machine &machine, ncclComm &comm, std::function<bool()> finish) {
  if (!comm.isBlocking) {
    comm.inProgress = std::move(finish);
    return ncclInProgress;
  }
  machine.waitUntil(finish);
  return ncclSuccess;
}

bool overlap(const void *a, size_t aBytes, const void *b, size_t bBytes) {
  return aBytes && bBytes && a < static_cast<const char *>(b) + bBytes &&
         b < static_cast<const char *>(a) + aBytes;
}

/// Buffers may overlap only in the one way that makes a collective in place.
void checkOverlap(const NcclCall &call) {
  size_t block = call.count * sizeOf(call.type), all = block * call.clique->size;
  const auto *send = static_cast<const char *>(call.send);
  const auto *receive = static_cast<const char *>(call.receive);
  bool gathers = call.kind == Kind::AllGather, scatters = call.kind == Kind::ReduceScatter;
  if (overlap(send, scatters ? all : block, receive, gathers ? all : block))
    require(send + (scatters ? call.rank * block : 0) ==
                receive + (gathers ? call.rank * block : 0),
            ncclInvalidArgument, "the buffers overlap, but not as in place");
}

void checkMessages(const std::vector<NcclCall> &calls) {
  int toSelf = 0;
  for (const NcclCall &call : calls) {
    if (!call.isCollective() && call.peer == call.rank)
      toSelf += call.kind == Kind::Send ? 1 : -1;
    if (call.kind != Kind::Recv)
      continue;
    for (const NcclCall &other : calls)
      require(&other == &call || !overlap(call.receive, call.count * sizeOf(call.type),
                                          other.kind == Kind::Recv ? other.receive : other.send,
                                          other.count * sizeOf(other.type)),
              ncclInvalidArgument, "a received message overlaps another of its group");
  }
  require(toSelf == 0, ncclInvalidUsage, "a message to oneself without its other half");
}

void awaitGraphs(Machine &machine, const std::weak_ptr<char> &capturedUse) {
  machine.waitUntil([&] { return capturedUse.expired(); });
}

/// False if another thread aborts the communicator meanwhile.
bool connect(Machine &machine, ncclComm &comm, Kind kind) {
  if (comm.connections.contains(kind))
    return true;
  auto meeting = attend(comm.clique->name + ".connect" + std::to_string(static_cast<int>(kind)),
                        comm.clique->size, comm.rank, {});
  comm.connections[kind] = meeting;
  const std::shared_ptr<bool> isAborted = comm.isAborted;
  machine.waitUntil([&] { return *isAborted || meeting->isComplete(); });
  return !*isAborted;
}

ncclResult_t endGroup(Machine &machine) {
  Group ended = std::exchange(group, {});
  for (const std::weak_ptr<char> &use : ended.capturedUses)
    awaitGraphs(machine, use);
  require(!ended.failed, ncclInvalidUsage, "a call of the group failed");
  if (ended.calls.empty())
    return ncclSuccess;
  checkMessages(ended.calls);
  ncclComm &comm = *ended.comm;
  const bool isCollective = ended.calls.front().isCollective();
  if (!comm.isBlocking)
    ++machine.callCounts["a thread of NCCL's"];
  else if (isCollective && !connect(machine, comm, ended.calls.front().kind))
    return ncclInternalError;
  comm.clique->issued[comm.rank] += isCollective ? 1 : 0;
  if (ended.stream->capture)
    ended.stream->capture->held.insert(comm.capturedUse);
  return begin(machine, comm, [&machine, ended] {
    machine.enqueue(ended.stream, trafficOf(ended.calls));
    return true;
  });
}

int physicalDevice() {
  const char *first = std::getenv("CUDA_VISIBLE_DEVICES");
  const char *host = std::getenv("NCCL_HOSTID");
  const auto ofHost = static_cast<int>(host ? std::hash<std::string>()(host) % 1000003 : 0);
  return 1000 * ofHost + currentDevice() + (first ? std::atoi(first) : 0);
}

ncclResult_t post(const char *name, NcclCall call, ncclComm_t comm, cudaStream_t stream) {
  return enter<ncclResult_t>(name, [&](Machine &machine) {
    bool failedBefore = std::exchange(group.failed, group.depth > 0);
    checkUsable(comm);
    call.clique = comm->clique;
    call.rank = comm->rank;
    require(machine.streams.contains(stream) && stream->device == comm->device, ncclInvalidUsage,
            "not a stream of the communicator's device");
    require(sizeOf(call.type) > 0, ncclInvalidArgument, "an unknown type");
    require(call.op >= ncclSum && call.op <= ncclMin, ncclInvalidArgument, "an unknown reduction");
    require(call.peer >= 0 && call.peer < call.clique->size, ncclInvalidArgument, "no such peer");
    require((reinterpret_cast<uintptr_t>(call.send) | reinterpret_cast<uintptr_t>(call.receive)) %
                    sizeOf(call.type) ==
                0,
            ncclInvalidArgument, "a misaligned buffer");
    require(group.calls.empty() || (group.comm == comm && group.stream == stream), ncclInvalidUsage,
            "a group of several communicators or streams is not simulated");
    if (call.isCollective())
      checkOverlap(call);
    group.failed = failedBefore;

    group.comm = comm;
    group.stream = stream;
    if (call.count > 0 || !call.isCollective())
      group.calls.push_back(call);
    return group.depth > 0 ? ncclSuccess : endGroup(machine);
  });
}

} // namespace

bool strew::sim::awaitsOtherRanks(int device) {
  return std::ranges::any_of(communicators(), [&](ncclComm_t comm) {
    return comm->device == device &&
           comm->clique->issued[comm->rank] > std::ranges::min(comm->clique->issued);
  });
}

extern "C" {

const char *ncclGetErrorString(ncclResult_t) { return "the simulated device found a fault"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
  return enter<ncclResult_t>(__func__, [&](Machine &machine) {
    int64_t id = (int64_t{getpid()} << 32) + machine.nextId();
    *uniqueId = {};
    std::memcpy(uniqueId->internal, &id, sizeof id);
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
  return enter<ncclResult_t>(__func__, [&](Machine &machine) {
    require(rank >= 0 && rank < nranks, ncclInvalidArgument, "no such rank");
    require(group.depth == 0, ncclInvalidUsage, "making a communicator in a group");
    int64_t id = 0;
    std::memcpy(&id, commId.internal, sizeof id);
    auto meeting = attend(std::to_string(id), nranks, rank, {0, rank, physicalDevice()});
    ncclComm *made = *comm = new ncclComm{.device = currentDevice(),
                                          .isBlocking = !config || config->blocking != 0,
                                          .sharesResources = config && config->splitShare == 1};
    return begin(machine, *made, [=] {
      if (meeting->isComplete())
        meeting->seat(*made, rank);
      return made->clique != nullptr;
    });
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
                           ncclConfig_t *config) {
  return enter<ncclResult_t>(__func__, [&](Machine &machine) {
    checkUsable(comm);
    require(color >= 0, ncclInvalidArgument, "a negative color");
    require(group.depth == 0 && machine.activeCaptures == 0, ncclInvalidUsage,
            "making a communicator in a group or a capture");
    require(!hasTraffic(*comm), ncclInvalidUsage, "the parent has traffic in flight");
    auto meeting = attend(comm->clique->name + ".split" + std::to_string(comm->splitCount++),
                          comm->clique->size, comm->rank, {color, key, physicalDevice()});
    bool isBlocking = config ? config->blocking != 0 : comm->isBlocking;
    *newcomm = nullptr;
    // Unlike the other calls, it returns success while it is in progress.
    begin(machine, *comm, [=, &machine] {
      if (!meeting->isComplete())
        return false;
      require(machine.planted != "the work of ncclCommSplit", ncclSystemError, "a planted failure");
      *newcomm = new ncclComm{.device = comm->device, .isBlocking = isBlocking};
      if (comm->sharesResources)
        (*newcomm)->isAborted = comm->isAborted;
      meeting->seat(**newcomm, comm->rank);
      return true;
    });
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
  return enter<ncclResult_t>(__func__, [&](Machine &machine) {
    require(comm, ncclInvalidArgument, "a null communicator");
    try {
      if (comm->inProgress && comm->inProgress())
        comm->inProgress = nullptr;
    } catch (const Rejection &rejection) {
      machine.report("NCCL: " + rejection.reason);
      comm->error = static_cast<ncclResult_t>(rejection.code);
      comm->inProgress = nullptr;
    }
    *asyncError = comm->inProgress ? ncclInProgress : comm->error;
  });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count) {
  return enter<ncclResult_t>(__func__, [&](Machine &) {
    checkIdle(comm);
    *count = comm->clique->size;
  });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
  return enter<ncclResult_t>(__func__, [&](Machine &) {
    checkIdle(comm);
    *rank = comm->rank;
  });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device) {
  return enter<ncclResult_t>(__func__, [&](Machine &) {
    checkIdle(comm);
    *device = comm->device;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return enter<ncclResult_t>(__func__, [&](Machine &machine) {
    if (comm && group.depth == 0 && othersHaveTraffic(*comm))
      machine.report(
          "ncclCommAbort: it would wait for another communicator; abort both in a group");
    communicators().erase(comm);
    if (comm && comm->clique)
      comm->clique->aborted[comm->rank] = true;
    if (!comm)
      return;
    *comm->isAborted = true;
    const std::weak_ptr<char> capturedUse = comm->capturedUse;
    delete comm;
    machine.notify();
    if (group.depth > 0)
      group.capturedUses.push_back(capturedUse);
    else
      awaitGraphs(machine, capturedUse);
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return enter<ncclResult_t>(__func__, [&](Machine &machine) {
    checkUsable(comm);
    const std::weak_ptr<char> capturedUse = std::exchange(comm->capturedUse, nullptr);
    awaitGraphs(machine, capturedUse);
    machine.waitForDevice(comm->device);
    communicators().erase(comm);
    delete comm;
  });
}

ncclResult_t ncclGroupStart() {
  return enter<ncclResult_t>(__func__, [](Machine &) { ++group.depth; });
}

ncclResult_t ncclGroupEnd() {
  return enter<ncclResult_t>(__func__, [](Machine &machine) {
    require(group.depth > 0, ncclInvalidUsage, "no group has started");
    return --group.depth > 0 ? ncclSuccess : endGroup(machine);
  });
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  return post(__func__, {Kind::AllReduce, sendbuff, recvbuff, count, datatype, op}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return post(__func__, {Kind::ReduceScatter, sendbuff, recvbuff, recvcount, datatype, op}, comm,
              stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  return post(__func__, {Kind::AllGather, sendbuff, recvbuff, sendcount, datatype}, comm, stream);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return post(__func__, {Kind::Send, sendbuff, nullptr, count, datatype, ncclSum, peer}, comm,
              stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return post(__func__, {Kind::Recv, nullptr, recvbuff, count, datatype, ncclSum, peer}, comm,
              stream);
}

} // extern "C"

// NOLINTEND(readability-identifier-naming)
