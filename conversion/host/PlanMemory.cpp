// Buffers are placed largest first, each in the lowest gap among those that live at the same time.
// Dynamic sizes are guessed for that. At run time each buffer then starts where the last of those
// below it ends, which is right for any sizes.

#include "conversion/host/Footprint.h"
#include "conversion/host/Occupancy.h"
#include "conversion/host/Passes.h"
#include "conversion/host/Sizes.h"
#include "conversion/ir/Moments.h"
#include "conversion/ir/Strides.h"
#include "support/DeadOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

#include <map>
#include <numeric>

namespace mlir::strew {
namespace {

struct Buffer {
  host::AllocOp op;
  int64_t first = std::numeric_limits<int64_t>::max();
  int64_t last = 0;
  Operation *lastUser = nullptr;

  OpFoldResult bytes;
  int64_t alignment = 1;
  int64_t guessedBytes = 0;
  int64_t guessedOffset = 0;
  Occupancy::Range life{};
  OpFoldResult end;
};

/// What a value becomes, if this use passes it out of a region.
SmallVector<Value, 2> receiversOf(OpOperand &use) {
  Operation *parent = use.getOwner()->getParentOp();
  unsigned number = use.getOperandNumber();
  if (isa<scf::YieldOp>(use.getOwner()))
    return {parent->getResult(number)};
  if (isa<scf::ConditionOp>(use.getOwner()))
    return {parent->getResult(number - 1),
            cast<scf::WhileOp>(parent).getAfterArguments()[number - 1]};
  return {};
}

void extendLife(Buffer &buffer, Value pointer, const Moments &moments) {
  for (OpOperand &use : pointer.getUses()) {
    Operation *owner = use.getOwner();
    if (isa<host::ViewOp, host::AdvanceOp>(owner)) {
      extendLife(buffer, owner->getResult(0), moments);
      continue;
    }
    Block *scope = host::rootOf(pointer).getParentBlock();
    Operation *user = moments.userWithin(owner, scope);
    buffer.first = std::min(buffer.first, moments.start(user));
    if (moments.end(user) > buffer.last) {
      buffer.last = moments.end(user);
      buffer.lastUser = user;
    }
    for (Value receiver : receiversOf(use))
      extendLife(buffer, receiver, moments);
  }
}

/// The largest divisor of `limit`, a power of two, that is known to divide `bytes`.
int64_t alignmentOf(Value bytes, int64_t limit, int depth = 0) {
  constexpr int kDeepest = 12;
  if (std::optional<int64_t> number = getConstantIntValue(bytes))
    return std::gcd(*number, limit);
  auto product = bytes.getDefiningOp<arith::MulIOp>();
  if (!product || depth > kDeepest)
    return 1;
  return std::min(limit, alignmentOf(product.getLhs(), limit, depth + 1) *
                             alignmentOf(product.getRhs(), limit, depth + 1));
}

/// Gives each buffer its `life`, and returns the most bytes that live at once.
int64_t numberLives(SmallVector<Buffer *> buffers) {
  llvm::stable_sort(buffers, [](Buffer *a, Buffer *b) { return a->first < b->first; });
  SmallVector<int64_t> ending(buffers.size() + 1);
  int64_t bytes = 0, most = 0;
  for (int64_t number : llvm::seq<int64_t>(buffers.size())) {
    Buffer *buffer = buffers[number];
    Buffer **end =
        std::partition_point(buffers.begin() + number + 1, buffers.end(),
                             [&](Buffer *other) { return other->first <= buffer->last; });
    buffer->life = {number, end - buffers.begin()};
    ending[buffer->life.end] += buffer->guessedBytes;
    bytes += buffer->guessedBytes - ending[number];
    most = std::max(most, bytes);
  }
  return most;
}

bool liesLower(const Buffer *a, const Buffer *b) { return a->guessedOffset < b->guessedOffset; }

/// Puts each in the lowest gap, and returns the bytes taken.
int64_t placeInOrder(ArrayRef<Buffer *> buffers) {
  Occupancy occupancy(std::ssize(buffers));
  int64_t total = 0;
  for (Buffer *buffer : buffers) {
    buffer->guessedOffset = occupancy.take(buffer->life, buffer->guessedBytes, buffer->alignment);
    total = std::max(total, buffer->guessedOffset + buffer->guessedBytes);
  }
  return total;
}

/// Largest first is nearly always as small as can be. If not, those that end up on top go first.
void guessOffsets(SmallVector<Buffer *> order, int64_t mostLive) {
  constexpr int kMostRounds = 24;
  llvm::stable_sort(order, [](Buffer *a, Buffer *b) { return a->guessedBytes > b->guessedBytes; });
  SmallVector<Buffer *> best = order;
  int64_t total = placeInOrder(order), least = total;
  for (int round = 0; round < kMostRounds && least > mostLive; ++round) {
    std::stable_partition(order.begin(), order.end(), [&](Buffer *buffer) {
      return buffer->guessedOffset + buffer->guessedBytes == total;
    });
    total = placeInOrder(order);
    if (total < least)
      best = order, least = total;
  }
  if (total != least)
    placeInOrder(best);
}

/// From each moment of a `life` on, the highest buffer so far, if there is one.
using Skyline = std::map<int64_t, const Buffer *>;

/// Puts the buffer on top, and gives those on which it lies.
llvm::SmallSetVector<const Buffer *, 4> stack(Skyline &skyline, const Buffer &buffer) {
  auto splitAt = [&](int64_t moment) {
    return skyline.try_emplace(moment, std::prev(skyline.upper_bound(moment))->second).first;
  };
  auto begin = splitAt(buffer.life.begin), end = splitAt(buffer.life.end);
  llvm::SmallSetVector<const Buffer *, 4> below;
  for (const Buffer *other : llvm::make_second_range(llvm::make_range(begin, end)))
    if (other)
      below.insert(other);
  skyline.erase(std::next(begin), end);
  begin->second = &buffer;
  return below;
}

/// The greatest of some sizes, with one op for each that is dynamic.
class Maximum {
public:
  void add(OpFoldResult size) {
    if (std::optional<int64_t> number = getConstantIntValue(size))
      known = std::max(known, *number);
    else
      dynamic.insert(cast<Value>(size));
  }

