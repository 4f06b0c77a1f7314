// A chain ends in a product whose lhs is a temporary, and holds all the ops that make it. Its
// temporaries are dense with the same number of rows, and each op, however it factors that number
// into loops, touches row i of each only while it works on row i. So all can run on a tile of rows
// at a time, and the temporaries shrink to a tile for each thread.

#include "conversion/cpu/MaskedColumns.h"
#include "conversion/cpu/Masks.h"
#include "conversion/cpu/Passes.h"
#include "conversion/cpu/Threads.h"
#include "conversion/ir/Accesses.h"
#include "conversion/ir/Loops.h"
#include "conversion/ir/Strides.h"
#include "support/DeadOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

#include <numeric>

namespace mlir::strew {

using host::KernelOp;
using host::ProductOp;
using host::StageOp;
using host::View;

namespace {

/// A tile should stay in the second-level cache, but each packs the right-hand sides again.
constexpr double kTileBytes = 256 << 10;
constexpr int64_t kFewestRows = 48;
/// The lower a tile, the more columns a causal mask hides in all of its rows.
constexpr int64_t kMostMaskedRows = 64;
/// Wider products gain more from whole operands than from a cached intermediate.
constexpr double kWidestHead = 256;
constexpr size_t kMostMembers = 12;

struct Member {
  Operation *op;
  /// The loops that count rows, innermost first, and their sizes.
  SmallVector<unsigned> loops;
  Indices sizes;
};

SmallVector<Value> viewsOf(Operation *op) {
  auto kernel = dyn_cast<KernelOp>(op);
  if (!kernel)
    return op->getOperands();
  SmallVector<Value> views;
  for (StageOp stage : kernel.getOps<StageOp>())
    llvm::append_range(views, stage.getViews());
  return views;
}

class Chain {
public:
  explicit Chain(ProductOp last) : last(last), scores(View::of(last.getLhs())) {
    rows.assign(scores.sizes.begin(), scores.sizes.end() - 1);
  }

  bool match() {
    return isWorthTiling() && collect() && canSink() &&
           llvm::all_of(members, [&](Member &member) { return findRowLoops(member); }) && findRun();
  }

  void rewrite();

private:
  double rowBytes() const { return estimate(scores.sizes.back()) * host::byteSize(scores.element); }

  bool isWorthTiling() {
    double head = estimate(View::of(last.getTarget()).sizes.back());
    return head <= kWidestHead && 2 * head <= estimate(scores.sizes.back()) &&
           estimate(rows) >= 4 * kFewestRows && estimate(rows) * rowBytes() >= 4 * kTileBytes;
  }

  /// The members that use a buffer, if all its users could be members.
  std::optional<SmallVector<Operation *>> usersOf(Value buffer) {
    // One from outside a loop may carry a value to the next iteration.
    if (!buffer.getDefiningOp<host::AllocOp>() || buffer.getParentBlock() != last->getBlock())
      return std::nullopt;
    SmallVector<Operation *> users;
    for (Operation *view : buffer.getUsers()) {
      if (!isa<host::ViewOp>(view))
        return std::nullopt;
      for (OpOperand &use : view->getUses()) {
        Operation *user = use.getOwner();
        if (isa<StageOp>(user))
          user = user->getParentOp();
        else if (!isa<ProductOp>(user) || use.getOperandNumber() != (user == last ? 0 : 2))
          return std::nullopt;
        if (user->getBlock() != last->getBlock() || last->isBeforeInBlock(user))
          return std::nullopt;
        users.push_back(user);
      }
    }
    return users;
  }

  /// Whether the buffer has an element for each score or for each row.
  bool hasRows(const View &view) {
    auto alloc = view.base.getDefiningOp<host::AllocOp>();
    auto holds = [&](Indices factors) {
      factors.push_back(getAsIndexOpFoldResult(last.getContext(), host::byteSize(view.element)));
      return areEqualProducts(factors, OpFoldResult(alloc.getBytes()));
    };
    return alloc && (holds(scores.sizes) || holds(rows));
  }

