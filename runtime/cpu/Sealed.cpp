#include "runtime/cpu/Sealed.h"

#include "runtime/cpu/Team.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace strew::runtime::cpu {
namespace {

using Description = dnnl::memory::desc;

/// Transposes a matrix whose elements are `size` bytes long where it lies, cycle by cycle.
void transposeInPlace(std::byte *data, int64_t rows, int64_t columns, int64_t size) {
  std::vector<bool> isPlaced(rows * columns);
  std::vector<std::byte> first(size);
  for (int64_t start = 0; start < rows * columns; ++start) {
    if (isPlaced[start])
      continue;
    std::memcpy(first.data(), data + start * size, size);
    for (int64_t to = start; !isPlaced[to];) {
      const int64_t from = to % rows * columns + to / rows;
      std::memcpy(data + to * size, from == start ? first.data() : data + from * size, size);
      isPlaced[std::exchange(to, from)] = true;
    }
  }
}

enum class Direction : uint8_t { Pack, Unpack };

/// `data` holds the rhs of `gemm`, or a copy of it.
void rearrange(const Gemm &gemm, std::byte *data, Direction direction) {
  const bool isRowMajor = gemm.rhs.columnStride == 1, packs = direction == Direction::Pack;
  const int64_t rowBytes = kPanelColumns * gemm.rhs.type.bytes(), panels = gemm.n / kPanelColumns;
  const Description packed = packedLayout(gemm.rhs.type, gemm.k, kPanelColumns);
  const Description plain(packed.get_dims(), packed.get_data_type(),
                          isRowMajor ? dnnl::memory::format_tag::ab : dnnl::memory::format_tag::ba);
  // The caller may be a forked process, in which a team of threads would hang.
  const TeamSize alone(1);
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const dnnl::stream stream(engine);
  dnnl::memory from(packs ? plain : packed, engine), to(packs ? packed : plain, engine, nullptr);
  const dnnl::reorder reorder(from, to);

  if (isRowMajor && packs)
    transposeInPlace(data, gemm.k, panels, rowBytes);
  for (int64_t index = 0; index < panels && plain != packed; ++index) {
    std::byte *panel = data + index * gemm.k * rowBytes;
    std::memcpy(from.get_data_handle(), panel, gemm.k * rowBytes);
    to.set_data_handle(panel);
    reorder.execute(stream, from, to);
  }
  if (isRowMajor && !packs)
    transposeInPlace(data, panels, gemm.k, rowBytes);
}

const std::shared_ptr<SealedBuffer> *findAmong(const SealedBuffers &buffers, const void *address) {
  auto after = buffers.upper_bound(address);
  return after != buffers.begin() && (--after)->second->contains(address) ? &after->second
                                                                          : nullptr;
}

} // namespace

Description packedLayout(abi::ElementType type, int64_t depth, int64_t columns) {
  using Type = dnnl::memory::data_type;
  using Tag = dnnl::memory::format_tag;
  return type == abi::kF32 ? Description({depth, columns}, Type::f32, Tag::BA16a64b)
                           : Description({depth, columns}, Type::bf16, Tag::BA16a64b2a);
}

bool SealedBuffer::canServe(const Gemm &gemm) const {
  const Matrix &rhs = gemm.rhs;
  if (packedFor)
    return rhs == packedFor->rhs && gemm.k == packedFor->k && gemm.n == packedFor->n;
  const bool isDense = (rhs.columnStride == 1 && rhs.rowStride == gemm.n) ||
                       (rhs.rowStride == 1 && rhs.columnStride == gemm.k);
  return !isReleased && (rhs.type == abi::kF32 || rhs.type == abi::kBF16) && isDense &&
         rhs.data == bytes.data() && gemm.k * gemm.n * rhs.type.bytes() == std::ssize(bytes) &&
         gemm.n % kPanelColumns == 0 && gemm.k % kPackedDepthUnit == 0;
}

void SealedBuffer::pack(const Gemm &gemm) {
  if (packedFor)
    return;
  const std::scoped_lock lock(mutex);
  rearrange(gemm, bytes.data(), Direction::Pack);
  packedFor = gemm;
}

void SealedBuffer::unpack() {
  const std::scoped_lock lock(mutex);
  if (packedFor)
    rearrange(*packedFor, bytes.data(), Direction::Unpack);
  packedFor.reset();
}

void SealedBuffer::release() {
  unpack();
  isReleased = true;
}

void SealedBuffer::read(const std::byte *from, std::span<std::byte> to) {
  const std::scoped_lock lock(mutex);
  std::vector<std::byte> whole;
  if (packedFor && to.size() != bytes.size()) {
    whole.assign(bytes.begin(), bytes.end());
    rearrange(*packedFor, whole.data(), Direction::Unpack);
    from = whole.data() + (from - bytes.data());
  }
  std::memcpy(to.data(), from, to.size());
  if (packedFor && whole.empty())
    rearrange(*packedFor, to.data(), Direction::Unpack);
}

void SealedMemory::seal(int64_t rank, std::span<std::byte> bytes) {
  const std::scoped_lock lock(mutex);
  buffers.try_emplace(bytes.data(), std::make_shared<SealedBuffer>(rank, bytes));
  ++generation;
}

std::shared_ptr<SealedBuffer> SealedMemory::forget(void *memory) {
  const std::scoped_lock lock(mutex);
  auto found = buffers.extract(memory);
  generation += found ? 1 : 0;
  return found ? std::move(found.mapped()) : nullptr;
}

std::shared_ptr<SealedBuffer> SealedMemory::find(const void *address) const {
  const std::scoped_lock lock(mutex);
  const std::shared_ptr<SealedBuffer> *found = findAmong(buffers, address);
  return found ? *found : nullptr;
}

void PackableBuffers::update(const SealedMemory &memory, const Binding &binding) {
  if (const int64_t now = memory.generation; std::exchange(generation, now) != now) {
    seen.clear();
    buffers.clear();
  }
  seen.resize(binding.arguments.size() + binding.results.size() + 1);
  auto last = seen.begin();
  auto visit = [&](const void *address, bool isOnlyMultiplied) {
    if (std::exchange(*last++, address) == address)
      return;
    const std::shared_ptr<SealedBuffer> buffer = memory.find(address);
    if (buffer && isOnlyMultiplied && buffer->rank == binding.rank)
      buffers[buffer->bytes.data()] = buffer;
    else if (buffer)
      buffer->release();
  };
  const abi::Entry &entry = binding.program->descriptor().entries[binding.entry];
  for (size_t index = 0; index < binding.arguments.size(); ++index)
    visit(binding.arguments[index].data, entry.arguments[index].isOnlyMultiplied);
  for (const abi::Buffer &result : binding.results)
    visit(result.data, false);
  visit(binding.workspace, false);
}

SealedBuffer *PackableBuffers::find(const void *address) const {
  const std::shared_ptr<SealedBuffer> *found = findAmong(buffers, address);
  return found ? found->get() : nullptr;
}

} // namespace strew::runtime::cpu
