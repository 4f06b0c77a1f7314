// A contraction's loops are merged where strides allow. One of those that only the lhs and the
// result have becomes m, likewise n, and all others become batch dimensions.

#include "conversion/bufferize/MatrixProduct.h"

#include "conversion/bufferize/StageBuilder.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <array>

namespace mlir::strew {

using host::View;

namespace {

enum Operand : uint8_t { Lhs, Rhs, Result };
enum class Role : uint8_t { Batch, M, N, K };

struct Loop {
  Role role;
  OpFoldResult size;
  std::array<OpFoldResult, 3> strides;
};

using Loops = SmallVector<Loop>;

bool isPartOf(Role role, int operand) {
  constexpr std::array<Role, 3> kAbsent = {Role::N, Role::M, Role::K};
  return role != kAbsent[operand];
}

/// A batch along which one input stays the same is more rows or columns.
Role roleOf(bool inLhs, bool inRhs, bool inResult, const Loop &loop) {
  if (!inResult)
    return Role::K;
  inLhs &= !isZeroInteger(loop.strides[Lhs]);
  inRhs &= !isZeroInteger(loop.strides[Rhs]);
  if (inLhs == inRhs)
    return Role::Batch;
  return inLhs ? Role::M : Role::N;
}

bool spans(const Loop &outer, const Loop &inner) {
  return outer.role == inner.role && llvm::all_of(llvm::seq(3), [&](int operand) {
           if (isZeroInteger(inner.strides[operand]))
             return isZeroInteger(outer.strides[operand]);
           return areEqualProducts(outer.strides[operand], {inner.strides[operand], inner.size});
         });
}

Loops merged(ImplicitLocOpBuilder &builder, Loops loops) {
  llvm::erase_if(loops, [](const Loop &loop) { return isOneInteger(loop.size); });
  for (size_t outer = 0; outer < loops.size();) {
    Loop *inner = llvm::find_if(loops, [&](const Loop &loop) {
      return &loop != &loops[outer] && spans(loops[outer], loop);
    });
    if (inner == loops.end()) {
      ++outer;
      continue;
    }
    inner->size = host::multiply(builder, builder.getLoc(), loops[outer].size, inner->size);
    loops.erase(loops.begin() + outer);
    outer = 0;
  }
  return loops;
}

bool isMatrix(const Loop &rows, const Loop &columns, int operand) {
  auto moves = [&](const Loop &loop) {
    return isOneInteger(loop.size) || !isZeroInteger(loop.strides[operand]);
  };
  auto isContiguous = [&](const Loop &loop) {
    return isOneInteger(loop.size) || isOneInteger(loop.strides[operand]);
  };
  return moves(rows) && moves(columns) && (isContiguous(rows) || isContiguous(columns));
}

/// The batch loops and then m, n and k, if BLAS can take these strides.
std::optional<Loops> arrange(ImplicitLocOpBuilder &builder, const Loops &original) {
  Loops loops = merged(builder, original);
  for (Role role : {Role::M, Role::N, Role::K}) {
    auto count = llvm::count_if(loops, [&](const Loop &loop) { return loop.role == role; });
    if (role == Role::K && count > 1)
      return std::nullopt;
    OpFoldResult one = builder.getIndexAttr(1);
    if (count == 0)
      loops.push_back({role, one, {one, one, one}});
  }

  const Loop *k = llvm::find_if(loops, [](const Loop &loop) { return loop.role == Role::K; });
  const Loop *bestM = nullptr, *bestN = nullptr;
  for (const Loop &m : loops)
    for (const Loop &n : loops)
      if (m.role == Role::M && n.role == Role::N && isMatrix(m, *k, Lhs) && isMatrix(*k, n, Rhs) &&
          isMatrix(m, n, Result) &&
          (!bestM || estimate({m.size, n.size}) > estimate({bestM->size, bestN->size})))
        bestM = &m, bestN = &n;
  if (!bestM)
    return std::nullopt;

  Loops arranged;
  for (const Loop &loop : loops)
    if (&loop != bestM && &loop != bestN && &loop != k)
      arranged.push_back(loop);
  llvm::stable_sort(arranged, [](const Loop &a, const Loop &b) {
    return estimate(a.strides[Result]) > estimate(b.strides[Result]);
  });
  arranged.append({*bestM, *bestN, *k});
  return arranged;
}

class ProductEmitter {
public:
  ProductEmitter(Memory &memory, linalg::GenericOp op, const View &target)
      : memory(memory), builder(memory.builder), op(op), sizes(loopSizesOf(op, memory)),
        maps(op.getIndexingMapsArray()) {
    views = {inLoops(storedView(memory, op->getOperand(Lhs)), Lhs),
             inLoops(storedView(memory, op->getOperand(Rhs)), Rhs), inLoops(target, Result)};
    for (auto [index, size] : llvm::enumerate(sizes)) {
      Loop loop{
          Role::Batch,
          size,
          {views[Lhs].strides[index], views[Rhs].strides[index], views[Result].strides[index]}};
      loop.role = roleOf(maps[Lhs].isFunctionOfDim(index), maps[Rhs].isFunctionOfDim(index),
                         maps[Result].isFunctionOfDim(index), loop);
      loops.push_back(loop);
    }
  }

