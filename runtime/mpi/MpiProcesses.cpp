// Processes over MPI. Nothing blocks and nothing aborts, so the communicator may be a host's.
//
// A process that fails tells the others, which leave their exchange; then all agree on the error
// and drain what was in flight, and the next call starts clean. A deadline instead starts a roll
// call to find who is missing, after which the processes are unusable.

#include "runtime/Errors.h"
#include "runtime/backend/Backend.h"
#include "runtime/backend/Waiting.h"
#include "runtime/mpi/Startup.h"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <string>
#include <thread>
#include <utility>

#define STREW_MPI(function, ...) STREW_RETURN_IF_ERROR(check(#function, function(__VA_ARGS__)))

namespace strew::runtime::mpi {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

enum Tag : uint8_t { Data, Failure, RollCall };

/// MPI's counts are ints. This is far below their limit, so that small tests send several parts.
constexpr size_t kMostMessageBytes = size_t{1} << 24;
constexpr auto kBusyWait = 2ms;
constexpr auto kNap = 100us;
constexpr auto kRollCallTime = 1s;

absl::Status uninterrupted() { return absl::OkStatus(); }

class MpiProcesses final : public Processes {
public:
  explicit MpiProcesses(std::chrono::duration<double> timeout) : timeout(timeout) {}

  ~MpiProcesses() override {
    int isFinalized = 0;
    MPI_Finalized(&isFinalized);
    if (!loss.ok())
      static_cast<void>(lent.release()); // Requests that never ended may still write there.
    else if (lent->communicator != MPI_COMM_NULL && !isFinalized)
      MPI_Comm_free(&lent->communicator);
  }

  absl::Status join(MPI_Comm parent) {
    int joinsTwoGroups = 0;
    STREW_MPI(MPI_Comm_test_inter, parent, &joinsTwoGroups);
    if (joinsTwoGroups)
      return invalid("the communicator is an intercommunicator; merge its groups first");
    STREW_MPI(MPI_Comm_rank, parent, &self);
    STREW_MPI(MPI_Comm_size, parent, &size);
    sent.resize(size);
    received.resize(size);
    MPI_Request request = MPI_REQUEST_NULL;
    STREW_MPI(MPI_Comm_idup, parent, &lent->communicator, &request);
    STREW_RETURN_IF_ERROR(await({&request, 1}));
    communicator = lent->communicator;
    STREW_MPI(MPI_Comm_set_errhandler, communicator, MPI_ERRORS_RETURN);

    std::array<char, HOST_NAME_MAX + 1> name{};
    gethostname(name.data(), HOST_NAME_MAX);
    const auto host = static_cast<int64_t>(std::hash<std::string_view>()(name.data()));
    STREW_ASSIGN_OR_RETURN(hosts, allGather({&host, 1}));
    return absl::OkStatus();
  }

  int64_t rank() const override { return self; }
  int64_t count() const override { return size; }
  int64_t rankOnHost() const override {
    return std::count(hosts.begin(), hosts.begin() + self, hosts[self]);
  }
  int64_t countOnHost() const override { return std::ranges::count(hosts, hosts[self]); }
  bool isOnHost(int64_t other) const override { return hosts[other] == hosts[self]; }

  absl::StatusOr<std::vector<int64_t>> allGather(std::span<const int64_t> words) override {
    STREW_RETURN_IF_ERROR(gather(words));
    return lent->words;
  }

  absl::Status exchange(std::span<const Packet> outgoing, std::span<const Packet> incoming,
                        absl::FunctionRef<absl::Status()> interruption) override {
    STREW_RETURN_IF_ERROR(loss);
    for (const auto &[peer, bytes] : incoming) {
      for (size_t done = 0; done < bytes.size(); done += kMostMessageBytes, ++received[peer]) {
        senders.push_back(static_cast<int>(peer));
        STREW_MPI(MPI_Irecv, &bytes[done], messageSize(bytes, done), MPI_BYTE, senders.back(), Data,
                  communicator, &receives.emplace_back());
      }
    }
    for (const auto &[peer, bytes] : outgoing)
      for (size_t done = 0; done < bytes.size(); done += kMostMessageBytes, ++sent[peer])
        STREW_MPI(MPI_Isend, &bytes[done], messageSize(bytes, done), MPI_BYTE,
                  static_cast<int>(peer), Data, communicator, &sends.emplace_back());

    auto anyFailure = [&] {
      wasTold = isPending(Failure);
      return wasTold ? absl::CancelledError("another rank failed") : interruption();
    };
    STREW_RETURN_IF_ERROR(await(receives, anyFailure));
    STREW_RETURN_IF_ERROR(await(sends, anyFailure));
    forgetRequests();
    return absl::OkStatus();
  }