  bool collect() {
    llvm::SetVector<Operation *> ops;
    auto absorb = [&](const View &view) {
      if (temporaries.contains(view.base) || !hasRows(view))
        return;
      if (std::optional<SmallVector<Operation *>> users = usersOf(view.base)) {
        temporaries.insert({view.base, {}});
        ops.insert_range(*users);
      }
    };
    absorb(scores);
    for (size_t next = 0; next < ops.size() && ops.size() <= kMostMembers; ++next)
      if (isa<KernelOp>(ops[next]))
        for (Value view : viewsOf(ops[next]))
          absorb(View::of(view));

    auto sorted = ops.takeVector();
    llvm::sort(sorted, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    for (Operation *op : sorted)
      members.push_back({op});
    auto products = llvm::make_filter_range(sorted, llvm::IsaPred<ProductOp>);
    return sorted.size() <= kMostMembers && llvm::range_size(products) > 1 &&
           llvm::all_of(products, [&](Operation *op) {
             return op == last || estimate(View::of(op->getOperand(0)).sizes.back()) <= kWidestHead;
           });
  }

  /// Whether members may run at the last one's place, and interleaved.
  bool canSink() {
    SmallVector<Accesses> earlier;
    const Member *member = members.begin();
    for (Operation *op = member->op; member != members.end(); op = op->getNextNode()) {
      // Work may wait until after an assertion.
      if (isa<cf::AssertOp>(op))
        continue;
      Accesses own(op);
      for (Value buffer : llvm::make_first_range(temporaries))
        own.ignore(buffer);
      if (llvm::any_of(earlier, [&](const Accesses &each) { return each.conflictsWith(own); }))
        return false;
      if (op == member->op) {
        earlier.push_back(own);
        ++member;
      }
    }
    return true;
  }

  bool findRowLoops(Member &member) {
    SmallVector<View> views;
    for (Value view : viewsOf(member.op))
      if (temporaries.contains(host::rootOf(view)))
        views.push_back(View::of(view));
    const View &model = views.front();
    size_t count = model.sizes.size() - 1;
    if (auto kernel = dyn_cast<KernelOp>(member.op)) {
      StageOp stage = *kernel.getOps<StageOp>().begin();
      count = kernel.getRows() ? kernel.getRows() : stage.getParallelCount();
      while (count > 0 && !areEqualProducts(ArrayRef(model.sizes).take_front(count), rows))
        --count;
    }
    if (count == 0 || !areEqualProducts(ArrayRef(model.sizes).take_front(count), rows))
      return false;
    member.loops = llvm::to_vector(llvm::reverse(llvm::seq<unsigned>(count)));
    llvm::stable_sort(member.loops, [&](unsigned a, unsigned b) {
      return estimate(model.strides[a]) < estimate(model.strides[b]);
    });
    member.sizes = selectDimensions(model, member.loops).sizes;
    if (isa<ProductOp>(member.op) && member.loops.front() != count - 1)
      return false;

    return llvm::all_of(views, [&](const View &view) {
      auto moving = llvm::to_vector(llvm::reverse(member.loops));
      for (unsigned loop : llvm::seq<unsigned>(count, view.sizes.size()))
        if (!isZeroInteger(view.strides[loop]))
          moving.push_back(loop);
      Temporary own{view.strides[member.loops.front()], view.element};
      Temporary &known = temporaries[view.base];
      if (!known.element)
        known = own;
      return isZeroInteger(view.offset) && isDense(selectDimensions(view, moving)) &&
             known.element == own.element && areEqual(known.rowStride, own.rowStride);
    });
  }

  /// Finds a number of rows that divides every member's innermost row loop.
  bool findRun() {
    Indices innermost =
        llvm::map_to_vector(members, [](Member &each) { return each.sizes.front(); });
    if (std::optional<SmallVector<int64_t>> numbers = getConstantIntValues(innermost)) {
      int64_t common =
          std::reduce(numbers->begin(), numbers->end(), int64_t{0}, std::gcd<int64_t, int64_t>);
      run = getAsIndexOpFoldResult(last.getContext(), common);
      return common >= kFewestRows / 2;
    }
    run = *llvm::min_element(
        innermost, [](OpFoldResult a, OpFoldResult b) { return estimate(a) < estimate(b); });
    return llvm::all_of(innermost, [&](OpFoldResult size) {
      auto ratio = static_cast<int64_t>(estimate(size) / estimate(run));
      return areEqualProducts(size, {run, getAsIndexOpFoldResult(last.getContext(), ratio)});
    });
  }

  bool isMasked() const {
    return llvm::any_of(members, [](const Member &member) {
      auto kernel = dyn_cast<KernelOp>(member.op);
      return kernel && llvm::any_of(kernel.getOps<StageOp>(),
                                    [](StageOp stage) { return findMask(stage).has_value(); });
    });
  }

  int64_t tileRows() const {
    auto most = std::max(static_cast<int64_t>(kTileBytes / rowBytes()), kFewestRows);
    if (isMasked())
      most = std::min(most, kMostMaskedRows);
    std::optional<int64_t> known = getConstantIntValue(run);
    return known ? llvm::divideCeil(*known, llvm::divideCeil(*known, most)) : kFewestRows;
  }

  void restrictMember(ImplicitLocOpBuilder &builder, const Member &member, Value firstRow,
                      OpFoldResult rowCount);

  struct Temporary {
    OpFoldResult rowStride;
    Type element;
    Value tile;
  };

  ProductOp last;
  View scores;
  Indices rows;
  SmallVector<Member> members;
  llvm::MapVector<Value, Temporary> temporaries;
  OpFoldResult run;
};

void Chain::restrictMember(ImplicitLocOpBuilder &builder, const Member &member, Value firstRow,
                           OpFoldResult rowCount) {
  Location location = builder.getLoc();
  Indices begins, sizes(member.loops.size(), builder.getIndexAttr(1));
  sizes.front() = rowCount;
  for (OpFoldResult size : member.sizes) {
    Value radix = host::toValue(builder, location, size);
    begins.push_back(builder.createOrFold<arith::RemUIOp>(firstRow, radix));
    firstRow = builder.createOrFold<arith::DivUIOp>(firstRow, radix);
  }
  auto useTile = [&](View &view) {
    if (auto *found = temporaries.find(view.base); found != temporaries.end()) {
      view.base = found->second.tile;
      view.offset = builder.getIndexAttr(0);
    }
  };

  if (auto kernel = dyn_cast<KernelOp>(member.op)) {
    kernel->moveBefore(builder.getBlock(), builder.getInsertionPoint());
    for (auto [loop, begin, size] : llvm::zip_equal(member.loops, begins, sizes))
      restrictLoop(kernel, loop, begin, size);
    for (StageOp stage : kernel.getOps<StageOp>())
      changeViews(stage, useTile);
    return;
  }
  for (OpOperand &operand : member.op->getOpOperands()) {
    View view = View::of(operand.get());
    unsigned m = member.loops.front();
    bool isRhs = operand.getOperandNumber() == 1;
    for (auto [loop, begin] : llvm::drop_begin(llvm::zip_equal(member.loops, begins), isRhs))
      view.offset = host::add(builder, location, view.offset,
                              host::multiply(builder, location, begin, view.strides[loop]));
    if (!isRhs)
      view.sizes[m] = rowCount;
    useTile(view);
    operand.set(selectDimensions(view, {m, m + 1}).create(builder, location));
  }
  member.op->moveBefore(builder.getBlock(), builder.getInsertionPoint());
}

void Chain::rewrite() {
  ImplicitLocOpBuilder builder(last.getLoc(), last);
  Location location = last.getLoc();
  auto value = [&](OpFoldResult index) { return host::toValue(builder, location, index); };
  int64_t tile = tileRows();
  Value height = value(builder.getIndexAttr(tile));
  Value runRows = value(run), tilesInRun = value(divideUp(builder, run, tile));
  Value runs = builder.createOrFold<arith::DivUIOp>(value(host::productOf(builder, location, rows)),
                                                    runRows);
  OpFoldResult tiles = host::multiply(builder, location, runs, tilesInRun);
  Value workers =
      builder.create<arith::MinSIOp>(builder.create<host::WorkerCountOp>(), value(tiles));
  SmallVector<std::pair<Value, Value>> scratch;
  for (auto &[buffer, temporary] : temporaries) {
    Value bytes =
        value(host::multiply(builder, location, temporary.rowStride,
                             builder.getIndexAttr(tile * host::byteSize(temporary.element))));
    scratch.emplace_back(
        builder.create<host::AllocOp>(builder.create<arith::MulIOp>(workers, bytes)), bytes);
  }

  Block *body = createParallel(builder, tiles).getBody();
  for (auto [temporary, memory] : llvm::zip_equal(llvm::make_second_range(temporaries), scratch))
    temporary.tile = builder.create<host::AdvanceOp>(
        memory.first, builder.create<arith::MulIOp>(body->getArgument(2), memory.second));
  auto loop = builder.create<scf::ForOp>(body->getArgument(0), body->getArgument(1),
                                         value(builder.getIndexAttr(1)));
  builder.setInsertionPointToStart(loop.getBody());
  Value number = loop.getInductionVar();
  Value inRun = builder.createOrFold<arith::MulIOp>(
      builder.createOrFold<arith::RemUIOp>(number, tilesInRun), height);
  Value firstRow = builder.createOrFold<arith::AddIOp>(
      builder.create<arith::MulIOp>(builder.createOrFold<arith::DivUIOp>(number, tilesInRun),
                                    runRows),
      inRun);
  OpFoldResult rowCount = builder.getIndexAttr(tile);
  if (getConstantIntValue(run).value_or(1) % tile != 0)
    rowCount =
        builder.createOrFold<arith::MinSIOp>(height, builder.create<arith::SubIOp>(runRows, inRun));
  for (const Member &member : members)
    restrictMember(builder, member, firstRow, rowCount);
  for (auto [member, next] : llvm::zip(members, llvm::drop_begin(members)))
    if (isa<ProductOp>(member.op) && isa<KernelOp>(next.op))
      skipMaskedColumns(cast<ProductOp>(member.op), cast<KernelOp>(next.op));
}

} // namespace

void tileChains(ModuleOp module) {
  SmallVector<ProductOp> products;
  module.walk([&](ProductOp product) { products.push_back(product); });
  for (ProductOp product : products)
    if (Chain chain(product); !product->getParentOfType<host::ParallelOp>() && chain.match())
      chain.rewrite();
  removeDeadOps(module);
}

} // namespace mlir::strew
