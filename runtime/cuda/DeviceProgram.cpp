#include "runtime/cuda/DeviceProgram.h"

#include "runtime/cuda/HelperKernels.h"
#include "runtime/cuda/Schedule.h"
#include "runtime/cuda/Status.h"

#include <algorithm>
#include <array>
#include <variant>

namespace strew::cuda {
namespace {

constexpr int64_t kMostHelperBlocks = 1 << 20;

bool isDense(const abi::Buffer &buffer, const Shape &shape) {
  if (std::ranges::count(shape, 0) > 0)
    return true;
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0; stride *= shape[dim])
    if (shape[dim] > 1 && buffer.strides[dim] != stride)
      return false;
  return true;
}

/// A complex number is summed as two reals.
std::pair<ncclDataType_t, int64_t> reducedTypeOf(abi::ElementType type) {
  int64_t bytes = type.bytes() / (type.isComplex() ? 2 : 1);
  if (type.isInteger())
    return {bytes == 1 ? ncclInt8 : bytes == 4 ? ncclInt32 : ncclInt64, bytes};
  if (type == abi::kBF16)
    return {ncclBfloat16, bytes};
  return {bytes == 2 ? ncclFloat16 : bytes == 4 ? ncclFloat32 : ncclFloat64, bytes};
}

ncclRedOp_t reductionOf(Combiner combiner) {
  switch (combiner) {
  case Combiner::Sum:
    return ncclSum;
  case Combiner::Max:
    return ncclMax;
  case Combiner::Min:
    return ncclMin;
  case Combiner::Prod:
    return ncclProd;
  }
  return ncclSum;
}

} // namespace

/// Enqueues the steps of one collective's schedule.
class StepRunner {
public:
  const DeviceProgram &program;
  const runtime::Plan &plan;
  const abi::Buffer *sources;
  const abi::Buffer &target;
  cudaStream_t stream;

  absl::Status operator()(const Copy &copy) const {
    char *from = resolve(copy.from), *to = resolve(copy.to);
    if (copy.isContiguous())
      return from == to ? absl::OkStatus()
                        : STREW_CALL(cudaMemcpyAsync, to + copy.first, from + copy.first,
                                     copy.count, cudaMemcpyDeviceToDevice, stream);

    int64_t bits = reinterpret_cast<intptr_t>(from) | reinterpret_cast<intptr_t>(to) | copy.first |
                   copy.count | copy.batch.fromStride | copy.batch.toStride |
                   copy.dimensions[0].size | kWordSizes[0];
    for (const Copy::Dimension &dim : std::span(copy.dimensions).subspan(1))
      bits |= dim.fromStride | dim.toStride;
    int64_t word = bits & -bits;

    CopyParameters parameters{from,
                              to,
                              copy.first / word,
                              copy.count / word,
                              copy.batch.fromStride / word,
                              copy.batch.toStride / word};
    parameters.dimensions[0] = {copy.dimensions[0].size / word, 1, 1};
    for (size_t i = 1; i < copy.dimensions.size(); ++i) {
      auto [size, fromStride, toStride] = copy.dimensions[i];
      parameters.dimensions[i] = {size, fromStride / word, toStride / word};
    }
    return program.launchHelper(copyKernelName(word), parameters, copy.batch.size, stream);
  }

  absl::Status operator()(const Combine &combine) const {
    int64_t count = combine.bytes / plan.type.bytes();
    return program.launchHelper(combineKernelName({plan.transfer, plan.type}),
                                CombineParameters{resolve(combine.from), resolve(combine.to), count,
                                                  combine.pieces,
                                                  /*stride=*/count},
                                1, stream);
  }

  absl::Status operator()(const NativeCollective &call) const {
    return program.device.communicators.enqueue(
        groupOf(plan.transfer.axes, 0), [&](ncclComm_t comm) {
          char *from = resolve(call.from), *to = resolve(call.to);
          if (call.kind == CollectiveKind::AllGather)
            return STREW_CALL(ncclAllGather, from, to, call.bytes, ncclUint8, comm, stream);
          auto [type, bytes] = reducedTypeOf(plan.type);
          ncclRedOp_t op = reductionOf(plan.transfer.from.combiner().value_or(Combiner::Sum));
          if (call.kind == CollectiveKind::AllReduce)
            return STREW_CALL(ncclAllReduce, from, to, call.bytes / bytes, type, op, comm, stream);
          return STREW_CALL(ncclReduceScatter, from, to, call.bytes / bytes, type, op, comm,
                            stream);
        });
  }

