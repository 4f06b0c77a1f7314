#include "conversion/cpu/Bundles.h"
#include "conversion/cpu/Passes.h"
#include "conversion/cpu/Threads.h"
#include "conversion/ir/Loops.h"
#include "conversion/ir/Strides.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::strew {

host::ParallelOp createParallel(ImplicitLocOpBuilder &builder, OpFoldResult count) {
  auto parallel = builder.create<host::ParallelOp>(host::toValue(builder, builder.getLoc(), count));
  builder.createBlock(&parallel.getBodyRegion(), {}, SmallVector<Type>(3, builder.getIndexType()),
                      SmallVector<Location>(3, builder.getLoc()));
  return parallel;
}

OpFoldResult divideUp(ImplicitLocOpBuilder &builder, OpFoldResult size, int64_t divisor) {
  Value raised =
      host::toValue(builder, builder.getLoc(),
                    host::add(builder, builder.getLoc(), size, builder.getIndexAttr(divisor - 1)));
  return builder.createOrFold<arith::DivUIOp>(raised,
                                              builder.create<arith::ConstantIndexOp>(divisor));
}

/// The iterations that repay waking a thread.
constexpr double kLeastShare = 1 << 15;

static void share(host::KernelOp kernel) {
  auto stages = llvm::to_vector(kernel.getOps<host::StageOp>());
  Indices sizes = stages.front().getLoopSizes();
  size_t shared = kernel.getRows() ? kernel.getRows() : stages.front().getParallelCount();
  double work = 0;
  for (host::StageOp stage : stages)
    work += estimate(stage.getLoopSizes());
  if (shared == 0 || (work < 2 * kLeastShare && llvm::all_of(sizes, llvm::IsaPred<Attribute>)))
    return;

  // The longest loop but the innermost, which is vectorised.
  ArrayRef<OpFoldResult> candidates =
      ArrayRef(sizes).take_front(shared > 1 && shared == sizes.size() ? shared - 1 : shared);
  const OpFoldResult *longest = llvm::max_element(
      candidates, [](OpFoldResult a, OpFoldResult b) { return estimate(a) < estimate(b); });
  auto grain = static_cast<int64_t>(
      llvm::PowerOf2Ceil(std::max(1.0, kLeastShare * estimate(*longest) / std::max(work, 1.0))));

  ImplicitLocOpBuilder builder(kernel.getLoc(), kernel);
  Block *body = createParallel(builder, divideUp(builder, *longest, grain)).getBody();
  Value step = builder.create<arith::ConstantIndexOp>(grain);
  Value begin = builder.createOrFold<arith::MulIOp>(body->getArgument(0), step);
  Value end = builder.create<arith::MinSIOp>(
      builder.createOrFold<arith::MulIOp>(body->getArgument(1), step),
      host::toValue(builder, kernel.getLoc(), *longest));
  Value size = builder.create<arith::SubIOp>(end, begin);
  kernel->moveBefore(body, body->end());
  restrictLoop(kernel, longest - candidates.begin(), begin, size);
}

/// Lays the kernels' iterations end to end, and shares those.
static void share(const Bundle &bundle) {
  constexpr int64_t kGrain = 1 << 10;
  int64_t grains = 0;
  for (const auto &[kernel, size, row] : bundle)
    grains += llvm::divideCeilSigned(size, kGrain);
  if (bundle.size() == 1 || static_cast<double>(grains * kGrain) < 2 * kLeastShare) {
    for (const auto &[kernel, size, row] : bundle)
      share(kernel);
    return;
  }
  Operation *last = bundle.back().kernel;
  ImplicitLocOpBuilder builder(last->getLoc(), last);
  Block *body = createParallel(builder, builder.getIndexAttr(grains)).getBody();
  auto constant = [&](int64_t number) { return builder.create<arith::ConstantIndexOp>(number); };
  int64_t start = 0;
  for (const auto &[kernel, size, row] : bundle) {
    auto toRow = [&](Value grain) -> Value {
      Value own = builder.create<arith::SubIOp>(
          builder.create<arith::MulIOp>(grain, constant(kGrain)), constant(start));
      Value within = builder.create<arith::MinSIOp>(
          builder.create<arith::MaxSIOp>(own, constant(0)), constant(size));
      return builder.createOrFold<arith::DivUIOp>(within, constant(row));
    };
    Value begin = toRow(body->getArgument(0));
    Value count = builder.create<arith::SubIOp>(toRow(body->getArgument(1)), begin);
    kernel->moveBefore(body, body->end());
    restrictLoop(kernel, 0, begin, count);
    start += llvm::divideCeilSigned(size, kGrain) * kGrain;
  }
}

void shareKernels(ModuleOp module) {
  module.walk([](host::CopyOp copy) { expandCopy(copy); });
  SmallVector<host::KernelOp> kernels;
  module.walk([&](host::KernelOp kernel) {
    if (kernel->getParentOfType<host::EntryOp>() && !kernel->getParentOfType<host::ParallelOp>())
      kernels.push_back(kernel);
  });
  llvm::for_each(kernels, coalesceLoops);
  for (const Bundle &bundle : findBundles(kernels))
    share(bundle);
}

} // namespace mlir::strew
