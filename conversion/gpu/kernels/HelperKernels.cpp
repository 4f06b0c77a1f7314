#include "conversion/gpu/kernels/HelperKernels.h"

#include "conversion/gpu/kernels/KernelBuilder.h"
#include "conversion/ir/Accumulators.h"
#include "conversion/ir/Ops.h"
#include "dialect/Elements.h"
#include "runtime/cuda/HelperKernels.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>
#include <cstddef>
#include <numbers>

namespace mlir::strew::cuda {
namespace {

using namespace ::strew::cuda;

/// A kernel that takes the words of `Parameters`, and runs a body for each number below their
/// `count`.
template <typename Parameters>
class HelperKernel : public KernelBuilder {
public:
  HelperKernel(gpu::GPUModuleOp kernels, StringRef name)
      : KernelBuilder(
            createKernel(kernels, kernels.getLoc(), name, typesOf(kernels.getContext()))) {
    getFunction().setKnownBlockSizeAttr(getDenseI32ArrayAttr({kHelperBlockSize, 1, 1}));
  }

  Value parameter(size_t offset) { return getFunction().getArgument(offset / sizeof(int64_t)); }

  void forEach(function_ref<void(Value)> body) {
    Value size = index(kHelperBlockSize);
    Value first = add(multiply(create<gpu::BlockIdOp>(gpu::Dimension::x), size), thread());
    loop(first, parameter(offsetof(Parameters, count)),
         multiply(create<gpu::GridDimOp>(gpu::Dimension::x), size), {}, [&](Value i, ValueRange) {
           body(i);
           return Values();
         });
  }

private:
  static SmallVector<Type> typesOf(MLIRContext *context) {
    SmallVector<Type> types(sizeof(Parameters) / sizeof(int64_t), IndexType::get(context));
    for (size_t offset : {offsetof(Parameters, from), offsetof(Parameters, to)})
      types[offset / sizeof(int64_t)] = host::pointerType(context);
    return types;
  }
};

void addCopyKernel(gpu::GPUModuleOp kernels, StringRef name, int64_t wordSize) {
  using Dimension = CopyParameters::Dimension;
  HelperKernel<CopyParameters> kernel(kernels, name);
  auto ofDimensions = [&](size_t field) {
    Values values;
    for (size_t dim = kCopyRank; dim-- > 0;)
      values.push_back(
          kernel.parameter(offsetof(CopyParameters, dimensions) + dim * sizeof(Dimension) + field));
    return values;
  };
  int64_t partSize = std::min<int64_t>(wordSize, 4), parts = wordSize / partSize;
  kernel.forEach([&](Value i) {
    Values point =
        kernel.coordinates(kernel.add(kernel.parameter(offsetof(CopyParameters, first)), i),
                           ofDimensions(offsetof(Dimension, size)));
    auto placeOf = [&](size_t base, size_t batchStride, size_t strides) {
      Value offset = kernel.multiply(kernel.create<gpu::BlockIdOp>(gpu::Dimension::y),
                                     kernel.parameter(batchStride));
      for (auto [index, stride] : llvm::zip_equal(point, ofDimensions(strides)))
        offset = kernel.add(offset, kernel.multiply(index, stride));
      return Place{kernel.parameter(base), kernel.getIntegerType(8 * partSize),
                   kernel.multiply(offset, kernel.index(parts)), wordSize};
    };
    Values word = kernel.load(placeOf(offsetof(CopyParameters, from),
                                      offsetof(CopyParameters, fromBatchStride),
                                      offsetof(Dimension, fromStride)),
                              parts);
    kernel.store(placeOf(offsetof(CopyParameters, to), offsetof(CopyParameters, toBatchStride),
                         offsetof(Dimension, toStride)),
                 word);
  });
}

void addCombineKernel(gpu::GPUModuleOp kernels, StringRef name, Type element,
                      ::strew::Combiner combiner) {
  HelperKernel<CombineParameters> kernel(kernels, name);
  if (isa<IntegerType>(element))
    element = kernel.getIntegerType(element.getIntOrFloatBitWidth());
  Type wide = isFloat8(element) ? kernel.getF32Type() : element;
  kernel.forEach([&](Value i) {
    auto read = [&](Value piece) {
      Value start = kernel.multiply(piece, kernel.parameter(offsetof(CombineParameters, stride)));
      Value from = kernel.parameter(offsetof(CombineParameters, from));
      return widen(kernel, kernel.getLoc(),
                   kernel.load({from, element, kernel.add(start, i)}).front(), wide);
    };
    Values total = kernel.loop(
        kernel.index(1), kernel.parameter(offsetof(CombineParameters, pieces)), kernel.index(1),
        read(kernel.index(0)), [&](Value piece, ValueRange before) {
          return Values{combine(kernel, kernel.getLoc(), combiner, before[0], read(piece))};
        });
    kernel.store({kernel.parameter(offsetof(CombineParameters, to)), element, i},
                 convertFloat(kernel, kernel.getLoc(), total.front(), element));
  });
}

Value activate(KernelBuilder &b, Value x, ::strew::abi::Activation activation) {
  auto number = [&](double value) -> Value {
    return b.create<arith::ConstantOp>(b.getFloatAttr(x.getType(), value));
  };
  auto times = [&](Value first, Value second) -> Value {
    return b.create<arith::MulFOp>(first, second);
  };
  if (activation == ::strew::abi::Activation::None)
    return x;
  if (activation == ::strew::abi::Activation::Relu)
    return b.create<arith::MaxNumFOp>(x, number(0));
  Value cubic = b.create<arith::AddFOp>(x, times(number(0.044715), times(x, times(x, x))));
  Value gate = b.create<math::TanhOp>(times(number(std::sqrt(2 / std::numbers::pi)), cubic));
  return times(times(number(0.5), x), b.create<arith::AddFOp>(number(1), gate));
}

} // namespace

void addHelperKernels(gpu::GPUModuleOp kernels, const ::strew::abi::Product &product,
                      Type element) {
  if (!needsEpilogueKernel(product) || kernels.lookupSymbol(epilogueKernelName(product)))
    return;
  HelperKernel<EpilogueParameters> kernel(kernels, epilogueKernelName(product));
  Type wide = element.isF64() ? element : kernel.getF32Type();
  auto read = [&](const Place &place) {
    return widen(kernel, kernel.getLoc(), kernel.load(place).front(), wide);
  };
  kernel.forEach([&](Value i) {
    Value rowSize = kernel.parameter(offsetof(EpilogueParameters, rowSize));
    Value column = kernel.remainder(i, rowSize);
    Value rowStart = kernel.multiply(kernel.divide(i, rowSize),
                                     kernel.parameter(offsetof(EpilogueParameters, rowStride)));
    const Place own{kernel.parameter(offsetof(EpilogueParameters, to)), element,
                    kernel.add(rowStart, column)};
    Value sum = read(own);
    if (product.hasBias && product.hasAddend)
      sum = kernel.create<arith::AddFOp>(
          sum, read({kernel.parameter(offsetof(EpilogueParameters, from)), element, column}));
    kernel.store(own, convertFloat(kernel, kernel.getLoc(),
                                   activate(kernel, sum, product.activation), element));
  });
}

void addHelperKernels(gpu::GPUModuleOp kernels, const ::strew::abi::Collective &collective,
                      Type element) {
  if (needsCopyKernels(collective))
    for (int64_t wordSize : kWordSizes)
      if (std::string name = copyKernelName(wordSize); !kernels.lookupSymbol(name))
        addCopyKernel(kernels, name, wordSize);
  if (needsCombineKernel(collective))
    if (std::string name = combineKernelName(collective); !kernels.lookupSymbol(name))
      addCombineKernel(kernels, name, element, combinerOf(collective));
}

} // namespace mlir::strew::cuda
