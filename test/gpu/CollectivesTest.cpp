// Random collectives through NCCL, against the oracle of the CPU runtime's tests.

#include "conversion/gpu/Assemble.h"
#include "conversion/gpu/Passes.h"
#include "conversion/gpu/kernels/HelperKernels.h"
#include "layout/Ownership.h"
#include "test/gpu/Gpus.h"
#include "test/runtime/RandomCollectives.h"

#include "mlir/IR/Builders.h"

#include <cstdlib>

namespace strew::test {
namespace {

using enum CollectiveKind;
using testing::Contains;
using testing::Key;
using testing::Not;
using testing::Pair;

mlir::Type toMlir(mlir::Builder &builder, abi::ElementType type) {
  if (type.isInteger())
    return builder.getIntegerType(type.bits);
  if (type.isComplex())
    return mlir::ComplexType::get(toMlir(builder, {.bits = type.bits / 2}));
  if (type.bits == 16)
    return type == abi::kBF16 ? builder.getBF16Type() : builder.getF16Type();
  return type.bits == 32 ? builder.getF32Type() : builder.getF64Type();
}

/// Lists the kernels that the descriptor's collectives need, and gives their image.
std::string compileHelperKernels(abi::Descriptor &descriptor) {
  mlir::DialectRegistry registry;
  mlir::strew::cuda::registerDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  context.loadAllAvailableDialects();
  mlir::OpBuilder builder(&context);
  mlir::OwningOpRef kernels =
      builder.create<mlir::gpu::GPUModuleOp>(builder.getUnknownLoc(), "kernels");
  for (const abi::Collective &collective : descriptor.collectives)
    mlir::strew::cuda::addHelperKernels(*kernels, collective, toMlir(builder, collective.type));
  for (auto kernel : kernels->getOps<mlir::gpu::GPUFuncOp>())
    descriptor.kernels.push_back({kernel.getName().str()});
  return mlir::strew::cuda::makeImage(*kernels, "").value_or("");
}

void copyElements(const Array &from, Array &to) {
  forEachIndex(from.shape, [&](const Shape &index) { to.set(index, from.get(index)); });
}

/// An array's dense copy on the device, until the call ends.
struct DeviceArray {
  DeviceArray(const Frame &frame, const Array &array) : dense(array.type, array.shape) {
    copyElements(array, dense);
    EXPECT_EQ(frame->allocate(frame.host, std::ssize(dense.bytes), &memory), 0);
    copy(frame, memory, dense.bytes.data(), abi::Direction::ToDevice);
  }

  abi::Buffer buffer() const { return {memory, dense.shape.data(), dense.strides.data()}; }

  void download(const Frame &frame, Array &array) {
    copy(frame, dense.bytes.data(), memory, abi::Direction::ToHost);
    copyElements(dense, array);
  }

  void copy(const Frame &frame, void *to, const void *from, abi::Direction direction) const {
    EXPECT_EQ(frame->copy(frame.host, to, from, std::ssize(dense.bytes),
                          static_cast<int64_t>(direction), 0),
              0);
  }

  Array dense;
  void *memory = nullptr;
};

/// The oracle's sums are exact, and NCCL rounds those of bf16 at every step.
std::vector<abi::Collective> exactCollectives(const Mesh &mesh) {
  std::vector<abi::Collective> collectives = randomCollectives(mesh, 200);
  for (abi::Collective &collective : collectives)
    if (collective.type == abi::kBF16 && collective.transfer.from.combiner() == Combiner::Sum)
      collective.type = abi::kF16;
  return collectives;
}

class CollectivesTest : public GpuTest {
protected:
  void TearDown() override {
    unsetenv("STREW_CUDA_STAGING_BYTES");
    GpuTest::TearDown();
  }

  /// Gives how often each entry point was called.
  static std::map<std::string, int64_t> check(const Mesh &mesh,
                                              const std::vector<abi::Collective> &collectives) {
    FakeLibrary library(mesh);
    library.descriptor.target = abi::Target::Cuda;
    library.descriptor.collectives = collectives;
    const std::string image = compileHelperKernels(library.descriptor);
    library.blobs = {{image.data(), std::ssize(image)}};
    library.run = [&](const Frame &frame) {
      for (int64_t index = 0; index < std::ssize(collectives); ++index)
        if (abi::Status status = perform(frame, mesh, index, collectives[index]))
          return status;
      return 0;
    };
    sim::takeCallCounts();
    const ContextHandle context = open(optionsFor(mesh.rankCount()));
    const CallHandle call = makeCall(context.get(), library);
    EXPECT_EQ(fromC(strew_call_launch(call.get())), absl::OkStatus());
    EXPECT_EQ(fromC(strew_call_wait(call.get())), absl::OkStatus());
    return sim::takeCallCounts();
  }

