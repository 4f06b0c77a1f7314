#include "conversion/host/Passes.h"
#include "conversion/host/Sizes.h"
#include "conversion/ir/Signature.h"
#include "conversion/library/Library.h"
#include "dialect/LocalProgram.h"
#include "runtime/Abi.h"
#include "support/DeadOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::strew {

namespace abi = ::strew::abi;
using host::View;

namespace {

/// The parameters of `abi::EntryCode`'s functions and of `abi::Task`.
enum Parameter : uint8_t { Sizes = 1, Arguments = 2, Results = 3, Workspace = 4, Answer = 2 };
enum TaskParameter : uint8_t { Closure = 1, Begin = 2, End = 3 };

/// Copies views and constants into the region, and adds an argument for each other value that it
/// uses. Returns those values.
SmallVector<Value> isolate(Region &region) {
  llvm::SetVector<Value> used;
  getUsedValuesDefinedAbove(region, used);
  SmallVector<Value> captured;
  // A view's operands join the list.
  for (size_t next = 0; next < used.size(); ++next) {
    Value value = used[next];
    if (auto view = value.getDefiningOp<host::ViewOp>()) {
      used.insert_range(view->getOperands());
      replaceAllUsesInRegionWith(value, OpBuilder(region).clone(*view)->getResult(0), region);
    }
  }
  for (Value value : used) {
    if (auto constant = value.getDefiningOp<arith::ConstantOp>()) {
      replaceAllUsesInRegionWith(value, OpBuilder(region).clone(*constant)->getResult(0), region);
    } else if (!isa<host::ViewType>(value.getType())) {
      captured.push_back(value);
      replaceAllUsesInRegionWith(value, region.addArgument(value.getType(), value.getLoc()),
                                 region);
    }
  }
  return captured;
}

/// Thousands of pointers that live from the start would make register allocation quadratic.
void sinkBuffers(host::EntryOp entry) {
  DenseSet<Operation *> placed;
  for (Operation &op : *entry.getBody()) {
    op.walk([&](Operation *user) {
      for (Value operand : user->getOperands()) {
        Operation *buffer = operand.getDefiningOp();
        if (isa_and_nonnull<host::ArgumentOp, host::ResultOp>(buffer) &&
            placed.insert(buffer).second)
          buffer->moveBefore(&op);
      }
    });
  }
}

class EntryLowering {
public:
  EntryLowering(host::EntryOp entry, abi::Entry described, AbiBuilder &builder, LowerOp lowerOp)
      : entry(entry), described(std::move(described)), builder(builder), lowerOp(lowerOp),
        pointer(host::pointerType(entry.getContext())) {}

  LogicalResult run(SmallVectorImpl<AbiBuilder::EntryFunctions> &code) {
    auto terminator = cast<host::ReturnOp>(entry.getBody()->getTerminator());
    func::FuncOp resultSizes = createQuery("result_sizes", terminator.getSizes());
    if (!resultSizes)
      return emitError(terminator.getLoc())
             << "a result's size depends on data, but the caller must know it before the call";
    resultSizes.walk(
        [&](host::ScalarArgumentOp op) { described.arguments[op.getNumber()].isSize = true; });
    builder.setInsertionPoint(terminator);
    Value bytes = builder.create<arith::ConstantIndexOp>(0);
    for (host::WorkspaceOp workspace : entry.getOps<host::WorkspaceOp>())
      bytes = workspace.getBytes();
    func::FuncOp workspaceSize = createQuery("workspace_size", bytes);
    func::FuncOp preparation = createFunction("prepare", {pointer, pointer});
    entry.walk([&](host::OfferOp op) { builder.callOffers(op); });

    terminator.erase();
    sinkBuffers(entry);
    func::FuncOp body = createFunction("run", SmallVector<Type>(5, pointer));
    body.front().getOperations().splice(body.front().begin(), entry.getBody()->getOperations());
    pending.assign({body, resultSizes, workspaceSize, preparation});
    func::FuncOp resumption;
    if (auto pauses = body.getOps<host::PauseOp>(); !pauses.empty()) {
      resumption = pending.emplace_back(createFunction("resume", body.getArgumentTypes()));
      moveAfterPause(builder, *pauses.begin(), resumption);
    }
    // Before the routines that they look at are lowered, but in the function whose stack they use.
    for (func::FuncOp each : pending)
      each.walk([&](host::OfferOp op) { lowerOffer(op); });
    code.push_back({body, resultSizes, workspaceSize, preparation, resumption});
    while (!pending.empty()) {
      function = pending.pop_back_val();
      isQuery = function == resultSizes || function == workspaceSize;
      if (failed(lowerFunction()))
        return failure();
    }
    markIterations(body);
    if (resumption)
      markIterations(resumption);
    auto limit = entry->getAttrOfType<IntegerAttr>(kEntryMemoryLimitAttr);
    builder.descriptor.memoryLimits.push_back(limit ? limit.getInt() : abi::kNoMemoryLimit);
    builder.descriptor.entries.push_back(described);
    entry.erase();
    return success();
  }

private:
  void markIterations(func::FuncOp body) {
    body.walk([&](LoopLikeOpInterface loop) {
      builder.setInsertionPointToStart(&loop.getLoopRegions().front()->front());
      builder.callService(offsetof(abi::Services, beginIteration), {});
    });
  }

