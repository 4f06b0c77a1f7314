#ifndef STREW_CONVERSION_IR_SIGNATURE_H
#define STREW_CONVERSION_IR_SIGNATURE_H

#include "conversion/ir/Ops.h"
#include "runtime/descriptor/Descriptor.h"

namespace mlir::strew {

/// On an entry: its function's `kMemoryLimitAttr`, which the runtime keeps at the real sizes.
inline constexpr StringLiteral kEntryMemoryLimitAttr = "memory_limit";

::strew::abi::ElementType toElementType(Type type);

/// The entry's arguments and results as the caller sees them, without the added sizes.
FailureOr<::strew::abi::Entry> describeEntry(host::EntryOp entry, ::strew::abi::Target target);

/// The elements as they lie in memory. `storage` backs them if the attribute does not.
FailureOr<StringRef> constantBytes(host::ConstantOp op, std::string &storage);

} // namespace mlir::strew

#endif // STREW_CONVERSION_IR_SIGNATURE_H
