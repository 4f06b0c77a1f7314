// Lowers tokens to streams and events, and launches to the runtime's services.

#include "conversion/gpu/Assemble.h"
#include "conversion/gpu/Ops.h"
#include "conversion/gpu/Passes.h"
#include "conversion/library/Library.h"
#include "runtime/Abi.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cstddef>

namespace mlir::strew::cuda {
namespace {

namespace abi = ::strew::abi;
using abi::Services;

constexpr int64_t kCallerStream = 0;
constexpr int64_t kCollectiveStream = 1;
/// Waited for as soon as it is recorded, so all collectives can share it.
constexpr int64_t kForkEvent = 0;

class HostLowering {
public:
  explicit HostLowering(ModuleOp module) : module(module), builder(module) {}

  LogicalResult run(StringRef chip) {
    builder.descriptor.target = abi::Target::Cuda;
    if (auto messages = module->getAttrOfType<ArrayAttr>(kAssertionsAttr))
      for (StringRef message : messages.getAsValueRange<StringAttr>())
        builder.descriptor.assertions.emplace_back(message);
    for (auto kernels : llvm::make_early_inc_range(module.getOps<gpu::GPUModuleOp>()))
      if (failed(embed(kernels, chip)))
        return failure();
    module->removeAttr(kAssertionsAttr);
    module->removeAttr(gpu::GPUDialect::getContainerModuleAttrName());
    if (failed(
            lowerEntries(module, builder, [&](AbiBuilder &, Operation *op) { return lower(op); })))
      return failure();
    return lowerToLlvmDialect(module);
  }

private:
  LogicalResult embed(gpu::GPUModuleOp kernels, StringRef chip) {
    auto names = llvm::map_to_vector(kernels.getOps<gpu::GPUFuncOp>(),
                                     [](gpu::GPUFuncOp kernel) { return kernel.getNameAttr(); });
    FailureOr<std::string> image = makeImage(kernels, chip);
    if (failed(image))
      return failure();
    int64_t blob = builder.addBlob(*image);
    for (StringAttr name : names) {
      kernelNumbers[name] = std::ssize(builder.descriptor.kernels);
      builder.descriptor.kernels.push_back({name.str(), blob});
    }
    kernels.erase();
    return success();
  }

  bool lower(Operation *op) {
    bool isOurs = true;
    TypeSwitch<Operation *>(op)
        .Case([&](gpu::LaunchFuncOp launch) { lowerLaunch(launch); })
        .Case([&](gpu::WaitOp wait) { lowerJoin(wait); })
        .Case([&](host::CollectiveOp collective) { lowerCollective(collective); })
        .Case(
            [&](host::LoadOp load) { lowerLoad(load, load.getIndices(), abi::Direction::ToHost); })
        .Case([&](host::PeekOp peek) { lowerLoad(peek, {}, abi::Direction::Peek); })
        .Case<host::ProductOp, host::FusedProductOp>(
            [&](auto product) { builder.callProduct(product, product->hasAttr(kTf32Attr)); })
        .Case<CublasOp, CudnnOp, NcclOp>([&](auto call) {
          call->getBlock()->getOperations().splice(call->getIterator(),
                                                   call.getBody()->getOperations());
        })
        .Case([&](FailureFlagOp flag) {
          Value answer = builder.scratch(sizeof(void *));
          builder.callService(offsetof(Services, failureFlag), answer);
          flag.replaceAllUsesWith(builder.loadField(answer, 0, flag.getType()));
        })
        .Default([&](Operation *) { isOurs = false; });
    return isOurs;
  }

  void lowerLaunch(gpu::LaunchFuncOp launch) {
    ValueRange arguments = launch.getKernelOperands();
    Value memory = builder.words(arguments);
    SmallVector<int64_t> offsets = AbiBuilder::wordOffsets(arguments.getTypes());
    auto addresses = llvm::map_to_vector(ArrayRef(offsets).drop_back(), [&](int64_t offset) {
      return builder.field(memory, offset);
    });
    gpu::KernelDim3 grid = launch.getGridSizeOperandValues();
    gpu::KernelDim3 block = launch.getBlockSizeOperandValues();
    Value dimensions = builder.indexArray({grid.x, grid.y, grid.z, block.x, block.y, block.z});
    builder.callService(offsetof(Services, launch),
                        {builder.word(kernelNumbers.at(launch.getKernelName())), dimensions,
                         builder.word(int64_t{0}), builder.words(addresses),
                         builder.word(kCallerStream)});
  }

  int64_t endEventOf(NcclOp call) {
    int64_t event = endEvents.try_emplace(call, kForkEvent + 1 + endEvents.size()).first->second;
    builder.descriptor.streamCount = 2;
    builder.descriptor.eventCount = std::max(builder.descriptor.eventCount, event + 1);
    return event;
  }

  void callWithEvent(size_t service, int64_t event, int64_t stream) {
    builder.callService(service, {builder.word(event), builder.word(stream)});
  }

  void lowerJoin(gpu::WaitOp wait) {
    for (Value token : wait.getAsyncDependencies())
      if (auto call = token.getDefiningOp<NcclOp>())
        callWithEvent(offsetof(Services, waitEvent), endEventOf(call), kCallerStream);
  }

  void lowerCollective(host::CollectiveOp collective) {
    auto call = dyn_cast<NcclOp>(collective->getParentOp());
    if (!call)
      return builder.callCollective(collective, kCallerStream);
    callWithEvent(offsetof(Services, recordEvent), kForkEvent, kCallerStream);
    callWithEvent(offsetof(Services, waitEvent), kForkEvent, kCollectiveStream);
    builder.callCollective(collective, kCollectiveStream);
    callWithEvent(offsetof(Services, recordEvent), endEventOf(call), kCollectiveStream);
  }

  /// The one place where the host waits for the device.
  void lowerLoad(Operation *load, ValueRange indices, abi::Direction direction) {
    Value result = load->getResult(0);
    int64_t bytes = host::byteSize(result.getType());
    Value answer = builder.scratch(bytes);
    builder.callService(offsetof(Services, copy),
                        {answer, addressOf(builder, host::View::of(load->getOperand(0)), indices),
                         builder.word(bytes), builder.word(static_cast<int64_t>(direction)),
                         builder.word(kCallerStream)});
    result.replaceAllUsesWith(loadElement(builder, result.getType(), answer));
  }

  ModuleOp module;
  AbiBuilder builder;
  DenseMap<StringAttr, int64_t> kernelNumbers;
  DenseMap<Operation *, int64_t> endEvents;
};

} // namespace

LogicalResult convertToLibrary(ModuleOp module, StringRef chip) {
  return failed(checkChip(module.getLoc(), chip)) ? failure() : HostLowering(module).run(chip);
}

} // namespace mlir::strew::cuda
