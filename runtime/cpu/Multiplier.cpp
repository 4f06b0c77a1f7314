#include "runtime/cpu/Multiplier.h"

#include "runtime/Errors.h"
#include "runtime/cpu/PanelGemm.h"
#include "runtime/cpu/Team.h"
#include "runtime/cpu/Zeros.h"

#include "absl/container/inlined_vector.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

namespace strew::runtime::cpu {

/// Below this many multiplications, plain loops take less time than a call to oneDNN.
constexpr double kLeastDirectWork = 512;
/// Below this many, waking a team takes longer than it saves.
constexpr double kLeastTeamWork = 1 << 18;

enum Operand : uint8_t { Lhs, Rhs, Result };
constexpr std::array kMatrices{&Gemm::lhs, &Gemm::rhs, &Gemm::result};

/// Products that differ only in where their operands start.
struct Batch {
  struct Dimension {
    int64_t size = 1;
    std::array<int64_t, kMatrices.size()> strides{};
  };

  Batch(const abi::Product &product, const abi::Buffer *buffers) {
    const int64_t row = product.batchDimensions;
    first = {product.accumulates, buffers[Result].sizes[row], buffers[Result].sizes[row + 1],
             buffers[Lhs].sizes[row + 1]};
    for (int64_t dim = 0; dim < row; ++dim)
      dimensions.push_back({buffers[Result].sizes[dim]});
    const std::array types{product.lhs, product.rhs, product.result};
    for (int operand = Lhs; operand <= Result; ++operand) {
      const abi::Buffer &buffer = buffers[operand];
      first.*kMatrices[operand] = {types[operand], static_cast<std::byte *>(buffer.data),
                                   buffer.strides[row], buffer.strides[row + 1]};
      for (int64_t dim = 0; dim < row; ++dim)
        dimensions[dim].strides[operand] = buffer.strides[dim];
    }
  }

  int64_t size() const {
    int64_t count = 1;
    for (const Dimension &dimension : dimensions)
      count *= dimension.size;
    return count;
  }

  Gemm operator[](int64_t index) const {
    Gemm gemm = first;
    for (size_t dim = dimensions.size(); dim-- > 0; index /= dimensions[dim].size) {
      for (size_t operand = 0; operand < kMatrices.size(); ++operand) {
        Matrix &matrix = gemm.*kMatrices[operand];
        matrix.data +=
            index % dimensions[dim].size * dimensions[dim].strides[operand] * matrix.type.bytes();
      }
    }
    return gemm;
  }

  /// The same products, as (rhs^T lhs^T)^T.
  void transpose() {
    std::swap(first.m, first.n);
    std::swap(first.lhs, first.rhs);
    for (auto matrix : kMatrices)
      std::swap((first.*matrix).rowStride, (first.*matrix).columnStride);
    for (Dimension &dimension : dimensions)
      std::swap(dimension.strides[Lhs], dimension.strides[Rhs]);
  }

  /// Makes more rows of the dimensions that share the rhs and whose rows are evenly spaced.
  void foldIntoRows() {
    for (size_t dim = dimensions.size(); dim-- > 0;) {
      const auto [size, strides] = dimensions[dim];
      auto continuesRows = [&](Operand operand) {
        return first.m == 1 || strides[operand] == first.m * (first.*kMatrices[operand]).rowStride;
      };
      if (size == 1 || strides[Rhs] != 0 ||
          !std::ranges::all_of(std::array{Lhs, Result}, continuesRows))
        continue;
      if (first.m == 1)
        for (Operand operand : {Lhs, Result})
          (first.*kMatrices[operand]).rowStride = strides[operand];
      first.m *= size;
      dimensions.erase(dimensions.begin() + dim);
      dim = dimensions.size();
    }
  }

  /// Leaves as few products as it can, with row-major results where those can be had.
  void simplify() {
    foldIntoRows();
    transpose();
    foldIntoRows();
    if (first.n == 1 || first.result.columnStride != 1)
      transpose();
  }

