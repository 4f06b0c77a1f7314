#include "runtime/transport/Links.h"

#include "runtime/Errors.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <string_view>
#include <thread>

namespace strew::runtime::transport {

using namespace std::chrono_literals;

/// How often a waiting process looks whether its peer still lives, and asks its host to go on.
constexpr auto kTimeBetweenChecks = 50ms;

static int64_t identifyHost(const char *given) {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return static_cast<int64_t>(std::hash<std::string_view>()(given ? given : name.data()));
}

absl::Status Links::connect(int64_t count) {
  rankCount = count;
  inboxes.resize(count);
  rings.resize(count);
  const int64_t token = SharedFile::drawToken();
  STREW_ASSIGN_OR_RETURN(const std::vector<int64_t> hosts,
                         allGather(std::array{identifyHost(transport.host)}));
  for (int64_t rank = 0; rank < count; ++rank) {
    if (hosts[rank] == hosts[self]) {
      rings[rank] = std::ssize(hostRanks);
      hostRanks.push_back(rank);
    }
  }
  spins = hostRanks.size() <= std::thread::hardware_concurrency();

  // Every step is taken even after a failure, so that no process waits for this one.
  absl::StatusOr<std::unique_ptr<Inbox>> own =
      Inbox::map(token, std::ssize(hostRanks), SharedFile::Access::Create);
  STREW_ASSIGN_OR_RETURN(const std::vector<int64_t> tokens, allGather(std::array{token}));
  absl::Status outcome = own.status();
  std::vector<std::unique_ptr<Inbox>> opened(count);
  opened[self] = std::move(own).value_or(nullptr);
  for (int64_t rank : hostRanks) {
    if (rank == self)
      continue;
    auto inbox = Inbox::map(tokens[rank], std::ssize(hostRanks), SharedFile::Access::Open);
    outcome.Update(inbox.status());
    opened[rank] = std::move(inbox).value_or(nullptr);
  }
  STREW_ASSIGN_OR_RETURN(const std::vector<int64_t> codes,
                         allGather(std::array<int64_t, 1>{outcome.raw_code()}));
  STREW_RETURN_IF_ERROR(onRank(self, outcome));
  for (int64_t rank = 0; rank < count; ++rank)
    if (codes[rank] != 0)
      return absl::UnavailableError(absl::StrCat("rank ", rank, " cannot use shared memory"));
  inboxes = std::move(opened);
  inboxes[self]->hide();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int64_t>> Links::allGather(std::span<const int64_t> words) {
  std::vector<int64_t> all(words.size() * rankCount);
  auto bytesOf = [&](int64_t rank) {
    return std::as_writable_bytes(std::span(all).subspan(rank * words.size(), words.size()));
  };
  std::ranges::copy(words, all.begin() + self * std::ssize(words));
  std::vector<Packet> sends, receives;
  for (int64_t peer = 0; peer < rankCount; ++peer) {
    if (peer != self) {
      sends.push_back({peer, bytesOf(self)});
      receives.push_back({peer, bytesOf(peer)});
    }
  }
  STREW_RETURN_IF_ERROR(exchange(sends, receives));
  return all;
}

absl::Status Links::lose(absl::Status reason) {
  if (loss.ok() && inboxes[self])
    inboxes[self]->setLoss(reason);
  loss.Update(std::move(reason));
  return loss;
}

absl::Status Links::exchange(std::span<const Packet> sends, std::span<const Packet> receives) {
  STREW_RETURN_IF_ERROR(loss);
  auto sort = [&](std::span<const Packet> packets, std::vector<Packet> &local,
                  std::vector<strew_packet> &remote) {
    local.clear();
    remote.clear();
    for (const auto &[peer, bytes] : packets) {
      if (bytes.empty())
        continue;
      if (inboxes[peer])
        local.push_back({peer, bytes});
      else
        remote.push_back({peer, bytes.data(), bytes.size()});
    }
  };
  sort(sends, localSends, remoteSends);
  sort(receives, localReceives, remoteReceives);
  while (advance()) {
  }
  STREW_RETURN_IF_ERROR(exchangeRemote());
  return finishLocal();
}

absl::Status Links::exchangeRemote() {
  if (remoteSends.empty() && remoteReceives.empty())
    return absl::OkStatus();
  int64_t lost = -1;
  const strew_code code =
      transport.exchange(transport.user_data, remoteSends.data(), std::ssize(remoteSends),
                         remoteReceives.data(), std::ssize(remoteReceives), timeout.count(), &lost);
  const std::string who = lost < 0 ? "a rank" : absl::StrCat("rank ", lost);
  switch (code) {
  case STREW_OK:
    return absl::OkStatus();
  case STREW_CANCELLED:
    return lose(absl::CancelledError(absl::StrCat("rank ", self, " was interrupted")));
  case STREW_DEADLINE_EXCEEDED:
    return lose(absl::DeadlineExceededError(
        absl::StrCat(who, " did not arrive within ", timeout.count(), " s")));
  default:
    return lose(absl::UnavailableError(absl::StrCat(who, " has ended, or cannot be reached")));
  }
}

bool Links::advance() {
  bool hasMoved = false;
  auto step = [&](std::vector<Packet> &packets, auto move) {
    for (auto packet = packets.begin(); packet != packets.end(); ++packet) {
      // A later packet for the same peer waits for its turn.
      if (std::ranges::find(packets, packet->peer, &Packet::peer) != packet)
        continue;
      if (const size_t moved = move(*packet)) {
        packet->bytes = packet->bytes.subspan(moved);
        WatchedWord &bell = inboxes[packet->peer]->bell();
        ++bell.value;
        bell.wakeAll();
        hasMoved = true;
      }
    }
    std::erase_if(packets, [](const Packet &packet) { return packet.bytes.empty(); });
  };
  step(localSends, [&](const Packet &packet) {
    return inboxes[packet.peer]->write(rings[self], packet.bytes);
  });
  step(localReceives,
       [&](const Packet &packet) { return inboxes[self]->read(rings[packet.peer], packet.bytes); });
  return hasMoved;
}

absl::Status Links::finishLocal() {
  if (localSends.empty() && localReceives.empty())
    return absl::OkStatus();
  Inbox &own = *inboxes[self];
  const auto deadline = deadlineAfter(timeout);
  for (bool isFresh = true; !localSends.empty() || !localReceives.empty();) {
    const uint32_t seen = own.bell().value;
    if (advance())
      continue;
    own.awaitedRank() = (localReceives.empty() ? localSends : localReceives).front().peer;
    isFresh = own.bell().await(seen, ~0U, spins && isFresh, deadlineAfter(kTimeBetweenChecks));
    if (isFresh)
      continue;
    if (transport.poll && transport.poll(transport.user_data) != 0)
      return lose(absl::CancelledError(absl::StrCat("rank ", self, " was interrupted")));
    absl::Status peers;
    for (const auto *packets : {&localReceives, &localSends})
      for (const Packet &packet : *packets)
        peers.Update(checkOn(packet.peer, std::chrono::steady_clock::now() > deadline));
    // A peer may have done its part just before it ended.
    if (!peers.ok() && own.bell().value == seen)
      return lose(peers);
  }
  own.awaitedRank() = -1;
  return absl::OkStatus();
}

absl::Status Links::checkOn(int64_t peer, bool isLate) {
  const bool hasEnded = inboxes[peer]->isAbandoned();
  STREW_RETURN_IF_ERROR(inboxes[peer]->loss());
  if (hasEnded)
    return absl::UnavailableError(absl::StrCat("rank ", peer, " has ended"));
  if (!isLate)
    return absl::OkStatus();
  // One that waits for another is only held up.
  for (size_t hops = 0; hops < hostRanks.size(); ++hops)
    if (const int64_t next = inboxes[peer]->awaitedRank(); next >= 0 && next != self)
      peer = next;
  return absl::DeadlineExceededError(
      absl::StrCat("rank ", peer, " did not arrive within ", timeout.count(), " s"));
}

} // namespace strew::runtime::transport
