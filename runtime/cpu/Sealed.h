// *Sealed* memory is touched only by the runtime, which may so keep a weight *packed*: in panels of
// 64 columns, as oneDNN's kernels read them. The panels take the place of the matrix, so packing
// costs no memory.

#ifndef STREW_RUNTIME_CPU_SEALED_H
#define STREW_RUNTIME_CPU_SEALED_H

#include "runtime/backend/RankCall.h"
#include "runtime/cpu/Gemm.h"

#include <dnnl.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

namespace strew::runtime::cpu {

inline constexpr int64_t kPanelColumns = 64;
/// A panel's depth is a multiple of this, or oneDNN would pad it.
inline constexpr int64_t kPackedDepthUnit = 32;

class SealedBuffer {
public:
  SealedBuffer(int64_t rank, std::span<std::byte> bytes) : rank(rank), bytes(bytes) {}

  bool contains(const void *address) const {
    return address >= bytes.data() && address < bytes.data() + bytes.size();
  }

  /// Whether the rhs is all of this buffer, and is packed or may be.
  bool canServe(const Gemm &gemm) const;
  /// Of a product that it can serve, unless it is packed already.
  void pack(const Gemm &gemm);
  void unpack();
  /// Unpacks it for good, since something reads it as it was given.
  void release();
  /// Gives the bytes as they were given.
  void read(const std::byte *from, std::span<std::byte> to);

  const int64_t rank;
  const std::span<std::byte> bytes;

private:
  std::mutex mutex;
  /// Its rhs says what is packed.
  std::optional<Gemm> packedFor;
  bool isReleased = false;
};

/// By their addresses.
using SealedBuffers = std::map<const void *, std::shared_ptr<SealedBuffer>>;

/// The layout of a packed rhs.
dnnl::memory::desc packedLayout(abi::ElementType type, int64_t depth, int64_t columns);

/// The sealed memory of a context. Any thread may use it.
class SealedMemory {
public:
  void seal(int64_t rank, std::span<std::byte> bytes);
  /// Gives the buffer that started there, if one did.
  std::shared_ptr<SealedBuffer> forget(void *memory);
  std::shared_ptr<SealedBuffer> find(const void *address) const;

  /// Changes with the set of buffers.
  std::atomic<int64_t> generation = 0;

private:
  mutable std::mutex mutex;
  SealedBuffers buffers;
};

/// The sealed buffers that one rank's products may pack.
class PackableBuffers {
public:
  /// Before a launch. It releases those that the rank uses in any other way.
  void update(const SealedMemory &memory, const Binding &binding);
  SealedBuffer *find(const void *address) const;

private:
  int64_t generation = 0;
  /// The addresses of the last launch's arguments, results and workspace.
  std::vector<const void *> seen;
  SealedBuffers buffers;
};

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_SEALED_H