  absl::Status agree(const absl::Status &outcome) override {
    const bool isCause = !std::exchange(wasTold, false) && !outcome.ok();
    absl::Status agreed = isCause ? outcome : absl::OkStatus();
    const absl::Status talks = reachAgreement(agreed);
    return agreed.ok() ? talks : agreed;
  }

private:
  static int messageSize(std::span<std::byte> bytes, size_t done) {
    return static_cast<int>(std::min(kMostMessageBytes, bytes.size() - done));
  }

  absl::Status lose(absl::Status reason) {
    skipFinalizing();
    for (MPI_Request &request : receives)
      if (request != MPI_REQUEST_NULL)
        MPI_Cancel(&request);
    forgetRequests();
    return loss = std::move(reason);
  }

  absl::Status check(const char *function, int code) {
    if (code == MPI_SUCCESS)
      return absl::OkStatus();
    std::array<char, MPI_MAX_ERROR_STRING + 1> text{};
    int length = 0;
    MPI_Error_string(code, text.data(), &length);
    return lose(
        absl::UnavailableError(absl::StrCat("rank ", self, ": ", function, ": ", text.data())));
  }

  void forgetRequests() {
    sends.clear();
    receives.clear();
    senders.clear();
  }

  bool isPending(Tag tag, int source = MPI_ANY_SOURCE) const {
    int found = 0;
    if (communicator != MPI_COMM_NULL)
      MPI_Iprobe(source, tag, communicator, &found, MPI_STATUS_IGNORE);
    return found;
  }

  absl::Status tellOthers(Tag tag) {
    for (int peer = 0; peer < size; ++peer)
      if (peer != self)
        STREW_MPI(MPI_Isend, nullptr, 0, MPI_BYTE, peer, tag, communicator, &sends.emplace_back());
    return absl::OkStatus();
  }

  /// Every process that waits answers, so those that are only held up by another are not blamed.
  absl::Status callTheRoll() {
    std::vector<int> missing;
    if (communicator != MPI_COMM_NULL) {
      STREW_RETURN_IF_ERROR(tellOthers(RollCall));
      for (int peer = 0; peer < size; ++peer)
        if (peer != self)
          missing.push_back(peer);
    }
    for (const auto end = Clock::now() + kRollCallTime; !missing.empty() && Clock::now() < end;) {
      std::erase_if(missing, [&](int peer) { return isPending(RollCall, peer); });
      std::this_thread::sleep_for(kNap);
    }
    const std::string who = missing.empty() ? "a rank"
                                            : absl::StrCat(missing.size() == 1 ? "rank " : "ranks ",
                                                           absl::StrJoin(missing, ", "));
    return lose(absl::DeadlineExceededError(
        absl::StrCat(who, " did not arrive within ", timeout.count(), " s")));
  }

  /// Calls `isDone` until it gives true or an error, or the deadline passes.
  absl::Status pollUntil(absl::FunctionRef<absl::StatusOr<bool>()> isDone) {
    const Clock::time_point start = Clock::now();
    for (const Clock::time_point deadline = deadlineAfter(timeout);;) {
      if (const absl::StatusOr<bool> done = isDone(); done.value_or(true))
        return done.status();
      const Clock::time_point now = Clock::now();
      if (now - start < kBusyWait)
        std::this_thread::yield();
      else if (now < deadline && !isPending(RollCall))
        std::this_thread::sleep_for(kNap);
      else
        return callTheRoll();
    }
  }

  absl::Status await(std::span<MPI_Request> requests,
                     absl::FunctionRef<absl::Status()> interruption = uninterrupted,
                     MPI_Status *statuses = MPI_STATUSES_IGNORE) {
    return pollUntil([&]() -> absl::StatusOr<bool> {
      int isDone = 0;
      STREW_MPI(MPI_Testall, static_cast<int>(requests.size()), requests.data(), &isDone, statuses);
      if (!isDone)
        STREW_RETURN_IF_ERROR(interruption());
      return isDone != 0;
    });
  }

  /// Leaves the words of all processes in `lent->words`.
  absl::Status gather(std::span<const int64_t> words) {
    STREW_RETURN_IF_ERROR(loss);
    lent->words.resize(words.size() * size);
    std::ranges::copy(words, lent->words.begin() + self * std::ssize(words));
    MPI_Request request = MPI_REQUEST_NULL;
    STREW_MPI(MPI_Iallgather, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, lent->words.data(),
              static_cast<int>(words.size()), MPI_INT64_T, communicator, &request);
    return await({&request, 1});
  }

  /// Receives the next message from `peer`, and drops it.
  absl::Status discard(int peer, Tag tag) {
    STREW_RETURN_IF_ERROR(pollUntil([&] { return isPending(tag, peer); }));
    MPI_Status status;
    int bytes = 0;
    STREW_MPI(MPI_Probe, peer, tag, communicator, &status);
    STREW_MPI(MPI_Get_count, &status, MPI_BYTE, &bytes);
    lent->text.resize(bytes);
    MPI_Request request = MPI_REQUEST_NULL;
    STREW_MPI(MPI_Irecv, lent->text.data(), bytes, MPI_BYTE, peer, tag, communicator, &request);
    return await({&request, 1});
  }

