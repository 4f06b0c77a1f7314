#include "tools/run/RandomInput.h"

#include "runtime/collectives/BlockWalk.h"
#include "runtime/collectives/Elements.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <vector>

namespace strew::run {
namespace {

constexpr int64_t kBoundWithoutTables = 8;

/// SplitMix64's output for a counter.
uint64_t scramble(uint64_t counter) {
  uint64_t word = (counter + 1) * 0x9e3779b97f4a7c15;
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
  word = (word ^ word >> 27) * 0x94d049bb133111eb;
  return word ^ word >> 31;
}

double uniform(uint64_t word) { return static_cast<double>(word >> 11) * 0x1p-53; }

/// Mean 0 and variance 1: the sum of four uniform numbers.
double bell(uint64_t word) {
  const uint64_t sum =
      (word & 0xffff) + (word >> 16 & 0xffff) + (word >> 32 & 0xffff) + (word >> 48);
  return (static_cast<double>(sum + 2) * 0x1p-16 - 2) * std::numbers::sqrt3;
}

class RandomInput final : public Input {
public:
  RandomInput(uint64_t key, const Shape &sizes, int64_t indexBound)
      : key(key), indexBound(indexBound) {
    shape = sizes;
    strides = runtime::denseStrides(shape);
    if (shape.size() > 1)
      scale = 1 / std::sqrt(static_cast<double>(std::max(shape.back(), shape.end()[-2])));
  }

  absl::Status read(int64_t first, int64_t count, abi::ElementType type,
                    std::byte *elements) override {
    runtime::withNumberFor(type, [&]<typename Number>(Number) {
      std::vector<Number> numbers(count);
      for (int64_t index = 0; index < count; ++index) {
        const uint64_t word = scramble(key + first + index);
        if constexpr (std::is_integral_v<Number>)
          numbers[index] = integer(word, type);
        else if constexpr (std::is_floating_point_v<Number>)
          numbers[index] = static_cast<Number>(real(word));
        else
          numbers[index] = Number(std::complex(real(word), real(scramble(word))));
      }
      runtime::storeRow(type, numbers.data(), count, {elements});
    });
    return absl::OkStatus();
  }

private:
  double real(uint64_t word) const {
    return shape.size() > 1 ? scale * bell(word) : 0.5 + uniform(word);
  }

  int64_t integer(uint64_t word, abi::ElementType type) const {
    if (type.bits == 1)
      return static_cast<int64_t>(word & 1);
    // A scalar is often an offset, a trip count or a divisor, and 1 suits all three.
    if (shape.empty())
      return 1;
    return static_cast<int64_t>(word % std::min<uint64_t>(indexBound, 1ULL << (type.bits - 1)));
  }

  uint64_t key;
  int64_t indexBound;
  double scale = 1;
};

class ConstantInput final : public Input {
public:
  explicit ConstantInput(int64_t value) : value(value) {}

  absl::Status read(int64_t, int64_t, abi::ElementType type, std::byte *elements) override {
    runtime::storeRow(type, &value, 1, {elements});
    return absl::OkStatus();
  }

private:
  int64_t value;
};

} // namespace

int64_t safeIndexBound(std::span<const Tensor> arguments, std::span<const Shape> shapes) {
  // A table's rows may be either dimension of a matrix. Other shapes matter only with no matrix,
  // since a batch of 2 would leave too few values to tell a wrong lookup from a right one.
  std::optional<int64_t> ofMatrices;
  std::optional<int64_t> ofAll;
  for (size_t index = 0; index < arguments.size(); ++index) {
    for (int64_t size : shapes[index]) {
      if (size <= 1 || arguments[index].type.isInteger())
        continue;
      ofAll = std::min(size, ofAll.value_or(size));
      if (shapes[index].size() == 2)
        ofMatrices = std::min(size, ofMatrices.value_or(size));
    }
  }
  return ofMatrices.value_or(ofAll.value_or(kBoundWithoutTables));
}

std::unique_ptr<Input> randomInput(uint64_t seed, int64_t argument, const Shape &shape,
                                   int64_t indexBound) {
  return std::make_unique<RandomInput>(scramble(scramble(seed) + argument), shape, indexBound);
}

std::unique_ptr<Input> constantInput(int64_t value) {
  return std::make_unique<ConstantInput>(value);
}

} // namespace strew::run