  Gemm first;
  absl::InlinedVector<Dimension, 8> dimensions;
};

namespace {

/// It has no batch.
Epilogue epilogueOf(const abi::Product &product, const abi::Buffer *buffers) {
  const abi::Buffer *next = buffers + kMatrices.size();
  auto take = [&](bool isThere) -> Matrix {
    if (!isThere)
      return {};
    const abi::Buffer &buffer = *next++;
    return {product.result, static_cast<std::byte *>(buffer.data), buffer.strides[0],
            buffer.strides[1]};
  };
  return {take(product.hasBias), take(product.hasAddend), product.activation,
          take(product.hasFactor)};
}

double workOf(const Gemm &gemm) {
  return static_cast<double>(gemm.m) * static_cast<double>(gemm.n) * static_cast<double>(gemm.k);
}

} // namespace

bool Multiplier::packRhs(const Gemm &gemm, bool isAlone, int64_t worker) {
  if (SealedBuffer *lhs = packable.find(gemm.lhs.data))
    lhs->release();
  SealedBuffer *rhs = packable.find(gemm.rhs.data);
  if (!rhs)
    return false;
  const bool packs = isAlone && rhs->canServe(gemm) && workers[worker].direct.takesPacked(gemm);
  packs ? rhs->pack(gemm) : rhs->release();
  return packs;
}

absl::Status Multiplier::multiplyOne(Gemm gemm, int64_t worker) {
  gemm.k = depthWithoutZeros(gemm);
  if (workOf(gemm) >= kLeastDirectWork && workers[worker].direct.tryToRun(gemm))
    return absl::OkStatus();
  const TiledGemm::Tiling tiling(gemm, teamSize());
  return splitAmongTeam(tiling.count, [&](int64_t member, int64_t begin, int64_t end) {
    workers[worker + member].tiled.run(gemm, tiling, begin, end);
    return absl::OkStatus();
  });
}

absl::Status Multiplier::multiplyBatch(Batch batch, int64_t worker) {
  batch.simplify();
  const int64_t size = batch.size();
  const bool isPacked = packRhs(batch.first, size == 1, worker);
  if (isPacked && isFasterByPanels(batch.first))
    return multiplyByPanels(batch.first);
  if (isPacked && workers[worker].direct.tryToRun(batch.first, isPacked))
    return absl::OkStatus();

  auto multiplyRange = [&](int64_t member, int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index)
      STREW_RETURN_IF_ERROR(multiplyOne(batch[index], worker + member));
    return absl::OkStatus();
  };
  const int64_t team = teamSize();
  const bool sharesEvenly = size % team == 0 || size >= 4 * team;
  return sharesEvenly ? splitAmongTeam(size, multiplyRange) : multiplyRange(0, 0, size);
}

absl::Status Multiplier::multiply(const abi::Product &product, const abi::Buffer *buffers,
                                  int64_t worker) {
  Batch batch(product, buffers);
  if (batch.size() == 0 || batch.first.m == 0 || batch.first.n == 0)
    return absl::OkStatus();
  std::optional<TeamSize> alone;
  if (teamSize() > 1 && workOf(batch.first) * static_cast<double>(batch.size()) < kLeastTeamWork)
    alone.emplace(1);
  if (!product.hasEpilogue())
    return multiplyBatch(std::move(batch), worker);

  Gemm gemm = batch.first;
  gemm.epilogue = epilogueOf(product, buffers);
  if (gemm.m > kMostPanelRows &&
      workers[worker].direct.tryToRun(gemm, packRhs(gemm, /*isAlone=*/true, worker)))
    return absl::OkStatus();
  if (gemm.epilogue.addend.data == gemm.result.data) {
    batch.first.accumulates = true;
    gemm.epilogue.addend = {};
  }
  STREW_RETURN_IF_ERROR(multiplyBatch(std::move(batch), worker));
  return splitAmongTeam(EpiloguePass::countChunks(gemm),
                        [&](int64_t member, int64_t begin, int64_t end) {
                          workers[worker + member].pass.run(gemm, begin, end);
                          return absl::OkStatus();
                        });
}

} // namespace strew::runtime::cpu
