// A convolution is a product whose *image* has dimensions of the form p * stride + t * dilation.
// The other input has t and the result p. In the gradient of the filter it is the other way round.
// The gradient of the image arrives as a convolution of a tensor with zeros between its elements.

#include "conversion/routines/Calls.h"
#include "conversion/routines/Routines.h"
#include "dialect/Elements.h"
#include "dialect/analysis/Structure.h"
#include "dialect/rules/KnownFloats.h"
#include "dialect/rules/Tensors.h"
#include "runtime/descriptor/Routines.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

#include <algorithm>
#include <array>
#include <utility>

namespace mlir::strew {

namespace routines = ::strew::abi::routines;

static bool isAllZeros(Value value) {
  std::optional<APFloat> number = value ? getUniformFloat(value) : std::nullopt;
  return number && number->isZero();
}

/// The factor of each loop, if `expr` is a sum of positive multiples of them.
static bool readFactors(AffineExpr expr, int64_t factor,
                        llvm::MapVector<unsigned, int64_t> &factors) {
  if (auto loop = dyn_cast<AffineDimExpr>(expr))
    return factor > 0 && factors.insert({loop.getPosition(), factor}).second;
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (binary && expr.getKind() == AffineExprKind::Add)
    return readFactors(binary.getLHS(), factor, factors) &&
           readFactors(binary.getRHS(), factor, factors);
  auto multiple = binary ? dyn_cast<AffineConstantExpr>(binary.getRHS()) : nullptr;
  return multiple && expr.getKind() == AffineExprKind::Mul &&
         readFactors(binary.getLHS(), factor * multiple.getValue(), factors);
}

namespace {

class Convolution {
public:
  explicit Convolution(linalg::LinalgOp op) : op(op), maps(op.getIndexingMapsArray()) {}

  bool match() {
    auto isPlain = [](AffineMap map) { return map.isProjectedPermutation(true); };
    operands =
        isPlain(maps[0]) ? std::array<unsigned, 3>{1, 0, 2} : std::array<unsigned, 3>{0, 1, 2};
    if (isPlain(maps[operands[X]]) || !isPlain(maps[operands[W]]) || !isPlain(maps[2]))
      return false;
    for (Value tensor : op->getOperands())
      if (Type element = getElementTypeOrSelf(tensor);
          !isTensor(tensor) || !(element.isF32() || element.isFloat(16)))
        return false;
    loopSizes = op.getStaticLoopRanges();
    return !llvm::is_contained(loopSizes, 0) && findWindows() && sortChannels();
  }

  void call(bool mayBeDeclined) {
    ImplicitLocOpBuilder b(op.getLoc(), op);
    Value init = op->getOperand(2), result = op->getResult(0);
    const Role made = givesFilter ? W : Y;
    const OfferedResult offered{result, groups[made], tensor::getMixedSizes(b, b.getLoc(), init)};
    image = op->getOperand(operands[X]);
    isOnGpu = mayBeDeclined;
    if (givesFilter || !lookThroughZeros())
      lookThroughPadding();
    auto compute = [&](ImplicitLocOpBuilder &here) {
      Value sum = unmergeDims(here, callRoutine(here), groups[made], offered.sizes);
      return addSumToInit(here, sum, init);
    };
    passed.push_back(op);
    if (mayBeDeclined)
      return offerInPlaceOf(passed, offered, nullptr, [&](ImplicitLocOpBuilder &inside) {
        return SmallVector<Value>{mergeDims(inside, compute(inside), groups[made])};
      });
    result.replaceAllUsesWith(compute(b));
    for (Operation *each : llvm::reverse(passed))
      if (each->use_empty())
        each->erase();
  }

private:
  enum Role : uint8_t { X, W, Y };

  struct Window {
    int64_t dim = 0;
    /// The loops p and t, and their factors.
    std::array<unsigned, 2> loops{};
    std::array<int64_t, 2> steps{};
    int64_t padding = 0;
  };

  std::optional<unsigned> dimOf(Role role, unsigned loop) {
    return maps[operands[role]].getResultPosition(getAffineDimExpr(loop, op.getContext()));
  }
  int64_t reachOf(const Window &window) const {
    return (loopSizes[window.loops[1]] - 1) * window.steps[1];
  }

