#ifndef STREW_CONVERSION_COMMON_SIGNATURE_H
#define STREW_CONVERSION_COMMON_SIGNATURE_H

#include "conversion/host/Ops.h"
#include "runtime/Descriptor.h"

namespace mlir::strew {

/// The entry's arguments and results as the caller sees them, without the added sizes.
FailureOr<::strew::abi::Entry> describeEntry(host::EntryOp entry, ::strew::abi::Target target);

/// The elements as they lie in memory. `storage` backs them if the attribute does not.
FailureOr<StringRef> constantBytes(host::ConstantOp op, std::string &storage);

} // namespace mlir::strew

#endif // STREW_CONVERSION_COMMON_SIGNATURE_H