  absl::Status operator()(const Messages &messages) const {
    return program.device.communicators.enqueue(
        groupOf(plan.transfer.axes, 0), [&](ncclComm_t comm) {
          STREW_RETURN_IF_ERROR(check(ncclGroupStart(), "ncclGroupStart"));
          // The group must be ended even after a failure.
          absl::Status status;
          for (auto [peer, address, bytes] : messages.sends)
            status.Update(
                STREW_CALL(ncclSend, resolve(address), bytes, ncclUint8, peer, comm, stream));
          for (auto [peer, address, bytes] : messages.receives)
            status.Update(
                STREW_CALL(ncclRecv, resolve(address), bytes, ncclUint8, peer, comm, stream));
          status.Update(check(ncclGroupEnd(), "ncclGroupEnd"));
          return status;
        });
  }

  char *resolve(Address address) const {
    void *base = address.buffer == Address::kStaging  ? program.staging
                 : address.buffer == Address::kTarget ? target.data
                                                      : sources[address.buffer].data;
    return static_cast<char *>(base) + address.offset;
  }
};

absl::Status DeviceProgram::launchHelper(const std::string &name, void **words, int64_t count,
                                         int64_t batches, cudaStream_t stream) const {
  auto kernel = kernelsByName.find(name);
  if (kernel == kernelsByName.end())
    return absl::InternalError("the program lacks the kernel " + name);
  int64_t blocks = std::min((count + kHelperBlockSize - 1) / kHelperBlockSize, kMostHelperBlocks);
  return STREW_CALL(cudaLaunchKernel, kernel->second, dim3(blocks, batches), dim3(kHelperBlockSize),
                    words, 0, stream);
}

absl::Status DeviceProgram::loadKernels() {
  for (const abi::Kernel &described : program.descriptor().kernels) {
    KernelLibrary &library = libraries[described.blob];
    if (!library)
      STREW_CHECK_CALL(cudaLibraryLoadData, library.madeOn(device),
                       program.blob(described.blob).data, nullptr, nullptr, 0, nullptr, nullptr, 0);
    cudaKernel_t loaded = nullptr;
    STREW_CHECK_CALL(cudaLibraryGetKernel, &loaded, library, described.name.c_str());
    // This loads the code now. CUDA would at the first launch, and may wait for a collective then.
    cudaFuncAttributes attributes;
    STREW_CHECK_CALL(cudaFuncGetAttributes, &attributes, loaded);
    kernels.push_back(loaded);
    kernelsByName[described.name] = loaded;
  }
  return absl::OkStatus();
}

absl::Status DeviceProgram::load() {
  STREW_RETURN_IF_ERROR(loadKernels());
  if (!program.descriptor().products.empty())
    STREW_RETURN_IF_ERROR(device.openBlas());
  for (const abi::Collective &collective : program.descriptor().collectives) {
    const Transfer &transfer = collective.transfer;
    if (!transfer.axes.empty())
      groups[groupOf(transfer.axes, 0)] = groupOf(transfer.axes, device.rank);
    if (stagingBound(collective, stagingLimit) > stagingSize)
      stagingSize =
          std::max(stagingSize, cuda::stagingBytes(collective, device.rank, stagingLimit));
  }
  return stagingSize > 0 ? STREW_CALL(cudaMalloc, staging.madeOn(device), stagingSize)
                         : absl::OkStatus();
}

bool DeviceProgram::isConnected() const {
  return std::ranges::all_of(
      groups, [&](const auto &group) { return device.communicators.contains(group.first); });
}

absl::Status DeviceProgram::connect() {
  for (const auto &[key, group] : groups)
    STREW_RETURN_IF_ERROR(device.communicators.connect(key, group));
  return absl::OkStatus();
}

absl::Status DeviceProgram::enqueueCollective(runtime::Plan &plan, const abi::Buffer *sources,
                                              const abi::Buffer &target,
                                              cudaStream_t stream) const {
  bool dense = isDense(target, plan.targetShape);
  for (size_t i = 0; i < plan.sourceShapes.size(); ++i)
    dense &= isDense(sources[i], plan.sourceShapes[i]);
  if (!dense)
    return absl::InternalError("a collective's buffer is not dense and row-major");
  if (!plan.attachment)
    plan.attachment = std::make_unique<Schedule>(plan, device.rank, stagingLimit);
  for (const Schedule::Step &step : static_cast<const Schedule &>(*plan.attachment).steps)
    STREW_RETURN_IF_ERROR(std::visit(StepRunner{*this, plan, sources, target, stream}, step));
  return absl::OkStatus();
}

} // namespace strew::cuda