  bool findWindows() {
    double positions = 1, taps = 1;
    for (auto [dim, expr] : llvm::enumerate(maps[operands[X]].getResults())) {
      llvm::MapVector<unsigned, int64_t> factors;
      if (isa<AffineDimExpr>(expr))
        continue;
      if (!readFactors(expr, 1, factors) || factors.size() != 2)
        return false;
      auto [p, t] = std::pair(factors.front(), factors.back());
      if (!dimOf(Y, p.first))
        std::swap(p, t);
      if (!dimOf(Y, p.first) || dimOf(W, p.first) || !dimOf(W, t.first) || dimOf(Y, t.first))
        return false;
      windows.push_back({static_cast<int64_t>(dim), {p.first, t.first}, {p.second, t.second}});
      positions *= static_cast<double>(static_cast<uint64_t>(loopSizes[p.first]));
      taps *= static_cast<double>(static_cast<uint64_t>(loopSizes[t.first]));
    }
    if ((givesFilter = positions < taps)) {
      std::swap(operands[W], operands[Y]);
      for (Window &window : windows) {
        std::swap(window.loops[0], window.loops[1]);
        std::swap(window.steps[0], window.steps[1]);
      }
    }
    return windows.size() <= 3 && llvm::all_of(windows, [&](const Window &window) {
             return ShapedType::isStatic(loopSizes[window.loops[1]]);
           });
  }

  /// Each tensor is merged to (batch or filters, positions or taps..., channels).
  bool sortChannels() {
    for (DimGroups &each : groups)
      each.resize(windows.size() + 2);
    SmallVector<unsigned> others;
    for (unsigned loop : llvm::seq<unsigned>(loopSizes.size()))
      if (llvm::none_of(windows,
                        [&](const Window &x) { return llvm::is_contained(x.loops, loop); }))
        others.push_back(loop);
    auto countUsers = [&](unsigned loop) {
      return llvm::count_if(std::array{X, W, Y}, [&](Role role) { return dimOf(role, loop); });
    };
    llvm::stable_sort(others,
                      [&](unsigned a, unsigned b) { return countUsers(a) > countUsers(b); });
    for (unsigned loop : others) {
      const auto [x, w, y] = std::array{dimOf(X, loop), dimOf(W, loop), dimOf(Y, loop)};
      if (loopSizes[loop] == 1)
        continue;
      if (countUsers(loop) < 2 || (w && ShapedType::isDynamic(loopSizes[loop])))
        return false;
      groupCount *= x && w && y ? loopSizes[loop] : 1;
      if (x)
        (w ? groups[X].back() : groups[X].front()).push_back(*x);
      if (y)
        (w ? groups[Y].back() : groups[Y].front()).push_back(*y);
      if (w)
        (y ? groups[W].front() : groups[W].back()).push_back(*w);
    }
    for (auto [number, window] : llvm::enumerate(windows)) {
      groups[X][number + 1].push_back(window.dim);
      groups[Y][number + 1].push_back(dimOf(Y, window.loops[0]).value_or(0));
      groups[W][number + 1].push_back(dimOf(W, window.loops[1]).value_or(0));
    }
    return true;
  }

  Window *windowOn(size_t dim) {
    Window *found = llvm::find_if(windows, [&](Window &x) { return std::cmp_equal(x.dim, dim); });
    return found == windows.end() ? nullptr : found;
  }

  /// A pad with zeros, of the windows' dimensions alone.
  tensor::PadOp findPad() {
    auto pad = image.getDefiningOp<tensor::PadOp>();
    if (!pad || !isAllZeros(pad.getConstantPaddingValue()) || !pad.getLow().empty() ||
        !pad.getHigh().empty())
      return nullptr;
    for (auto [dim, low, high] : llvm::enumerate(pad.getStaticLow(), pad.getStaticHigh()))
      if (!windowOn(dim) && (low != 0 || high != 0))
        return nullptr;
    return pad;
  }

