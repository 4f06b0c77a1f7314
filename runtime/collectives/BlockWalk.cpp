#include "runtime/collectives/BlockWalk.h"

#include "runtime/collectives/Elements.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <ranges>
#include <utility>

namespace strew::runtime {

using Side = BlockWalk::Operand::Side;

Shape denseStrides(ShapeRef shape, ShapeRef order) {
  const size_t rank = shape.size();
  Shape strides(rank);
  int64_t stride = 1;
  for (size_t place = 0; place < rank; ++place) {
    const size_t dim = order.empty()
                           ? rank - 1 - place
                           : std::ranges::find(order, static_cast<int64_t>(place)) - order.begin();
    strides[dim] = stride;
    stride *= std::max<int64_t>(shape[dim], 1);
  }
  return strides;
}

Block blockOfPiece(std::span<const Ranges> ranges) {
  Block block;
  for (const Ranges &dim : ranges) {
    std::vector<Run> &runs = block.runs.emplace_back();
    int64_t offset = 0;
    for (const Range &range : dim) {
      appendRun(runs, {range.start, offset, range.size});
      offset += range.size;
    }
  }
  return block;
}

BlockWalk::BlockWalk(const Block &block) : boxes(1) {
  for (const std::vector<Run> &runs : block.runs)
    boxes = extend(boxes, runs);
  for (Box &box : boxes) {
    std::erase_if(box.loops, [](const Loop &loop) { return loop.count == 1; });
    for (Loop &loop : std::views::reverse(box.loops)) {
      loop.packedStride = box.size;
      box.size *= loop.count;
    }
    total += box.size;
  }
}

/// Adds a dimension.
std::vector<BlockWalk::Box> BlockWalk::extend(const std::vector<Box> &boxes,
                                              const std::vector<Run> &runs) {
  std::vector<Box> extended;
  for (const Run &run : runs) {
    for (Box box : boxes) {
      const int dim = static_cast<int>(box.fromOrigin.size());
      box.fromOrigin.push_back(run.from);
      box.toOrigin.push_back(run.to);
      for (const Run::Repeat &repeat : std::views::reverse(run.repeats))
        box.loops.push_back({dim, repeat.count, repeat.fromStep, repeat.toStep});
      box.loops.push_back({dim, run.size});
      extended.push_back(std::move(box));
    }
  }
  return extended;
}

int64_t BlockWalk::strideOf(const Loop &loop, const Operand &operand) {
  if (operand.side == Side::Packed)
    return loop.packedStride;
  return operand.strides[loop.dim] * (operand.side == Side::From ? loop.fromStep : loop.toStep);
}

/// Orders the box's loops, and merges those that follow on in every operand.
void BlockWalk::nest(Box &box, std::span<const Operand> operands) {
  const auto packed = std::ranges::find(operands, Side::Packed, &Operand::side);
  const Operand &leader = packed == operands.end() ? operands.front() : *packed;
  std::ranges::sort(box.loops, {}, [&](const Loop &loop) {
    return std::pair(strideOf(loop, leader), loop.packedStride);
  });

  counts.clear();
  strides.clear();
  for (const Loop &loop : box.loops) {
    bool followsOn = !counts.empty();
    for (size_t i = 0; followsOn && i < operands.size(); ++i)
      followsOn = strideOf(loop, operands[i]) ==
                  counts.back() * strides[strides.size() - operands.size() + i];
    if (followsOn) {
      counts.back() *= loop.count;
      continue;
    }
    counts.push_back(loop.count);
    for (const Operand &operand : operands)
      strides.push_back(strideOf(loop, operand));
  }
  if (counts.empty()) {
    counts.push_back(1);
    strides.resize(operands.size(), 1);
  }
}

void BlockWalk::visitNest(int64_t begin, int64_t end, Visitor visitor) {
  const size_t width = offsets.size();
  auto move = [&](size_t loop, int64_t steps) {
    indices[loop] += steps;
    for (size_t i = 0; i < width; ++i)
      offsets[i] += steps * strides[loop * width + i];
  };
  indices.assign(counts.size(), 0);
  int64_t skipped = begin;
  for (size_t loop = 0; skipped > 0; skipped /= counts[loop++])
    move(loop, skipped % counts[loop]);

  for (int64_t left = end - begin;;) {
    const int64_t count = std::min(left, counts[0] - indices[0]);
    visitor(offsets.data(), strides.data(), count);
    left -= count;
    if (left == 0)
      return;
    if (indices[0] != 0)
      move(0, -indices[0]);
    size_t loop = 1;
    for (; indices[loop] + 1 == counts[loop]; ++loop)
      move(loop, -indices[loop]);
    move(loop, 1);
  }
}

void BlockWalk::visit(std::span<const Operand> operands, int64_t begin, int64_t end,
                      Visitor visitor) {
  for (Box &box : boxes) {
    if (std::max<int64_t>(begin, 0) < std::min(end, box.size)) {
      offsets.clear();
      for (const Operand &operand : operands) {
        const Shape &origin = operand.side == Side::From ? box.fromOrigin : box.toOrigin;
        offsets.push_back(
            operand.side == Side::Packed
                ? -begin
                : std::inner_product(origin.begin(), origin.end(), operand.strides, int64_t{0}));
      }
      nest(box, operands);
      visitNest(std::max<int64_t>(begin, 0), std::min(end, box.size), visitor);
    }
    begin -= box.size;
    end -= box.size;
  }
}

void BlockWalk::copy(int64_t elementBytes, const void *from, Operand fromOperand, void *to,
                     Operand toOperand, int64_t begin, int64_t end) {
  auto *source = static_cast<std::byte *>(const_cast<void *>(from));
  auto *target = static_cast<std::byte *>(to);
  visit(std::array{toOperand, fromOperand}, begin, end,
        [&](const int64_t *at, const int64_t *step, int64_t count) {
          copyRow(elementBytes, {source + at[1] * elementBytes, step[1]},
                  {target + at[0] * elementBytes, step[0]}, count);
        });
}

} // namespace strew::runtime