  View emit(View target, bool accumulates) {
    auto [copies, arranged] = cheapestArrangement();
    for (int operand : {Lhs, Rhs}) {
      if (copies & 1 << operand) {
        View source = replaceByPacked(operand);
        emitCopy(memory, source, packedView(operand));
      }
    }
    if (copies & 1 << Result) {
      replaceByPacked(Result);
      AffineMap toLoops = inverseAndBroadcastProjectedPermutation(maps[Result]);
      Point point =
          applyMap(builder, toLoops, loopPoint(builder, target.sizes), target.sizes.size());
      target = viewAt(builder, views[Result], point, target.sizes);
    }
    if (accumulates)
      emitStore(memory, op.getDpsInits()[0], target);

    ArrayRef<Loop> batch = ArrayRef(arranged).drop_back(3);
    const Loop &m = arranged.end()[-3], &n = arranged.end()[-2], &k = arranged.back();
    auto matrices = [&](int operand, const Loop &rows, const Loop &columns) {
      View view = selectDimensions(views[operand], {});
      for (const Loop &loop : llvm::concat<const Loop>(batch, ArrayRef(rows), ArrayRef(columns))) {
        view.sizes.push_back(loop.size);
        view.strides.push_back(loop.strides[operand]);
      }
      fillUnitStrides(view);
      return view.create(builder, builder.getLoc());
    };
    Value lhs = matrices(Lhs, m, k), rhs = matrices(Rhs, k, n), result = matrices(Result, m, n);
    builder.create<host::ProductOp>(lhs, rhs, result, accumulates);
    return target;
  }

private:
  View inLoops(const View &view, int operand) {
    Point point = applyMap(builder, maps[operand], loopPoint(builder, sizes), sizes.size());
    return viewAt(builder, view, point, sizes);
  }

  /// Gives a matrix dimension of size 1 the stride that BLAS expects beside the other's.
  void fillUnitStrides(View &view) {
    size_t rows = view.sizes.size() - 2, columns = rows + 1;
    for (auto [dim, other] : {std::pair(columns, rows), std::pair(rows, columns)}) {
      bool followsContiguous =
          isOneInteger(view.strides[other]) && !isOneInteger(view.sizes[other]);
      if (isOneInteger(view.sizes[dim]))
        view.strides[dim] = followsContiguous ? view.sizes[other] : builder.getIndexAttr(1);
    }
  }

  /// The loops that a copy of the operand holds, outermost first.
  SmallVector<unsigned> packedLoops(int operand) const {
    SmallVector<unsigned> order;
    for (auto [index, loop] : llvm::enumerate(loops)) {
      bool isRepeated =
          loop.role == Role::Batch && operand != Result && isZeroInteger(loop.strides[operand]);
      if (isPartOf(loop.role, operand) && !isRepeated && !isOneInteger(loop.size))
        order.push_back(index);
    }
    // Loops of one role lie as in an operand that is likely not to be copied.
    auto key = [&](unsigned index) {
      const Loop &loop = loops[index];
      int model = loop.role == Role::K ? largerInput : Result;
      constexpr std::array<int, 4> kPlace = {0, 1, 3, 2};
      return std::pair(kPlace[static_cast<int>(loop.role)], -estimate(loop.strides[model]));
    };
    llvm::stable_sort(order, [&](unsigned a, unsigned b) { return key(a) < key(b); });
    return order;
  }

  Indices packedSizes(int operand) const {
    return selectDimensions(views[operand], packedLoops(operand)).sizes;
  }

  Indices packedStrides(int operand) {
    Indices strides(loops.size(), builder.getIndexAttr(0));
    Indices dense = denseStrides(builder, packedSizes(operand));
    for (auto [loop, stride] : llvm::zip_equal(packedLoops(operand), dense))
      strides[loop] = stride;
    return strides;
  }

  View packedView(int operand) const {
    return selectDimensions(views[operand], packedLoops(operand));
  }

  /// Returns the elements that the new buffer is to hold.
  View replaceByPacked(int operand) {
    View old = packedView(operand);
    View &view = views[operand];
    view.base = memory.allocate(view.element, old.sizes).base;
    view.offset = builder.getIndexAttr(0);
    view.strides = packedStrides(operand);
    return old;
  }

  /// The operands to copy, as bits, and the loops that follow. Copying all three always works.
  std::pair<unsigned, Loops> cheapestArrangement() {
    if (std::optional<Loops> direct = arrange(builder, loops))
      return {0, *direct};
    largerInput = estimate(packedSizes(Lhs)) > estimate(packedSizes(Rhs)) ? Lhs : Rhs;
    std::pair<unsigned, Loops> best;
    double leastCost = 0;
    for (unsigned copies = 1; copies < 8; ++copies) {
      Loops packed = loops;
      double cost = 0;
      for (int operand : {Lhs, Rhs, Result}) {
        if (!(copies & 1 << operand))
          continue;
        cost += estimate(packedSizes(operand));
        for (auto [loop, stride] : llvm::zip_equal(packed, packedStrides(operand)))
          loop.strides[operand] = stride;
      }
      std::optional<Loops> arranged = arrange(builder, packed);
      if (arranged && (!best.first || cost < leastCost))
        best = {copies, *arranged}, leastCost = cost;
    }
    return best;
  }

  Memory &memory;
  ImplicitLocOpBuilder &builder;
  linalg::GenericOp op;
  Indices sizes;
  SmallVector<AffineMap> maps;
  /// With one dimension for each loop.
  std::array<View, 3> views;
  Loops loops;
  int largerInput = Rhs;
};

} // namespace

View emitProduct(Memory &memory, linalg::GenericOp op, const View &target, bool accumulates) {
  return ProductEmitter(memory, op, target).emit(target, accumulates);
}

} // namespace mlir::strew