  void lookThroughPadding() {
    tensor::PadOp pad = findPad();
    if (!pad || pad.getStaticLow() != pad.getStaticHigh() ||
        llvm::any_of(windows, [&](const Window &window) {
          const int64_t size = pad.getType().getDimSize(window.dim);
          return ShapedType::isDynamic(size) || pad.getStaticLow()[window.dim] > reachOf(window) ||
                 (size - reachOf(window) - 1) / window.steps[0] + 1 != loopSizes[window.loops[0]];
        }))
      return;
    for (Window &window : windows)
      window.padding = pad.getStaticLow()[window.dim];
    image = pad.getSource();
    passed.push_back(pad);
    isExact = true;
  }

  /// Takes the tensor from before zeros were put between its elements, if they were.
  bool lookThroughZeros() {
    tensor::PadOp pad = findPad();
    auto spread = (pad ? pad.getSource() : image).getDefiningOp<tensor::InsertSliceOp>();
    if (!spread || !isAllZeros(spread.getDest()) || spread.hasUnitStride() || groupCount > 1 ||
        spread->getNumOperands() > 2 || !spread.getType().hasStaticShape() ||
        spread.getDroppedDims().any())
      return false;
    SmallVector<Window> found = windows;
    for (auto [dim, offset, size, stride] : llvm::enumerate(
             spread.getStaticOffsets(), spread.getStaticSizes(), spread.getStaticStrides())) {
      Window *window = windowOn(dim);
      if (!window && size != spread.getType().getDimSize(dim))
        return false;
      if (!window)
        continue;
      Window &own = found[window - windows.begin()];
      own.padding = reachOf(own) - offset - (pad ? pad.getStaticLow()[dim] : 0);
      if (std::exchange(own.steps[0], stride) != 1 || stride < 1 || own.padding < 0 ||
          own.padding + loopSizes[own.loops[0]] > size * stride + reachOf(own))
        return false;
    }
    windows = found;
    image = spread.getSource();
    passed.push_back(spread);
    if (pad)
      passed.push_back(pad);
    return givesImage = true;
  }

  /// On a GPU, 16-bit operands stay so unless the program keeps more bits of the result.
  Type chooseElement() {
    Type given = getElementTypeOrSelf(image);
    SmallVector<Operation *> users(op->getUsers());
    for (size_t next = 0; next < users.size(); ++next)
      if (isa<ViewOp>(users[next]))
        llvm::append_range(users, users[next]->getUsers());
    const bool isRounded =
        getElementTypeOrSelf(op->getResult(0)) == given ||
        llvm::all_of(users, [&](Operation *user) {
          auto next = dyn_cast<linalg::LinalgOp>(user);
          return isa<ViewOp>(user) ||
                 (next && isPointwise(next) && getElementTypeOrSelf(user->getResult(0)) == given);
        });
    return isOnGpu && isRounded && getElementTypeOrSelf(op->getOperand(operands[X] ^ 1)) == given
               ? given
               : Float32Type::get(op.getContext());
  }

  /// The positions [start, start + size) of a merged tensor.
  static Value crop(ImplicitLocOpBuilder &b, Value tensor, ArrayRef<OpFoldResult> starts,
                    ArrayRef<OpFoldResult> counts) {
    Indices sizes = tensor::getMixedSizes(b, b.getLoc(), tensor);
    Indices offsets(sizes.size(), b.getIndexAttr(0));
    llvm::copy(starts, offsets.begin() + 1);
    llvm::copy(counts, sizes.begin() + 1);
    return b.createOrFold<tensor::ExtractSliceOp>(tensor, offsets, sizes,
                                                  Indices(sizes.size(), b.getIndexAttr(1)));
  }

  /// The filter, with its taps mirrored and its two other dimensions swapped.
  Value mirror(ImplicitLocOpBuilder &b, Value filter) {
    auto shape = llvm::to_vector(typeOf(filter).getShape());
    std::swap(shape.front(), shape.back());
    AffineMap all = b.getMultiDimIdentityMap(shape.size());
    auto at = llvm::to_vector(all.getResults());
    for (size_t dim : llvm::seq<size_t>(1, shape.size() - 1))
      at[dim] = shape[dim] - 1 - at[dim];
    std::swap(at.front(), at.back());
    Value empty = b.create<tensor::EmptyOp>(shape, getElementTypeOrSelf(filter));
    return b
        .create<linalg::GenericOp>(
            empty.getType(), filter, empty,
            ArrayRef({AffineMap::get(shape.size(), 0, at, b.getContext()), all}),
            SmallVector(shape.size(), utils::IteratorType::parallel),
            [&](OpBuilder &, Location, ValueRange given) { b.create<linalg::YieldOp>(given[0]); })
        .getResult(0);
  }

