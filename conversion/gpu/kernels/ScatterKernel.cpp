// The table's rows are dealt out to a few owners, each of which has a thread for every column. A
// thread looks at all positions in order, and applies the updates of its own rows. So there are no
// atomics, any combiner will do, and the bits repeat.

#include "conversion/fuse/Scatter.h"
#include "conversion/gpu/kernels/Kernels.h"
#include "conversion/ir/Strides.h"

namespace mlir::strew::cuda {
namespace {

/// With more, looking at the positions takes longer than waiting for the updates.
constexpr int64_t kMostOwners = 64;

class ScatterKernel {
public:
  ScatterKernel(KernelState &state, host::StageOp stage)
      : builder(state.builder), code(state, stage), sizes(code.sizesFrom(0)),
        addresses(getAddresses(stage)) {
    for (unsigned loop : llvm::seq<unsigned>(stage.getParallelCount()))
      if (llvm::none_of(addresses, [&](const Address &each) { return each.loop == loop; }))
        columnLoops.push_back(loop);
    double columns = estimate(selectDimensions(code.outputs.front(), columnLoops).sizes);
    while (owners < kMostOwners && owners * columns < kBlocksThatFillTheGpu * kBlockSize)
      owners *= 2;
  }

  Value build() {
    Values counts = {builder.index(owners)};
    for (unsigned loop : columnLoops)
      counts.push_back(sizes[loop]);
    Value threads = builder.productOf(counts);
    return builder.forEachBlock(
        builder.divideUp(threads, kBlockSize), kBlockSize, [&](Value block) {
          Value number =
              builder.add(builder.multiply(block, builder.index(kBlockSize)), builder.thread());
          builder.when(builder.within(number, threads, kBlockSize), [&] {
            Values own = builder.coordinates(number, counts);
            owner = own.front();
            Values point(code.stage.getParallelCount(), builder.index(0));
            for (auto [loop, index] : llvm::zip_equal(columnLoops, llvm::drop_begin(own)))
              point[loop] = index;
            visitUpdates(point);
          });
        });
  }

private:
  void visitUpdates(const Values &outer) {
    if (outer.size() == sizes.size())
      return update(outer);
    builder.loop(builder.index(0), sizes[outer.size()], builder.index(1), {},
                 [&](Value index, ValueRange) {
                   Values inner = outer;
                   inner.push_back(index);
                   visitUpdates(inner);
                   return Values();
                 });
  }

  void update(Values point) {
    // What only the update needs is dead here, and is read again by the thread that applies it.
    Values positions = code.computeTerms(
        point, code.readAll(code.inputs, point),
        llvm::map_to_vector(addresses, [](const Address &each) { return each.position; }));
    Value isInside, key = builder.index(0);
    for (auto [address, position] : llvm::zip_equal(addresses, positions)) {
      point[address.loop] = position;
      isInside = builder.both(isInside, builder.less(position, sizes[address.loop]));
      key = builder.add(key, position);
    }
    Value isOwn = builder.equal(builder.remainder(key, builder.index(owners)), owner);
    builder.when(builder.both(isInside, isOwn), [&] { code.updateInPlace(point); });
  }

  KernelBuilder &builder;
  StageCode code;
  const Values sizes;
  const SmallVector<Address> addresses;
  SmallVector<unsigned> columnLoops;
  int64_t owners = 1;
  Value owner;
};

} // namespace

Value buildScatterKernel(KernelState &state, host::StageOp stage) {
  return ScatterKernel(state, stage).build();
}

} // namespace mlir::strew::cuda
