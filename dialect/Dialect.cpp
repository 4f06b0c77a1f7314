#include "dialect/Dialect.h"

#include "dialect/AttentionOp.h"
#include "dialect/ExtensionOps.h"
#include "dialect/IndexedOps.h"
#include "dialect/OrderedOps.h"
#include "dialect/Verifiers.h"

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/InliningUtils.h"

#include <cstdint>
#include <memory>

using namespace mlir;
using namespace mlir::strew;

#include "dialect/Dialect.cpp.inc"
#include "dialect/Interfaces.cpp.inc"

#define GET_OP_CLASSES
#include "dialect/Ops.cpp.inc"

namespace {

struct StrewInlinerInterface : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  using DialectInlinerInterface::isLegalToInline;

  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final { return true; }
};

/// Stamps bytecode with the dialect's version, so that later releases can upgrade what they read.
struct StrewBytecodeInterface : BytecodeDialectInterface {
  explicit StrewBytecodeInterface(Dialect *dialect) : BytecodeDialectInterface(dialect) {}

  static constexpr uint64_t kVersion = 1;

  struct Version : DialectVersion {
    uint64_t number = 0;
  };

  void writeVersion(DialectBytecodeWriter &writer) const final { writer.writeVarInt(kVersion); }

  std::unique_ptr<DialectVersion> readVersion(DialectBytecodeReader &reader) const final {
    auto version = std::make_unique<Version>();
    if (failed(reader.readVarInt(version->number)))
      return nullptr;
    if (version->number > kVersion) {
      reader.emitError() << "the file has version " << version->number
                         << " of the strew dialect, but this release reads up to " << kVersion;
      return nullptr;
    }
    return version;
  }
};

} // namespace

void StrewDialect::initialize() {
  registerAttributes();
  addOperations<
#define GET_OP_LIST
#include "dialect/Ops.cpp.inc"
      >();
  registerAttentionOps(*this);
  registerExtensionOps(*this);
  registerIndexedOps(*this);
  registerOrderedOps(*this);
  addInterfaces<StrewInlinerInterface, StrewBytecodeInterface>();
}

Operation *StrewDialect::materializeConstant(OpBuilder &builder, Attribute value, Type type,
                                             Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}
