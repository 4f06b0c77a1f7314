// Checks and syntax that the dialect's source files share.

#ifndef STREW_DIALECT_VERIFIERS_H
#define STREW_DIALECT_VERIFIERS_H

#include "dialect/Dialect.h"

#include <cstdint>

namespace mlir::strew {

LogicalResult verifyStrideOrder(ArrayRef<int64_t> order, int64_t rank,
                                function_ref<InFlightDiagnostic()> emitError);
LogicalResult verifyCollective(CollectiveOpInterface op, SymbolTableCollection &symbols);

ParseResult parseMeshAxes(OpAsmParser &parser, ArrayAttr &names, DenseI64ArrayAttr &sizes);
void printMeshAxes(OpAsmPrinter &printer, Operation *op, ArrayAttr names, DenseI64ArrayAttr sizes);

ParseResult parseSources(OpAsmParser &parser, DenseI64ArrayAttr shape, DenseI64ArrayAttr &shapes,
                         DenseI64ArrayAttr &origins);
void printSources(OpAsmPrinter &printer, Operation *op, DenseI64ArrayAttr shape,
                  DenseI64ArrayAttr shapes, DenseI64ArrayAttr origins);

} // namespace mlir::strew

#endif // STREW_DIALECT_VERIFIERS_H