  /// It returns success, and the builder is left before that.
  func::FuncOp createFunction(const Twine &role, TypeRange parameters) {
    builder.setLoc(entry.getLoc());
    builder.setInsertionPoint(entry);
    auto created =
        builder.create<func::FuncOp>(("strew." + entry.getSymName() + "." + role).str(),
                                     builder.getFunctionType(parameters, builder.getI32Type()));
    // It only strings calls together, and may be very long.
    created->setAttr("passthrough", builder.getStrArrayAttr({"noinline", "optnone"}));
    builder.setInsertionPointToEnd(created.addEntryBlock());
    Value zero = builder.create<arith::ConstantIntOp>(0, 32);
    builder.create<func::ReturnOp>(zero);
    builder.setInsertionPointToStart(&created.front());
    return created;
  }

  func::FuncOp createQuery(StringRef role, ValueRange answers) {
    func::FuncOp query = createFunction(role, SmallVector<Type>(3, pointer));
    SizeHoister hoister(builder, /*isForResults=*/true);
    for (auto [position, answer] : llvm::enumerate(answers)) {
      Value value = hoister.exact(answer);
      if (!value)
        return {};
      storeElement(builder, value, builder.field(query.getArgument(Answer), 8 * position));
    }
    // The caller allocates the results before the call, so a wrong size must be refused here.
    if (role == "result_sizes" && !answers.empty())
      hoister.repeatAssertions(*entry.getBody());
    removeDeadOps(query);
    return query;
  }

  void lowerOffer(host::OfferOp op) {
    builder.setInsertionPoint(op);
    builder.setLoc(op.getLoc());
    Value accepted = builder.callOffers(op);
    if (op.getCondition())
      accepted = builder.create<arith::AndIOp>(accepted, op.getCondition());
    op.replaceAllUsesWith(accepted);
    op.erase();
  }

