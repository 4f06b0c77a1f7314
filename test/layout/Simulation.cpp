#include "test/layout/Simulation.h"

#include "layout/Ownership.h"
#include "layout/Sharding.h"
#include "layout/Transfer.h"
#include "test/layout/Model.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <numeric>
#include <optional>
#include <vector>

namespace strew::test {

int64_t combine(Combiner combiner, int64_t a, int64_t b) {
  return combiner == Combiner::Sum ? a + b : std::max(a, b);
}

Indices offsetsIn(const std::vector<Run> &runs, int64_t Run::*side) {
  Indices offsets;
  for (const Run &run : runs) {
    const size_t first = offsets.size();
    for (int64_t step = 0; step < run.size; ++step)
      offsets.push_back(run.*side + step);
    for (const auto &[count, fromStep, toStep] : run.repeats) {
      const size_t end = offsets.size();
      for (int64_t time = 1; time < count; ++time)
        for (size_t i = first; i < end; ++i)
          offsets.push_back(offsets[i] + time * (side == &Run::from ? fromStep : toStep));
    }
  }
  return offsets;
}

static Indices positionsIn(const Block &block, int64_t Run::*side, ShapeRef shape) {
  std::vector<Indices> indices(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim)
    indices[dim] = offsetsIn(block.runs[dim], side);
  return positionsOf(indices, shape);
}

static void deliver(const Transfer &transfer, int64_t element, int64_t &slot) {
  if (slot == kUnwritten)
    slot = element;
  else if (transfer.reduces())
    slot = combine(transfer.from.combiner().value_or(Combiner::Sum), slot, element);
  else
    slot = kOverwritten;
}

Outcome simulate(const Transfer &transfer, const std::vector<Buffers> &sources) {
  int64_t ranks = std::ssize(sources.front());
  Outcome outcome{Buffers(ranks)};
  Shape sent(ranks);
  for (int64_t receiver = 0; receiver < ranks; ++receiver) {
    Shape shape = targetShape(transfer, receiver);
    std::vector<int64_t> &buffer = outcome.buffers[receiver];
    buffer.resize(std::reduce(shape.begin(), shape.end(), size_t{1}, std::multiplies{}),
                  kUnwritten);
    int64_t received = 0;
    for (int64_t sender : partnersOf(transfer, receiver, peersOf(transfer, receiver))) {
      for (int source = 0; source < std::ssize(sources); ++source) {
        std::optional<Block> block = blockBetween(transfer, source, sender, receiver);
        if (!block)
          continue;
        // Each of the two must find the other, or the elements stay unwritten.
        if (std::ranges::count(partnersOf(transfer, sender, peersOf(transfer, sender)), receiver) ==
            0)
          continue;
        Indices from = positionsIn(
            *block, &Run::from, localShape(transfer.from, transfer.sources[source].shape, sender));
        Indices to = positionsIn(*block, &Run::to, shape);
        for (size_t i = 0; i < from.size(); ++i)
          deliver(transfer, sources[source][sender].at(from[i]), buffer.at(to[i]));
        if (sender != receiver) {
          sent[sender] += std::ssize(from);
          received += std::ssize(from);
        }
      }
    }
    outcome.busiest = std::max(outcome.busiest, received);
  }
  outcome.busiest = std::max(outcome.busiest, std::ranges::max(sent));
  return outcome;
}

} // namespace strew::test
