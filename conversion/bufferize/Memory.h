// What the walk of a local program knows: where each tensor is, and which buffers may be written.

#ifndef STREW_CONVERSION_BUFFERIZE_MEMORY_H
#define STREW_CONVERSION_BUFFERIZE_MEMORY_H

#include "conversion/ir/Moments.h"
#include "conversion/ir/Strides.h"

#include "mlir/IR/IRMapping.h"

#include <deque>

namespace mlir::strew {

/// A tensor of the local program.
struct Tensor {
  enum class Kind : uint8_t {
    /// In `view`.
    Stored,
    /// Every element is `scalar`.
    Uniform,
    /// Its elements do not matter.
    Undefined,
    /// Its op is computed wherever an element is needed.
    Fused,
  };

  Kind kind = Kind::Undefined;
  Indices sizes;
  host::View view;
  Value scalar;
  /// The buffers that its elements come from.
  SmallVector<Value, 2> reads;

  static Tensor stored(const host::View &view);
  bool isStored() const { return kind == Kind::Stored; }
};

/// Each dimension's place in memory, as far as its stride tells.
SmallVector<int64_t> orderOfStrides(const host::View &view);

class Memory {
public:
  Memory(Operation *function, ImplicitLocOpBuilder &builder)
      : builder(builder), moments(function) {}

  ImplicitLocOpBuilder &builder;
  const Moments moments;
  /// The moment of the op being converted.
  int64_t now = 0;
  /// From the local program's scalars to the host program's.
  IRMapping scalars;

  OpFoldResult index(OpFoldResult source) const;
  Indices indices(ArrayRef<OpFoldResult> source) const;

  const Tensor &operator[](Value value) const { return *tensors.at(value); }
  /// Keeps what `tensor` reads until the last use of `value`. Static sizes come from the type.
  void define(Value value, Tensor tensor);

  /// A new temporary, dense in `order`.
  host::View allocate(Type element, ArrayRef<OpFoldResult> sizes, ArrayRef<int64_t> order = {});
  host::View denseView(Value base, Type element, ArrayRef<OpFoldResult> sizes,
                       ArrayRef<int64_t> order = {});

  /// What is computed from such a buffer lies as it does, so a chain of convolutions, and what is
  /// between them, keeps the layout that their library wants.
  void markAsModel(Value base) { buffers[base].isModel = true; }
  /// A new temporary of these sizes, in the order of the first of `sources` that is a model.
  host::View allocateLike(ArrayRef<host::View> sources, Type element, ArrayRef<OpFoldResult> sizes);
  /// That order. It is empty if there is no model that moves with every dimension.
  SmallVector<int64_t> orderLike(ArrayRef<host::View> sources, ArrayRef<OpFoldResult> sizes) const;

  /// Any other buffer is read-only.
  void markWritable(Value base) { buffers[base].isWritable = true; }
  void markReadOnly(Value base) { buffers[base].isWritable = false; }
  bool isReadLater(Value base) const { return buffers.lookup(base).lastUse > now; }

  /// Whether the current op may write all of `view`: nothing in its buffer is needed after
  /// `moment`, and the op has not reserved it.
  bool isFree(const host::View &view, int64_t moment) const;
  bool isFree(const host::View &view) const { return isFree(view, now); }
  /// Says that the current op reads or writes the buffer, so that no other result is put there.
  void reserve(Value base) { buffers[base].reservedAt = now; }
  void reserve(const Tensor &tensor);

private:
  struct Buffer {
    bool isWritable = false;
    bool isModel = false;
    int64_t lastUse = 0;
    int64_t reservedAt = -1;
  };

  /// A deque, so that references stay valid.
  std::deque<Tensor> storage;
  DenseMap<Value, const Tensor *> tensors;
  DenseMap<Value, Buffer> buffers;
};

} // namespace mlir::strew

#endif // STREW_CONVERSION_BUFFERIZE_MEMORY_H