  Value callRoutine(ImplicitLocOpBuilder &b) {
    const Location loc = b.getLoc();
    Type element = chooseElement();
    std::array<Value, 3> tensors;
    for (Role role : {X, W, Y}) {
      Value given = role == X ? image : op->getOperand(operands[role]);
      tensors[role] = mergeDims(b, given, groups[role]);
      if (operands[role] != 2)
        tensors[role] = convertFloats(b, loc, tensors[role], element);
    }
    const Role made = givesFilter ? W : Y;
    Indices sizes = tensor::getMixedSizes(b, loc, tensors[made]), starts, counts;
    for (auto [number, window] : llvm::enumerate(windows)) {
      OpFoldResult positions =
          tensor::getMixedSize(b, loc, tensors[givesImage ? X : Y], number + 1);
      starts.push_back(b.getIndexAttr(givesImage ? window.padding : 0));
      counts.push_back(
          host::add(b, loc, host::multiply(b, loc, positions, b.getIndexAttr(window.steps[0])),
                    b.getIndexAttr(reachOf(window) + (givesImage ? 0 : 1 - window.steps[0]))));
    }
    if (givesImage) {
      for (auto [size, count] : llvm::zip(llvm::drop_begin(sizes), counts))
        std::swap(size, count);
      tensors[W] = mirror(b, tensors[W]);
    } else if (!isExact) {
      tensors[X] = crop(b, tensors[X], starts, counts);
    }

    RoutineBuilder routine(b,
                           givesImage    ? routines::kConvolutionImageGradient
                           : givesFilter ? routines::kConvolutionFilterGradient
                                         : routines::kConvolution,
                           isOnGpu ? routines::kOperandAlignment : 1);
    auto setOption = [&](StringRef name, function_ref<int64_t(const Window &)> number) {
      routine.options.set(name, b.getDenseI64ArrayAttr(llvm::map_to_vector(windows, number)));
    };
    setOption("strides", [](const Window &window) { return window.steps[0]; });
    setOption("dilations", [](const Window &window) { return window.steps[1]; });
    setOption("padding", [&](const Window &window) { return givesImage ? 0 : window.padding; });
    routine.options.set("groups", b.getI64IntegerAttr(groupCount));
    auto dense = llvm::to_vector(llvm::reverse(llvm::seq<int64_t>(std::ssize(sizes))));
    // oneDNN copies a filter in any case.
    const ArrayRef<int64_t> ofFilter = isOnGpu ? ArrayRef(dense) : ArrayRef(host::kAnyOrder);
    routine.addSource(givesImage ? "y" : "x", tensors[X], dense);
    routine.addSource(givesFilter ? "y" : "w", tensors[givesFilter ? Y : W],
                      givesFilter ? ArrayRef(dense) : ofFilter);
    routine.addTarget(givesImage ? "x" : (givesFilter ? "w" : "y"), sizes, element,
                      givesFilter ? ofFilter : ArrayRef(dense));
    Value sum = routine.call().front();
    return givesImage ? crop(b, sum, starts, counts) : sum;
  }

  linalg::LinalgOp op;
  SmallVector<AffineMap> maps;
  SmallVector<int64_t> loopSizes;
  /// By role.
  std::array<unsigned, 3> operands{};
  std::array<DimGroups, 3> groups;
  SmallVector<Window> windows;
  int64_t groupCount = 1;
  bool givesFilter = false;
  bool givesImage = false;
  bool isOnGpu = false;
  /// What the routine reads in the place of the image, and the ops that make the image of it.
  Value image;
  SmallVector<Operation *> passed;
  /// Whether the windows are known to leave less than a stride of that.
  bool isExact = false;
};

} // namespace

LogicalResult callConvolution(linalg::LinalgOp op, bool mayBeDeclined) {
  Convolution convolution(op);
  if (!convolution.match())
    return failure();
  convolution.call(mayBeDeclined);
  return success();
}

} // namespace mlir::strew
