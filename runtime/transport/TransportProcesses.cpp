// A transport can neither probe nor cancel, so two processes swap notes before they swap data. A
// note says that data follows, or that its sender has ended the step. If rank 1 fails before an
// all-reduce:
//
//   rank 0                                  rank 1
//   sends "data", and gets "end"            sends "end", and gets "data"
//   sends "end"                             gets "end"
//   gets the error's text                   sends the error's text
//
// So nothing is ever in flight that its receiver does not expect, and the next step starts clean.

#include "runtime/transport/TransportProcesses.h"

#include "runtime/Errors.h"
#include "runtime/transport/Links.h"

#include <algorithm>
#include <string>
#include <utility>

namespace strew::runtime::transport {
namespace {

struct Note {
  enum class Kind : uint32_t { Data, End };

  Kind kind = Kind::Data;
  /// Of the sender's own error, at an end.
  absl::StatusCode code = absl::StatusCode::kOk;
  /// What the sender will send: data, or its error's text.
  uint64_t bytes = 0;
};

std::span<std::byte> bytesOf(Note &note) { return std::as_writable_bytes(std::span(&note, 1)); }

class TransportProcesses final : public Processes {
public:
  TransportProcesses(const strew_transport &transport, const BackendOptions &options)
      : links(transport, options.firstRank, options.timeout), self(options.firstRank),
        told(options.rankCount), heard(options.rankCount) {}

  absl::Status connect() { return links.connect(count()); }

  int64_t rank() const override { return self; }
  int64_t count() const override { return std::ssize(heard); }
  int64_t rankOnHost() const override {
    return std::ranges::find(links.neighbours(), self) - links.neighbours().begin();
  }
  int64_t countOnHost() const override { return std::ssize(links.neighbours()); }
  bool isOnHost(int64_t other) const override {
    return std::ranges::binary_search(links.neighbours(), other);
  }

  absl::StatusOr<std::vector<int64_t>> allGather(std::span<const int64_t> words) override {
    return links.allGather(words);
  }

  absl::Status exchange(std::span<const Packet> outgoing, std::span<const Packet> incoming,
                        absl::FunctionRef<absl::Status()> interruption) override {
    STREW_RETURN_IF_ERROR(interruption());
    STREW_RETURN_IF_ERROR(swapNotes(outgoing, incoming));
    auto hasEnded = [&](const Packet &packet) {
      return heard[packet.peer].kind != Note::Kind::Data;
    };
    wasTold = std::ranges::any_of(receives, hasEnded);
    sends.clear();
    receives.clear();
    std::ranges::remove_copy_if(outgoing, std::back_inserter(sends), hasEnded);
    std::ranges::remove_copy_if(incoming, std::back_inserter(receives), hasEnded);
    for (const auto &[peer, bytes] : receives)
      heard[peer].bytes -= bytes.size();
    for (const auto &[peer, bytes] : receives)
      if (heard[peer].bytes != 0)
        return links.lose(outOfStep(peer));
    STREW_RETURN_IF_ERROR(links.exchange(sends, receives));
    return wasTold ? absl::CancelledError("another rank failed") : absl::OkStatus();
  }

  absl::Status agree(const absl::Status &outcome) override {
    const bool wasInterrupted = std::exchange(wasTold, false);
    const absl::Status own = wasInterrupted ? absl::OkStatus() : outcome;
    heard[self] = {Note::Kind::End, own.code(), own.message().size()};
    STREW_RETURN_IF_ERROR(awaitEnds());
    const auto first = std::ranges::find_if(
        heard, [](const Note &note) { return note.code != absl::StatusCode::kOk; });
    absl::Status agreed =
        first == heard.end() ? absl::OkStatus() : shareError(first - heard.begin(), own.message());
    std::ranges::fill(heard, Note{});
    return agreed.ok() && wasInterrupted ? links.lose(outOfStep(self)) : agreed;
  }

private:
  static absl::Status outOfStep(int64_t rank) {
    return absl::InternalError(absl::StrCat("rank ", rank, " is in another call or collective"));
  }

  absl::Status swapNotes(std::span<const Packet> outgoing, std::span<const Packet> incoming) {
    sends.clear();
    receives.clear();
    for (std::span<const Packet> packets : {outgoing, incoming}) {
      for (const auto &[peer, bytes] : packets) {
        if (std::ranges::count(sends, peer, &Packet::peer) == 0) {
          sends.push_back({peer, bytesOf(told[peer] = {})});
          receives.push_back({peer, bytesOf(heard[peer])});
        }
      }
    }
    for (const auto &[peer, bytes] : outgoing)
      told[peer].bytes += bytes.size();
    return links.exchange(sends, receives);
  }

  /// Tells all of this process's end, and listens until each has told of its own.
  absl::Status awaitEnds() {
    for (bool isFirst = true; isFirst || !receives.empty(); isFirst = false) {
      sends.clear();
      receives.clear();
      for (int64_t peer = 0; peer < count(); ++peer) {
        if (isFirst && peer != self)
          sends.push_back({peer, bytesOf(heard[self])});
        if (heard[peer].kind != Note::Kind::End)
          receives.push_back({peer, bytesOf(heard[peer])});
      }
      STREW_RETURN_IF_ERROR(links.exchange(sends, receives));
    }
    return absl::OkStatus();
  }

  absl::Status shareError(int64_t cause, std::string_view ownText) {
    std::string text(ownText);
    text.resize(heard[cause].bytes);
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(text));
    sends.clear();
    if (cause != self)
      receives.push_back({cause, bytes});
    for (int64_t peer = 0; cause == self && peer < count(); ++peer)
      if (peer != self)
        sends.push_back({peer, bytes});
    STREW_RETURN_IF_ERROR(links.exchange(sends, receives));
    const absl::Status error(heard[cause].code, text);
    return text.starts_with("rank ") ? error : onRank(cause, error);
  }

  Links links;
  const int64_t self;
  /// By rank: the last note to it and from it.
  std::vector<Note> told, heard;
  std::vector<Packet> sends, receives;
  /// Whether an exchange ended because another process had failed.
  bool wasTold = false;
};

} // namespace

absl::StatusOr<std::unique_ptr<Processes>> makeProcesses(const BackendOptions &options) {
  const auto &transport = *static_cast<const strew_transport *>(options.communicator);
  if (transport.struct_size < sizeof transport || !transport.exchange)
    return invalid("the transport lacks its struct_size or its exchange");
  auto processes = std::make_unique<TransportProcesses>(transport, options);
  STREW_RETURN_IF_ERROR(processes->connect());
  return processes;
}

} // namespace strew::runtime::transport
