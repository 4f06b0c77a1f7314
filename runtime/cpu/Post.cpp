#include "runtime/cpu/Post.h"

#include "runtime/Errors.h"

#include <algorithm>
#include <array>

namespace strew::runtime::cpu {

/// Below this, copying a packet twice takes less time than hearing that it has been read.
constexpr size_t kLeastBoardPacket = size_t{4} << 10;

static std::span<std::byte> bytesOf(int64_t &word) {
  return std::as_writable_bytes(std::span(&word, 1));
}

absl::Status Post::connect() {
  using enum SharedFile::Access;
  Processes &processes = *backend.options().processes;
  boards.resize(processes.count());
  const int64_t self = processes.rank(), token = SharedFile::drawToken();
  auto map = [&](int64_t rank, int64_t its) {
    boards[rank] =
        SharedFile::map(its, kBoardBytes, rank == self ? Create : Open).value_or(nullptr);
    return boards[rank] != nullptr;
  };
  bool isMapped = processes.countOnHost() == 1 || map(self, token);
  STREW_ASSIGN_OR_RETURN(const std::vector<int64_t> tokens, processes.allGather(std::array{token}));
  for (int64_t rank = 0; rank < processes.count(); ++rank)
    if (rank != self && processes.isOnHost(rank))
      isMapped &= map(rank, tokens[rank]);
  STREW_ASSIGN_OR_RETURN(const std::vector<int64_t> mapped,
                         processes.allGather(std::array<int64_t, 1>{isMapped}));
  if (boards[self])
    boards[self]->hide();
  // Containers may share a host's name and no memory. Their packets are sent.
  for (int64_t rank = 0; rank < processes.count(); ++rank)
    if (!mapped[rank] || !isMapped)
      boards[rank].reset();
  return absl::OkStatus();
}

void Post::begin(int64_t sentBytes, int64_t receivedBytes, bool fitsBoard) {
  usesBoard = fitsBoard && boards[backend.options().firstRank];
  outbox.resize(std::max<size_t>(outbox.size(), usesBoard ? 0 : sentBytes));
  inbox.resize(std::max<size_t>(inbox.size(), receivedBytes));
  reserved = 0;
  outgoing.clear();
  expected.clear();
  readers.clear();
  lenders.clear();
}

std::span<std::byte> Post::reserve(int64_t bytes) {
  std::byte *start = usesBoard ? boards[backend.options().firstRank]->data() : outbox.data();
  return {start + std::exchange(reserved, reserved + bytes), static_cast<size_t>(bytes)};
}

void Post::send(int64_t peer, std::span<std::byte> bytes) { outgoing.push_back({peer, bytes}); }

void Post::expect(int64_t peer, int64_t bytes) { expected.emplace_back(peer, bytes); }

bool Post::goesByBoard(int64_t peer, size_t bytes) const {
  return usesBoard && boards[peer] && bytes >= kLeastBoardPacket;
}

absl::Status Post::trade() {
  if (sends.empty() && receives.empty())
    return absl::OkStatus();
  return backend.options().processes->exchange(
      sends, receives, [&] { return backend.hasFailed() ? backend.failure() : absl::OkStatus(); });
}

absl::StatusOr<std::span<std::byte *const>> Post::exchange() {
  sends.clear();
  receives.clear();
  arrived.clear();
  words.resize(expected.size() + outgoing.size());
  auto word = words.begin();
  std::byte *room = inbox.data();
  for (auto [peer, bytes] : expected) {
    int64_t &place = *word++;
    arrived.push_back(room);
    if (goesByBoard(peer, bytes))
      receives.push_back({peer, bytesOf(place)});
    else if (bytes > 0)
      receives.push_back({peer, {std::exchange(room, room + bytes), static_cast<size_t>(bytes)}});
  }
  for (auto [peer, bytes] : outgoing) {
    if (goesByBoard(peer, bytes.size())) {
      *word = bytes.data() - boards[backend.options().firstRank]->data();
      sends.push_back({peer, bytesOf(*word++)});
      readers.push_back(peer);
    } else if (!bytes.empty()) {
      sends.push_back({peer, bytes});
    }
  }
  STREW_RETURN_IF_ERROR(trade());
  for (size_t index = 0; index < expected.size(); ++index) {
    const auto [peer, bytes] = expected[index];
    if (!goesByBoard(peer, bytes))
      continue;
    if (words[index] < 0 || words[index] > kBoardBytes - bytes)
      return absl::InternalError(absl::StrCat("rank ", peer, " is in another collective"));
    arrived[index] = boards[peer]->data() + words[index];
    lenders.push_back(peer);
  }
  outgoing.clear();
  expected.clear();
  return arrived;
}

absl::Status Post::endRound() {
  words.resize(readers.size() + lenders.size());
  auto word = words.begin();
  for (auto [peers, packets] : {std::pair(&lenders, &sends), std::pair(&readers, &receives)}) {
    packets->clear();
    std::ranges::sort(*peers);
    peers->erase(std::ranges::unique(*peers).begin(), peers->end());
    for (int64_t peer : *peers)
      packets->push_back({peer, bytesOf(*word++)});
    peers->clear();
  }
  reserved = 0;
  return trade();
}

} // namespace strew::runtime::cpu