  OpFoldResult alignedTo(int64_t alignment, ImplicitLocOpBuilder &builder) const {
    if (dynamic.empty())
      return builder.getIndexAttr(llvm::alignTo(known, alignment));
    auto constant = [&](int64_t number) { return builder.create<arith::ConstantIndexOp>(number); };
    Value most = constant(known);
    for (Value size : dynamic)
      most = builder.create<arith::MaxSIOp>(most, size);
    Value raised = builder.createOrFold<arith::AddIOp>(most, constant(alignment - 1));
    return builder.createOrFold<arith::AndIOp>(raised, constant(-alignment));
  }

private:
  int64_t known = 0;
  llvm::SmallSetVector<Value, 4> dynamic;
};

/// The values that take a pointer over as it leaves its region, or else the pointer itself.
SmallVector<Value, 2> ownersOf(Value pointer) {
  for (OpOperand &use : pointer.getUses())
    if (SmallVector<Value, 2> receivers = receiversOf(use); !receivers.empty())
      return receivers;
  return {pointer};
}

void freeAfterLastUse(Value pointer, const Moments &moments) {
  Buffer life;
  extendLife(life, pointer, moments);
  OpBuilder builder(pointer.getContext());
  if (life.lastUser)
    builder.setInsertionPointAfter(pointer.getParentBlock()->findAncestorOpInBlock(*life.lastUser));
  else
    builder.setInsertionPointAfterValue(pointer);
  builder.create<host::FreeOp>(pointer.getLoc(), pointer);
}

/// The most bytes that a buffer can need, if its size has a bound before the call.
Value roomFor(host::AllocOp op, SizeHoister &hoister, ImplicitLocOpBuilder &atStart) {
  // Code that does not run may have any size, a negative one included.
  Value zero = atStart.create<arith::ConstantIndexOp>(0);
  Value room = atStart.createOrFold<arith::MaxSIOp>(hoister.upperBound(op.getBytes()), zero);
  for (Block *block = op->getBlock(); block && !getConstantIntValue(room);
       block = block->getParentOp()->getBlock()) {
    if (auto branch = dyn_cast<scf::IfOp>(block->getParentOp())) {
      if (Value condition = hoister.exact(branch.getCondition()))
        room = block == branch.thenBlock() ? atStart.create<arith::SelectOp>(condition, room, zero)
                                           : atStart.create<arith::SelectOp>(condition, zero, room);
    } else if (auto loop = dyn_cast<scf::ForOp>(block->getParentOp())) {
      Value lower = hoister.exact(loop.getLowerBound()),
            upper = hoister.exact(loop.getUpperBound());
      if (lower && upper)
        room = atStart.createOrFold<arith::SelectOp>(
            atStart.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt, lower, upper), room,
            zero);
    }
  }
  // A wrong bound would let the buffer overwrite others.
  if (ImplicitLocOpBuilder here(op.getLoc(), op); !hoister.exact(op.getBytes()))
    here.create<cf::AssertOp>(
        here.create<arith::CmpIOp>(arith::CmpIPredicate::sle, op.getBytes(), room),
        "a tensor is larger than the room that was planned for it");
  return room;
}

/// Gives the first of all sizes that are computed in the same way, as those of repeated layers are.
class SharedSizes {
public:
  /// All sizes are to be built before the block's present ops.
  explicit SharedSizes(Block &block) : block(block), end(block.begin()) {}