  LogicalResult lowerFunction() {
    SmallVector<Operation *> ops;
    function.walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (!isa<host::CheckOp>(op))
        ops.push_back(op);
      return isa<host::ParallelOp>(op) ? WalkResult::skip() : WalkResult::advance();
    });
    // Users first, so that the target sees the views and buffers of each op as they were.
    for (Operation *op : llvm::reverse(ArrayRef(ops).drop_front())) {
      builder.setInsertionPoint(op);
      builder.setLoc(op->getLoc());
      if (!lowerOp(builder, op)) {
        if (!isa<host::HostDialect>(op->getDialect()) && !isa<cf::AssertOp>(op))
          continue;
        if (failed(lower(op)))
          return failure();
      }
      op->erase();
    }
    return success();
  }

  Value bufferData(Parameter list, uint64_t number) {
    return builder.loadField(function.getArgument(list),
                             number * sizeof(abi::Buffer) + offsetof(abi::Buffer, data), pointer);
  }

  /// The entry of `sizes` for a dimension of an argument, or for its value.
  Value loadSize(uint64_t number, uint64_t dim, Type type) {
    auto countDynamic = [](ArrayRef<int64_t> shape) {
      return llvm::count(shape, ::strew::kDynamic);
    };
    while (firstSizes.size() <= number) {
      const abi::Tensor &earlier = described.arguments[firstSizes.size() - 1];
      firstSizes.push_back(firstSizes.back() + countDynamic(earlier.shape) + earlier.isSize);
    }
    size_t position = firstSizes[number] +
                      countDynamic(ArrayRef(described.arguments[number].shape).take_front(dim));
    return builder.loadField(function.getArgument(Sizes), 8 * position, type);
  }

  Value loadHost(size_t offset) {
    return builder.loadField(builder.host(), offset, builder.getIndexType());
  }

  /// Calls a service that gives a pointer through its last parameter.
  Value askFor(size_t service, Value argument) {
    Value answer = builder.scratch(sizeof(void *));
    builder.callService(service, {argument, answer});
    return builder.loadField(answer, 0, pointer);
  }

  Value lowerConstant(host::ConstantOp op) {
    std::string storage;
    FailureOr<StringRef> data = constantBytes(op, storage);
    if (failed(data))
      return {};
    auto sharding = dyn_cast_if_present<ShardingAttr>(op.getShardingAttr());
    if (builder.descriptor.target == abi::Target::Cpu && !sharding)
      return builder.bytes(*data);
    abi::Constant constant{{}, builder.addBlob(*data)};
    constant.tensor.type = constant.tensor.localType =
        toElementType(op.getValue().getElementType());
    constant.tensor.shape = op.getValue().getShapedType().getShape();
    if (sharding)
      constant.tensor.sharding = sharding.resolve(builder.descriptor.mesh, constant.tensor.shape);
    builder.descriptor.constants.push_back(std::move(constant));
    return askFor(offsetof(abi::Services, constant),
                  builder.word(std::ssize(builder.descriptor.constants) - 1));
  }

  Value lowerValue(Operation *op) {
    return TypeSwitch<Operation *, Value>(op)
        .Case([&](host::ArgumentOp op) { return bufferData(Arguments, op.getNumber()); })
        .Case([&](host::ResultOp op) { return bufferData(Results, op.getNumber()); })
        .Case([&](host::WorkspaceOp) { return function.getArgument(Workspace); })
        .Case([&](host::GlobalSizeOp op) {
          return loadSize(op.getNumber(), op.getDim(), op.getType());
        })
        .Case([&](host::RankOp) { return loadHost(offsetof(abi::Host, rank)); })
        .Case([&](host::WorkerCountOp) { return loadHost(offsetof(abi::Host, workerCount)); })
        .Case([&](host::ConstantOp op) { return lowerConstant(op); })
        .Case([&](host::ScalarArgumentOp op) {
          return isQuery
                     ? loadSize(op.getNumber(), 0, op.getType())
                     : loadElement(builder, op.getType(), bufferData(Arguments, op.getNumber()));
        })
        .Case([&](host::AdvanceOp op) {
          return addressOf(builder, {op.getBase(), builder.getI8Type(), op.getBytes(), {}, {}});
        })
        .Case([&](host::AllocOp op) {
          return askFor(offsetof(abi::Services, allocate), builder.word(op.getBytes()));
        })
        .Case([&](host::LoadOp op) {
          return loadElement(builder, op.getType(),
                             addressOf(builder, View::of(op.getView()), op.getIndices()));
        })
        .Default([&](Operation *) {
          op->emitOpError("cannot be lowered for this target");
          return Value();
        });
  }

  LogicalResult lower(Operation *op) {
    LogicalResult result = success();
    TypeSwitch<Operation *>(op)
        .Case<host::ViewOp, host::BarrierOp>([](auto) {})
        .Case([&](cf::AssertOp op) { builder.callAssert(op); })
        .Case<host::ProductOp, host::FusedProductOp>([&](auto op) { builder.callProduct(op); })
        .Case([&](host::RoutineOp op) { builder.callRoutine(op); })
        .Case([&](host::CollectiveOp op) { builder.callCollective(op); })
        .Case([&](host::ExternalOp op) { builder.callExternal(op); })
        .Case([&](host::ParallelOp op) { outlineTask(op); })
        .Case([&](host::FreeOp op) {
          builder.callService(offsetof(abi::Services, free), op.getPointer());
        })
        .Case([&](host::CountFlopsOp op) {
          builder.callService(offsetof(abi::Services, countFlops), builder.word(op.getFlops()));
        })
        .Case([&](host::ScalarResultOp op) {
          storeElement(builder, op.getValue(), bufferData(Results, op.getNumber()));
        })
        .Default([&](Operation *) {
          Value value = lowerValue(op);
          result = success(bool(value));
          if (value)
            op->getResult(0).replaceAllUsesWith(value);
        });
    return result;
  }

  void outlineTask(host::ParallelOp op) {
    IRRewriter rewriter(op.getContext());
    SmallVector<Value> captured = isolate(op.getBodyRegion());
    Type word = builder.getI64Type();
    func::FuncOp task =
        createFunction("task." + Twine(tasks.size()), {pointer, pointer, word, word});
    auto index = [&](TaskParameter parameter) -> Value {
      return builder.create<arith::IndexCastOp>(builder.getIndexType(),
                                                task.getArgument(parameter));
    };
    SmallVector<Value> arguments = {index(Begin), index(End),
                                    loadHost(offsetof(abi::Host, worker))};
    for (auto [value, offset] :
         llvm::zip(captured, AbiBuilder::wordOffsets(ValueRange(captured).getTypes())))
      arguments.push_back(builder.loadField(task.getArgument(Closure), offset, value.getType()));
    rewriter.inlineBlockBefore(op.getBody(), builder.getBlock(), builder.getInsertionPoint(),
                               arguments);
    auto [known, isNew] = tasks.try_emplace(structureOf(task), task);
    if (isNew)
      pending.push_back(task);
    else
      std::exchange(task, known->second).erase();

    builder.setInsertionPoint(op);
    builder.callService(offsetof(abi::Services, parallelFor),
                        {builder.word(op.getCount()),
                         builder.functionPointer(task.getSymNameAttr(), task.getFunctionType()),
                         builder.words(captured)});
  }

  host::EntryOp entry;
  abi::Entry described;
  AbiBuilder &builder;
  LowerOp lowerOp;
  Type pointer;
  SmallVector<func::FuncOp> pending;
  func::FuncOp function;
  bool isQuery = false;
  /// Where each argument's entries of `sizes` start, as far as that has been needed.
  SmallVector<size_t> firstSizes = {0};
  llvm::StringMap<func::FuncOp> tasks;
};

} // namespace

LogicalResult lowerEntries(ModuleOp module, AbiBuilder &builder, LowerOp lowerOp) {
  SmallVector<AbiBuilder::EntryFunctions> code;
  for (host::EntryOp entry : llvm::to_vector(module.getOps<host::EntryOp>())) {
    Mesh mesh = getMesh(entry, entry.getMeshAttr());
    if (!code.empty() && mesh != builder.descriptor.mesh)
      return emitError(entry.getLoc()) << "all functions of a library must use the same mesh";
    builder.descriptor.mesh = mesh;
    FailureOr<abi::Entry> described = describeEntry(entry, builder.descriptor.target);
    if (failed(described) || failed(EntryLowering(entry, *described, builder, lowerOp).run(code)))
      return failure();
  }
  for (MeshOp mesh : llvm::make_early_inc_range(module.getOps<MeshOp>()))
    mesh.erase();
  builder.setLoc(module.getLoc());
  builder.defineLibrary(code);
  return success();
}

} // namespace mlir::strew