  /// Before the others can send for the next step, which these would match.
  absl::Status cancelReceives() {
    for (size_t index = 0; index < receives.size(); ++index) {
      if (receives[index] == MPI_REQUEST_NULL)
        continue;
      MPI_Status status;
      int isCancelled = 0;
      STREW_MPI(MPI_Cancel, &receives[index]);
      STREW_RETURN_IF_ERROR(await({&receives[index], 1}, uninterrupted, &status));
      STREW_MPI(MPI_Test_cancelled, &status, &isCancelled);
      received[senders[index]] -= isCancelled ? 1 : 0;
    }
    return absl::OkStatus();
  }

  /// Sends cannot be cancelled, so their receivers take them.
  absl::Status drain(const std::vector<int> &causes) {
    lent->words = sent;
    MPI_Request request = MPI_REQUEST_NULL;
    STREW_MPI(MPI_Ialltoall, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, lent->words.data(), 1, MPI_INT64_T,
              communicator, &request);
    STREW_RETURN_IF_ERROR(await({&request, 1}));
    for (int peer = 0; peer < size; ++peer)
      for (; received[peer] < lent->words[peer]; ++received[peer])
        STREW_RETURN_IF_ERROR(discard(peer, Data));
    for (int peer : causes)
      if (peer != self)
        STREW_RETURN_IF_ERROR(discard(peer, Failure));
    STREW_RETURN_IF_ERROR(await(sends));
    forgetRequests();
    return absl::OkStatus();
  }

  /// Replaces `outcome` by the error of the first process that has one.
  absl::Status reachAgreement(absl::Status &outcome) {
    STREW_RETURN_IF_ERROR(loss);
    if (!outcome.ok())
      STREW_RETURN_IF_ERROR(tellOthers(Failure));
    STREW_RETURN_IF_ERROR(cancelReceives());
    STREW_RETURN_IF_ERROR(
        gather(std::array<int64_t, 2>{outcome.raw_code(), std::ssize(outcome.message())}));
    std::vector<int> causes;
    for (int peer = 0; peer < size; ++peer)
      if (lent->words[2 * peer] != 0)
        causes.push_back(peer);
    if (causes.empty())
      return absl::OkStatus();

    const int first = causes.front();
    const auto code = static_cast<absl::StatusCode>(lent->words[2 * first]);
    lent->text = outcome.message();
    lent->text.resize(lent->words[2 * first + 1]);
    MPI_Request request = MPI_REQUEST_NULL;
    STREW_MPI(MPI_Ibcast, lent->text.data(), static_cast<int>(lent->text.size()), MPI_BYTE, first,
              communicator, &request);
    STREW_RETURN_IF_ERROR(await({&request, 1}));
    outcome = absl::Status(code, lent->text);
    if (first != 0 && !lent->text.starts_with("rank "))
      outcome = onRank(first, outcome);
    return drain(causes);
  }

  /// Memory that MPI writes to until a request ends.
  struct Lent {
    MPI_Comm communicator = MPI_COMM_NULL;
    std::vector<int64_t> words;
    std::string text;
  };

  const std::chrono::duration<double> timeout;
  std::unique_ptr<Lent> lent = std::make_unique<Lent>();
  /// Null until it is ready.
  MPI_Comm communicator = MPI_COMM_NULL;
  int self = 0;
  int size = 0;
  /// By rank, a hash of its host's name.
  std::vector<int64_t> hosts;

  /// The requests in flight, and the peer of each receive.
  std::vector<MPI_Request> sends;
  std::vector<MPI_Request> receives;
  std::vector<int> senders;
  /// For each peer, the data messages so far.
  std::vector<int64_t> sent;
  std::vector<int64_t> received;
  /// Whether an exchange ended because another process had failed.
  bool wasTold = false;
  absl::Status loss;
};

absl::StatusOr<std::unique_ptr<Processes>> makeProcesses(const BackendOptions &options) {
  STREW_RETURN_IF_ERROR(ensureStarted(options.timeout));
  MPI_Comm parent = options.launch == STREW_MPI_WORLD
                        ? MPI_COMM_WORLD
                        : *static_cast<const MPI_Comm *>(options.communicator);
  if (parent == MPI_COMM_NULL)
    return invalid("the communicator is MPI_COMM_NULL");
  auto processes = std::make_unique<MpiProcesses>(options.timeout);
  STREW_RETURN_IF_ERROR(processes->join(parent));
  return processes;
}

} // namespace
} // namespace strew::runtime::mpi

void strewMakeMpiProcesses(const strew::runtime::BackendOptions &options,
                           absl::StatusOr<std::unique_ptr<strew::runtime::Processes>> &processes) {
  processes = strew::runtime::mpi::makeProcesses(options);
}