  OpFoldResult operator()(OpFoldResult size) {
    for (Operation &op :
         llvm::make_range(last ? std::next(last->getIterator()) : block.begin(), end))
      add(last = &op);
    return getConstantIntValue(size) ? size
                                     : OpFoldResult(firsts.lookupOrDefault(cast<Value>(size)));
  }

private:
  void add(Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      operand.set(firsts.lookupOrDefault(operand.get()));
    using Equivalence = OperationEquivalence;
    llvm::hash_code hash =
        Equivalence::computeHash(op, Equivalence::directHashValue, Equivalence::ignoreHashValue,
                                 Equivalence::IgnoreLocations);
    Operation *first = ops.try_emplace(hash, op).first->second;
    if (Equivalence::isEquivalentTo(op, first, Equivalence::exactValueMatch, nullptr,
                                    Equivalence::IgnoreLocations))
      firsts.map(op->getResults(), first->getResults());
  }

  Block &block;
  Block::iterator end;
  Operation *last = nullptr;
  IRMapping firsts;
  DenseMap<llvm::hash_code, Operation *> ops;
};

void plan(host::EntryOp entry, int64_t alignment, bool keepsApart) {
  Moments moments(entry);
  std::vector<Buffer> buffers;
  entry.walk([&](host::AllocOp op) { extendLife(buffers.emplace_back(Buffer{op}), op, moments); });

  auto builder = ImplicitLocOpBuilder::atBlockBegin(entry.getLoc(), entry.getBody());
  SizeHoister hoister(builder, /*isForResults=*/false);
  SizeEvaluator guess(assumeFirstRank);
  SharedSizes shared(*entry.getBody());
  SmallVector<Buffer *> planned;
  // Both branches' buffers are freed through one pointer, so neither is planned unless both are.
  llvm::SetVector<Value> freed;
  for (Buffer &buffer : buffers)
    if (Value bytes = buffer.op.getBytes();
        keepsApart || (!getConstantIntValue(bytes) && !hoister.upperBound(bytes)))
      freed.insert_range(ownersOf(buffer.op));
  for (Value pointer : freed)
    freeAfterLastUse(pointer, moments);
  for (Buffer &buffer : buffers) {
    if (freed.contains(ownersOf(buffer.op).front()))
      continue;
    Value bytes = buffer.op.getBytes();
    Value bound = getConstantIntValue(bytes) >= 0 ? bytes : roomFor(buffer.op, hoister, builder);
    buffer.bytes = shared(getAsOpFoldResult(bound));
    buffer.alignment = alignmentOf(bytes, alignment);
    buffer.guessedBytes = std::clamp<int64_t>(*guess(bound), 1, int64_t{1} << 40);
    planned.push_back(&buffer);
  }
  if (planned.empty())
    return;
  guessOffsets(planned, numberLives(planned));

  llvm::stable_sort(planned, liesLower);
  Skyline skyline = {{0, nullptr}};
  SmallVector<OpFoldResult> offsets;
  for (Buffer *buffer : planned) {
    Maximum start;
    for (const Buffer *other : stack(skyline, *buffer))
      start.add(other->end);
    offsets.push_back(shared(start.alignedTo(buffer->alignment, builder)));
    buffer->end = shared(host::add(builder, entry.getLoc(), offsets.back(), buffer->bytes));
  }
  Maximum total;
  for (const Buffer *top : llvm::make_second_range(skyline))
    if (top)
      total.add(top->end);
  Value workspace = builder.create<host::WorkspaceOp>(
      host::toValue(builder, entry.getLoc(), total.alignedTo(1, builder)));
  for (auto [buffer, offset] : llvm::zip_equal(planned, offsets)) {
    Location location = buffer->op.getLoc();
    builder.setInsertionPoint(buffer->op);
    buffer->op.replaceAllUsesWith(Value(builder.create<host::AdvanceOp>(
        location, workspace, host::toValue(builder, location, offset))));
    buffer->op.erase();
  }
}

} // namespace

void planMemory(ModuleOp module, int64_t alignment, bool keepsApart) {
  for (host::EntryOp entry : module.getOps<host::EntryOp>()) {
    removeDeadOps(entry);
    plan(entry, alignment, keepsApart);
    removeDeadOps(entry);
  }
}

} // namespace mlir::strew
