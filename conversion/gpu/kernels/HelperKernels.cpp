#include "conversion/gpu/kernels/HelperKernels.h"

#include "conversion/gpu/kernels/KernelBuilder.h"
#include "conversion/ir/Accumulators.h"
#include "conversion/ir/Ops.h"
#include "dialect/Elements.h"
#include "runtime/cuda/HelperKernels.h"

#include <cstddef>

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

} // namespace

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
