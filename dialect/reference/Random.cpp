// Threefry is from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011). It only
// adds, rotates and xors, so it vectorises on any processor.

#include "dialect/reference/Random.h"

#include "dialect/Elements.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/STLExtras.h"

#include <array>
#include <cstdint>

namespace mlir::strew {

static Value createRandomBits(OpBuilder &builder, Location loc, Value key, Value counter,
                              Type type) {
  constexpr int kRounds = 20;
  constexpr std::array kRotations{13, 15, 26, 6, 17, 29, 16, 24};
  constexpr int kKeyParity = 0x1BD11BDA;
  ImplicitLocOpBuilder b(loc, builder);
  auto word = [&](int number) -> Value { return b.create<arith::ConstantIntOp>(number, 32); };
  Value half = b.create<arith::ConstantIntOp>(32, 64);
  auto split = [&](Value whole) -> std::array<Value, 2> {
    return {b.create<arith::TruncIOp>(b.getI32Type(), b.create<arith::ShRUIOp>(whole, half)),
            b.create<arith::TruncIOp>(b.getI32Type(), whole)};
  };
  auto [high, low] = split(key);
  Value mixed = b.create<arith::XOrIOp>(high, low);
  const std::array<Value, 3> keys{high, low, b.create<arith::XOrIOp>(mixed, word(kKeyParity))};
  std::array<Value, 2> x = split(counter);
  auto addKeys = [&](int turn) {
    Value second = b.createOrFold<arith::AddIOp>(keys[(turn + 1) % 3], word(turn));
    x = {b.create<arith::AddIOp>(x[0], keys[turn % 3]), b.create<arith::AddIOp>(x[1], second)};
  };
  addKeys(0);
  for (int round : llvm::seq(kRounds)) {
    const int distance = kRotations[round % kRotations.size()];
    x[0] = b.create<arith::AddIOp>(x[0], x[1]);
    Value up = b.create<arith::ShLIOp>(x[1], word(distance));
    Value down = b.create<arith::ShRUIOp>(x[1], word(32 - distance));
    x[1] = b.create<arith::XOrIOp>(b.create<arith::OrIOp>(up, down), x[0]);
    if (round % 4 == 3)
      addKeys(round / 4 + 1);
  }
  if (type.isInteger(64)) {
    Value upper = b.create<arith::ShLIOp>(b.create<arith::ExtUIOp>(type, x[0]), half);
    return b.create<arith::OrIOp>(upper, b.create<arith::ExtUIOp>(type, x[1]));
  }
  Value bits = b.create<arith::XOrIOp>(x[0], x[1]);
  return type == bits.getType() ? bits : b.create<arith::TruncIOp>(type, bits);
}

Value writeOutRandom(OpBuilder &builder, RandomOp op) {
  Location loc = op.getLoc();
  RankedTensorType type = op.getType();
  SmallVector<OpFoldResult> sizes = getMixedValues(type.getShape(), op.getSizes(), builder);
  auto element = [&](ValueRange, ValueRange indices) {
    Value position = createZero(builder, loc, builder.getIndexType());
    for (auto [index, size] : llvm::zip_equal(indices, sizes)) {
      position = builder.createOrFold<arith::MulIOp>(
          loc, getValueOrCreateConstantIndexOp(builder, loc, size), position);
      position = builder.createOrFold<arith::AddIOp>(loc, index, position);
    }
    Value counter = builder.create<arith::IndexCastOp>(loc, builder.getI64Type(), position);
    return createRandomBits(builder, loc, op.getKey(), counter, type.getElementType());
  };
  return castTensor(builder, loc, generate(builder, loc, sizes, type.getElementType(), {}, element),
                    type);
}

} // namespace mlir::strew