  static abi::Status perform(const Frame &frame, const Mesh &mesh, int64_t index,
                             const abi::Collective &collective) {
    Trial trial(collective, frame.host->rank, index);
    std::vector<DeviceArray> arrays;
    for (const Array &source : trial.sources)
      arrays.emplace_back(frame, source);
    if (&trial.target() != &trial.sources.front())
      arrays.emplace_back(frame, trial.target());
    std::vector<abi::Buffer> buffers;
    for (const DeviceArray &array : arrays)
      buffers.push_back(array.buffer());
    if (abi::Status status =
            frame->collective(frame.host, index, nullptr, buffers.data(), &buffers.back(), 0))
      return status;
    arrays.back().download(frame, trial.target());
    const Transfer &transfer = collective.transfer;
    EXPECT_EQ(trial.wrongElements(), 0)
        << "rank " << frame.host->rank << ", " << toString(transfer.kind) << " " << index << " of "
        << testing::PrintToString(transfer.shape) << toString(collective.type) << " from "
        << toString(transfer.from, mesh) << " to " << toString(transfer.to, mesh);
    return 0;
  }

  const Mesh four{{"x"}, {4}};
  const Axes all{four.axis(0)};
  const Sharding partial{{Placement::partial(four.axis(0), Combiner::Sum)}};
  Sharding shard(int dim) const { return {{Placement::shard(four.axis(0), dim)}}; }
};

TEST_F(CollectivesTest, Random) {
  for (const Mesh &mesh : {four, Mesh{{"x", "y"}, {2, 3}}, Mesh{{"x", "y", "z"}, {2, 2, 2}}})
    check(mesh, exactCollectives(mesh));
}

TEST_F(CollectivesTest, RandomInManyRounds) {
  setenv("STREW_CUDA_STAGING_BYTES", "1", 1);
  for (const Mesh &mesh : {Mesh{{"x"}, {3}}, Mesh{{"x", "y"}, {2, 2}}})
    check(mesh, exactCollectives(mesh));
}

TEST_F(CollectivesTest, ManyDimensions) {
  const Mesh mesh{{"a", "b", "c"}, {2, 2, 2}};
  Sharding from;
  for (int axis = 0; axis < 3; ++axis) {
    Placement cut = Placement::shard(mesh.axis(axis), axis + 1);
    cut.groups = 3;
    from.add(cut);
  }
  check(mesh,
        {{Transfer::of(AllGather, from.shardAxes(), from, {}, Shape{2, 12, 12, 12}), abi::kI8}});
}

TEST_F(CollectivesTest, EvenRowsGoStraightToNccl) {
  const Shape shape{8, 6};
  auto calls =
      check(four, {{Transfer::of(AllReduce, all, partial, {}, shape), abi::kF32},
                   {Transfer::of(AllGather, all, shard(0), {}, shape), abi::kI16},
                   {Transfer::of(ReduceScatter, all, partial, shard(0), shape), abi::kF64}});
  for (const char *name : {"ncclAllReduce", "ncclAllGather", "ncclReduceScatter", "ncclCommSplit"})
    EXPECT_THAT(calls, Contains(Pair(name, 4)));
  EXPECT_THAT(calls, Not(Contains(Key("cudaLaunchKernel"))));
}

TEST_F(CollectivesTest, ColumnsTakeOneLaunchToPack) {
  const Shape shape{6, 8};
  auto calls =
      check(four, {{Transfer::of(AllGather, all, shard(1), {}, shape), abi::kF32},
                   {Transfer::of(ReduceScatter, all, partial, shard(1), shape), abi::kF32}});
  EXPECT_THAT(calls, Contains(Pair("cudaLaunchKernel", 2 * 4)));
  EXPECT_THAT(calls, Not(Contains(Key("ncclSend"))));
}

} // namespace
} // namespace strew::test
