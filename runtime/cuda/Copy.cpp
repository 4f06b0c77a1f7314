#include "runtime/cuda/Copy.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace strew::cuda {
namespace {

constexpr int64_t kLargestBatch = 65535;

/// Appends `copy` repeated along an outer dimension.
void repeat(Copy copy, Copy::Dimension outer, std::vector<Copy> &into) {
  Copy::Dimension &inner = copy.dimensions.back();
  if (outer.size == 1 || (outer.fromStride == inner.size * inner.fromStride &&
                          outer.toStride == inner.size * inner.toStride)) {
    inner.size *= outer.size;
  } else if (copy.dimensions.size() < kCopyRank) {
    copy.dimensions.push_back(outer);
  } else {
    for (int64_t i = 0; i < outer.size; ++i) {
      into.push_back(copy);
      into.back().from.offset += i * outer.fromStride;
      into.back().to.offset += i * outer.toStride;
    }
    return;
  }
  copy.count *= outer.size;
  into.push_back(std::move(copy));
}

/// How many of a box's bytes lie less than `offset` past its first, on one side.
int64_t bytesBefore(const Copy &box, int64_t Copy::Dimension::*stride, int64_t offset) {
  int64_t before = 0, inner = box.count;
  for (auto dim = box.dimensions.rbegin(); dim != box.dimensions.rend() && offset > 0; ++dim) {
    inner /= dim->size;
    int64_t whole = std::min(offset / (*dim).*stride, dim->size);
    before += whole * inner;
    if (whole == dim->size)
      break;
    offset -= whole * (*dim).*stride;
  }
  return before;
}

bool extendBatch(Copy &batch, const Copy &next) {
  if (batch.dimensions != next.dimensions || batch.first != next.first ||
      batch.count != next.count || batch.from.buffer != next.from.buffer ||
      batch.to.buffer != next.to.buffer || batch.batch.size == kLargestBatch)
    return false;
  int64_t from = next.from.offset - batch.from.offset, to = next.to.offset - batch.to.offset;
  auto &[size, fromStride, toStride] = batch.batch;
  if (size == 1)
    std::tie(fromStride, toStride) = std::pair(from, to);
  if (from != size * fromStride || to != size * toStride)
    return false;
  ++size;
  return true;
}

} // namespace

Copy Copy::contiguous(Address from, Address to, int64_t bytes) {
  return {.from = from, .to = to, .dimensions = {{bytes, 1, 1}}, .count = bytes};
}

std::vector<Copy> copiesOf(const Block &block, int64_t elementBytes, const DenseBuffer &from,
                           const DenseBuffer &to) {
  std::vector<Copy> copies = {Copy::contiguous({from.buffer}, {to.buffer}, elementBytes)};
  int64_t fromStride = elementBytes, toStride = elementBytes;
  for (size_t dim = block.runs.size(); dim-- > 0;) {
    std::vector<Copy> outer;
    for (const Run &run : block.runs[dim]) {
      std::vector<Copy> ofRun;
      for (Copy copy : copies) {
        copy.from.offset += run.from * fromStride;
        copy.to.offset += run.to * toStride;
        repeat(std::move(copy), {run.size, fromStride, toStride}, ofRun);
      }
      for (const auto &[count, fromStep, toStep] : run.repeats)
        for (Copy &copy : std::exchange(ofRun, {}))
          repeat(std::move(copy), {count, fromStep * fromStride, toStep * toStride}, ofRun);
      std::ranges::move(ofRun, std::back_inserter(outer));
    }
    copies = std::move(outer);
    fromStride *= from.shape[dim];
    toStride *= to.shape[dim];
  }
  return copies;
}

Packet::Packet(Block block, int64_t elementBytes, const DenseBuffer &buffer, End end)
    : end(end), size(block.elementCount() * elementBytes) {
  DenseBuffer packed{Address::kStaging};
  int64_t Run::*offset = end == End::Sender ? &Run::to : &Run::from;
  int64_t Run::Repeat::*step = end == End::Sender ? &Run::Repeat::toStep : &Run::Repeat::fromStep;
  for (std::vector<Run> &runs : block.runs) {
    std::vector<Run> joined;
    int64_t length = 0;
    for (Run &run : runs) {
      int64_t indices = run.size;
      for (Run::Repeat &outer : run.repeats)
        outer.*step = std::exchange(indices, indices * outer.count);
      run.*offset = std::exchange(length, length + indices);
      appendRun(joined, std::move(run));
    }
    runs = std::move(joined);
    packed.shape.push_back(length);
  }
  copies = end == End::Sender ? copiesOf(block, elementBytes, buffer, packed)
                              : copiesOf(block, elementBytes, packed, buffer);
}

void Packet::stage(int64_t begin, int64_t count, Address slot, std::vector<Copy> &into) const {
  auto stride = end == End::Sender ? &Copy::Dimension::toStride : &Copy::Dimension::fromStride;
  for (Copy copy : copies) {
    Address &packed = end == End::Sender ? copy.to : copy.from;
    int64_t first = bytesBefore(copy, stride, begin - packed.offset);
    copy.count = bytesBefore(copy, stride, begin + count - packed.offset) - first;
    copy.first = first;
    packed = slot + (packed.offset - begin);
    if (copy.count > 0)
      into.push_back(std::move(copy));
  }
}

std::vector<Copy> batched(const std::vector<Copy> &copies) {
  std::vector<Copy> batches;
  for (const Copy &copy : copies)
    if (batches.empty() || !extendBatch(batches.back(), copy))
      batches.push_back(copy);
  return batches;
}

} // namespace strew::cuda
