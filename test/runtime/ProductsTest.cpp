// Matrix products of random types, sizes and strides, against plain loops.

#include "test/runtime/Harness.h"

#include <array>
#include <cmath>
#include <limits>

namespace strew::test {
namespace {

using Value = Array::Value;

struct Types {
  abi::ElementType lhs;
  abi::ElementType rhs;
  abi::ElementType result;
};

Shape joined(Shape batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

/// Small whole numbers keep sums in f32 exact, so results must be equal, not just close.
Array filled(abi::ElementType type, const Shape &shape, size_t broadcastable, Random &random) {
  Shape stored = shape;
  for (size_t dim = 0; dim < broadcastable; ++dim)
    stored[dim] = draw(random, 0, 2) == 0 ? 1 : shape[dim];
  Array array(type, stored, &random);
  forEachIndex(stored, [&](const Shape &index) { array.set(index, draw(random, -7, 7)); });
  for (size_t dim = 0; dim < shape.size(); ++dim)
    array.strides[dim] *= stored[dim] == shape[dim] ? 1 : 0;
  array.shape = shape;
  return array;
}

struct Case {
  Case(const abi::Product &product, const Shape &batch, int64_t m, int64_t n, int64_t k,
       Random &random)
      : product(product), lhs(filled(product.lhs, joined(batch, m, k), batch.size(), random)),
        rhs(filled(product.rhs, joined(batch, k, n), batch.size(), random)),
        result(filled(product.result, joined(batch, m, n), 0, random)), before(result) {}

  Value expectedAt(const Shape &index) const {
    Shape left = index;
    Shape right = index;
    Value sum = 0;
    for (int64_t step = 0; step < lhs.shape.back(); ++step) {
      left.back() = right.end()[-2] = step;
      sum += lhs.get(left).real() * rhs.get(right).real();
    }
    return roundedTo(product.result, sum + (product.accumulates ? before.get(index) : 0));
  }

  int64_t wrongElements() const {
    int64_t wrong = result.gapsAreIntact() ? 0 : 1;
    forEachIndex(result.shape, [&](const Shape &index) {
      const Value got = result.get(index);
      const Value wanted = expectedAt(index);
      wrong += got == wanted || (std::isnan(got.real()) && std::isnan(wanted.real())) ? 0 : 1;
    });
    return wrong;
  }

  abi::Status multiply(abi::Host *host, int64_t index) {
    const std::array buffers{lhs.buffer(), rhs.buffer(), result.buffer()};
    return host->services->product(host, index, buffers.data(), 0);
  }

  abi::Product product;
  Array lhs;
  Array rhs;
  Array result;
  Array before;
};

std::vector<Case> randomCases(const Types &types, int count, Random &random) {
  std::vector<Case> cases;
  while (std::ssize(cases) < count) {
    constexpr std::array kSizes{0, 1, 1, 1, 2, 3, 8, 16, 17, 33, 64, 70, 300, 530};
    Shape batch(draw(random, 0, 3));
    double work = 1;
    for (int64_t &size : batch)
      work *= static_cast<double>(size = draw(random, 0, 20) == 0 ? 0 : draw(random, 1, 3));
    std::array<int64_t, 3> sizes{};
    for (int64_t &size : sizes)
      work *= static_cast<double>(1 + (size = kSizes[draw(random, 0, kSizes.size() - 1)]));
    if (work > 4e5)
      continue;
    const abi::Product product{.lhs = types.lhs,
                               .rhs = types.rhs,
                               .result = types.result,
                               .batchDimensions = std::ssize(batch),
                               .accumulates = draw(random, 0, 2) == 0};
    cases.emplace_back(product, batch, sizes[0], sizes[1], sizes[2], random);
  }
  return cases;
}

enum class Mode : uint8_t { OneThread, Team, InParallelLoop };

void check(std::vector<Case> cases, Mode mode) {
  FakeLibrary library({});
  for (const Case &each : cases)
    library.descriptor.products.push_back(each.product);
  const abi::Task task = [](abi::Host *host, void *closure, int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index)
      if (const abi::Status status = static_cast<Case *>(closure)[index].multiply(host, index))
        return status;
    return 0;
  };
  library.run = [&](const Frame &frame) {
    return mode == Mode::InParallelLoop
               ? frame->parallelFor(frame.host, std::ssize(cases), task, cases.data())
               : task(frame.host, cases.data(), 0, std::ssize(cases));
  };
  const ContextHandle context = makeContext(1, mode == Mode::OneThread ? 1 : 3);
  ASSERT_SUCCEEDS(strew_call_launch(makeCall(context.get(), library).get()));
  for (const Case &each : cases) {
    auto describe = [](const Array &array) {
      return toString(array.type) + testing::PrintToString(std::pair(array.shape, array.strides));
    };
    EXPECT_EQ(each.wrongElements(), 0)
        << describe(each.lhs) << " x " << describe(each.rhs) << " = " << describe(each.result)
        << ", accumulates " << each.product.accumulates;
  }
}

TEST(Products, F32) {
  Random random(1);
  for (Mode mode : {Mode::OneThread, Mode::Team, Mode::InParallelLoop})
    check(randomCases({abi::kF32, abi::kF32, abi::kF32}, 250, random), mode);
}

TEST(Products, F32WithPowerOfTwoStrides) {
  Random random(5);
  std::vector<Case> cases;
  for (int64_t k : {16, 130}) {
    Case &each = cases.emplace_back(abi::Product{}, Shape{}, 9, 512, k, random);
    each.rhs = Array(abi::kF32, each.rhs.shape);
    each.result = Array(abi::kF32, each.result.shape);
    forEachIndex(each.rhs.shape, [&](const Shape &at) { each.rhs.set(at, draw(random, -7, 7)); });
  }
  check(cases, Mode::OneThread);
}

TEST(Products, SeveralTilesSlabsAndBlocks) {
  Random random(6);
  for (Mode mode : {Mode::OneThread, Mode::Team}) {
    std::vector<Case> cases;
    for (abi::ElementType type : {abi::kF32, abi::kBF16})
      for (auto [m, n, k] : {std::array{33, 270, 515}, {523, 70, 9}, {3, 600, 259}})
        cases.emplace_back(abi::Product{type, type, type}, Shape{}, m, n, k, random);
    check(cases, mode);
  }
}

TEST(Products, FewRowsWithEitherOrderOfTheRhs) {
  Random random(8);
  std::vector<Case> cases;
  for (abi::ElementType type : {abi::kF32, abi::kBF16, abi::kF16}) {
    for (int64_t m = 1; m <= 17; ++m) {
      for (const bool isColumnMajor : {false, true}) {
        const int64_t n = m % 8 == 3 ? 1100 : draw(random, 16, 50);
        const int64_t k = m % 8 == 4 ? 2100 : draw(random, 64, 90);
        const abi::Product product{.lhs = type,
                                   .rhs = type,
                                   .result = m % 2 ? type : abi::kF32,
                                   .accumulates = draw(random, 0, 2) == 0};
        Case &each = cases.emplace_back(product, Shape{}, m, n, k, random);
        each.rhs = Array(type, each.rhs.shape);
        if (isColumnMajor)
          each.rhs.strides = {1, k};
        forEachIndex(each.rhs.shape,
                     [&](const Shape &at) { each.rhs.set(at, draw(random, -7, 7)); });
        each.rhs.set({draw(random, 0, k - 1), draw(random, 0, n - 1)}, NAN);
      }
    }
  }
  check(cases, Mode::OneThread);
  check(cases, Mode::Team);
}

TEST(Products, ColumnsOfZerosStillMeetNanAndInfinity) {
  Random random(7);
  std::vector<Case> cases;
  for (abi::ElementType type : {abi::kF32, abi::kBF16, abi::kF16}) {
    for (int round = 0; round < 30; ++round) {
      const int64_t k = draw(random, 1, 150);
      Case &each = cases.emplace_back(abi::Product{type, type, type}, Shape{}, 9, 5, k, random);
      each.lhs = Array(type, each.lhs.shape);
      const int64_t diagonal = draw(random, -9, k);
      forEachIndex(each.lhs.shape, [&](const Shape &at) {
        each.lhs.set(at, at[1] < diagonal + at[0] * 4 % 9 ? draw(random, 1, 7) : 0);
      });
      if (round % 3 > 0)
        each.rhs.set({draw(random, 0, k - 1), draw(random, 0, 4)}, round % 3 == 1 ? NAN : HUGE_VAL);
    }
  }
  check(cases, Mode::OneThread);
}

TEST(Products, SixteenBitFloatsAreSummedInF32) {
  Random random(2);
  for (abi::ElementType type : {abi::kBF16, abi::kF16})
    for (abi::ElementType result : {type, abi::kF32})
      for (Mode mode : {Mode::OneThread, Mode::Team})
        check(randomCases({type, type, result}, 60, random), mode);
}

TEST(Products, F64) {
  Random random(3);
  check(randomCases({abi::kF64, abi::kF64, abi::kF64}, 60, random), Mode::Team);
}

TEST(Products, ThatNoCompilerAsksForAreRefused) {
  for (const abi::Product &product :
       {abi::Product{abi::kI8, abi::kI8, abi::kI32},
        {abi::kComplex64, abi::kComplex64, abi::kComplex64},
        {abi::kF32, abi::kF32, abi::kF64},
        {abi::kBF16, abi::kF32, abi::kF32},
        {abi::kF64, abi::kF64, abi::kF64, 0, false, /*hasBias=*/true}}) {
    FakeLibrary library({});
    library.descriptor.products = {product};
    strew_program *program = nullptr;
    EXPECT_TRUE(fails(strew_program_adopt(&library.symbol(), nullptr, nullptr, &program),
                      STREW_INVALID_ARGUMENT, "no such product"));
  }
}

TEST(Products, NanPropagatesButAnOverwrittenResultIsIgnored) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  Random random(4);
  std::vector<Case> cases;
  for (abi::ElementType type : {abi::kF32, abi::kBF16, abi::kF16, abi::kF64}) {
    for (int64_t size : {2, 40}) {
      Case &each =
          cases.emplace_back(abi::Product{type, type, type}, Shape{}, size, size, size, random);
      each.lhs.set({0, 1}, kNan);
      each.rhs.set({1, 1}, 0);
      each.rhs.set({0, 0}, HUGE_VAL);
      each.result.set({1, 1}, kNan);
    }
    Case &vector = cases.emplace_back(abi::Product{type, type, type}, Shape{}, 1, 40, 40, random);
    vector.lhs.set({0, 1}, 0);
    vector.rhs.set({1, 1}, kNan);
    vector.result.set({0, 2}, kNan);
  }
  check(cases, Mode::OneThread);
}

} // namespace
} // namespace strew::test
