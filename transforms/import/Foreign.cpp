#include "transforms/import/Foreign.h"

#include "dialect/Limits.h"
#include "transforms/import/Import.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>
#include <string>

namespace mlir::strew {

using Delimiter = AsmParser::Delimiter;

namespace {

/// Gives each attribute that the importer reads as a dictionary, and any other as its text.
class AttributeReader {
public:
  explicit AttributeReader(DialectAsmParser &parser) : parser(parser), b(parser.getBuilder()) {}

  Attribute read(StringRef dialect) {
    StringRef text = parser.getFullSymbolSpec();
    StringRef mnemonic;
    if (succeeded(parser.parseOptionalKeyword(&mnemonic))) {
      if (dialect == "stablehlo" && llvm::is_contained({"dot", "gather", "scatter"}, mnemonic))
        return readDimensionNumbers();
      if (dialect == "sdy" && mnemonic == "mesh")
        return readMesh();
      if (dialect == "sdy" && mnemonic == "manual_axes")
        return readAxes();
      if (dialect == "sdy" && mnemonic == "sharding")
        return readSharding();
      if (dialect == "sdy" && mnemonic == "sharding_per_value")
        return parser.parseLess() ? nullptr
                                  : readList(Delimiter::Square, [&] { return readSharding(); });
    }
    return OpaqueAttr::get(b.getStringAttr(dialect), text, b.getNoneType());
  }

private:
  ArrayAttr readList(Delimiter delimiter, function_ref<Attribute()> readItem) {
    SmallVector<Attribute> items;
    if (parser.parseCommaSeparatedList(
            delimiter, [&] { return success(items.emplace_back(readItem()) != nullptr); }))
      return nullptr;
    return b.getArrayAttr(items);
  }

  /// `, name = value` up to the closing `>`.
  DictionaryAttr readFields(NamedAttrList fields, function_ref<Attribute()> readValue) {
    while (failed(parser.parseOptionalGreater())) {
      StringRef name;
      if ((!fields.empty() && parser.parseComma()) || parser.parseKeyword(&name) ||
          parser.parseEqual())
        return nullptr;
      Attribute value = readValue();
      if (!value)
        return nullptr;
      fields.set(name, value);
    }
    return fields.getDictionary(b.getContext());
  }

  /// One number, or a list.
  Attribute readNumbers() {
    SmallVector<int64_t> numbers;
    auto readNumber = [&] { return parser.parseInteger(numbers.emplace_back()); };
    if (parser.parseCommaSeparatedList(Delimiter::OptionalSquare, readNumber))
      return nullptr;
    if (int64_t number = 0; parser.parseOptionalInteger(number).has_value())
      numbers.push_back(number);
    return b.getDenseI64ArrayAttr(numbers);
  }

  Attribute readDimensionNumbers() {
    return parser.parseLess() ? nullptr : readFields({}, [&] { return readNumbers(); });
  }

  /// `<["a"=2, "b"=4], device_ids=[...]>` as `{names, sizes, device_ids}`.
  Attribute readMesh() {
    SmallVector<int64_t> sizes;
    if (parser.parseLess())
      return nullptr;
    ArrayAttr names = readList(Delimiter::OptionalSquare, [&]() -> Attribute {
      std::string name;
      if (parser.parseString(&name) || parser.parseEqual() ||
          parser.parseInteger(sizes.emplace_back()))
        return nullptr;
      return b.getStringAttr(name);
    });
    if (!names)
      return nullptr;
    NamedAttrList fields;
    fields.set("names", names);
    fields.set("sizes", b.getDenseI64ArrayAttr(sizes));
    return readFields(std::move(fields), [&] { return readNumbers(); });
  }

  /// `"a"` as a string, `"a":(2)4` as `["a", array<i64: 2, 4>]`, and `?` as a unit.
  Attribute readAxis() {
    if (succeeded(parser.parseOptionalQuestion()))
      return b.getUnitAttr();
    std::string name;
    if (parser.parseString(&name))
      return nullptr;
    if (failed(parser.parseOptionalColon()))
      return b.getStringAttr(name);
    int64_t before = 0;
    int64_t size = 0;
    if (parser.parseLParen() || parser.parseInteger(before) || parser.parseRParen() ||
        parser.parseInteger(size))
      return nullptr;
    return b.getArrayAttr({b.getStringAttr(name), b.getDenseI64ArrayAttr({before, size})});
  }

  /// Skips the priority that may follow.
  Attribute readAxes() {
    Attribute axes = readList(Delimiter::Braces, [&] { return readAxis(); });
    StringRef priority;
    (void)parser.parseOptionalKeyword(&priority);
    return axes;
  }

  /// `<@mesh, [{"a"}, {?}], replicated={"b"}>` as `{mesh, dims, replicated}`.
  Attribute readSharding() {
    if (parser.parseLess())
      return nullptr;
    Attribute mesh;
    if (StringAttr name; succeeded(parser.parseOptionalSymbolName(name)))
      mesh = name;
    else if (succeeded(parser.parseKeyword("mesh")))
      mesh = readMesh();
    if (!mesh || parser.parseComma())
      return nullptr;
    ArrayAttr dims = readList(Delimiter::Square, [&] { return readAxes(); });
    if (!dims)
      return nullptr;
    NamedAttrList fields;
    fields.set("mesh", mesh);
    fields.set("dims", dims);
    return readFields(std::move(fields), [&] { return readAxes(); });
  }

  DialectAsmParser &parser;
  Builder &b;
};

template <typename Derived>
struct StandIn : Dialect {
  explicit StandIn(MLIRContext *context)
      : Dialect(Derived::getDialectNamespace(), context, TypeID::get<Derived>()) {
    allowUnknownOperations();
    allowUnknownTypes();
  }

  Attribute parseAttribute(DialectAsmParser &parser, Type) const override {
    return AttributeReader(parser).read(getNamespace());
  }
};

struct Sdy : StandIn<Sdy> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Sdy)
  using StandIn::StandIn;
  static constexpr StringLiteral getDialectNamespace() { return "sdy"; }
};

struct StableHlo : StandIn<StableHlo> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(StableHlo)
  using StandIn::StandIn;
  static constexpr StringLiteral getDialectNamespace() { return "stablehlo"; }
};

struct Chlo : StandIn<Chlo> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Chlo)
  using StandIn::StandIn;
  static constexpr StringLiteral getDialectNamespace() { return "chlo"; }
};

struct Aten : StandIn<Aten> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Aten)
  using StandIn::StandIn;
  static constexpr StringLiteral getDialectNamespace() { return "aten"; }
};

struct TmTensor : StandIn<TmTensor> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TmTensor)
  using StandIn::StandIn;
  static constexpr StringLiteral getDialectNamespace() { return "tm_tensor"; }
};

} // namespace

void registerImportDialects(DialectRegistry &registry) {
  registry.insert<Aten, Chlo, Sdy, StableHlo, TmTensor>();
}

Attribute getForeignAttr(Operation *op, StringRef name) {
  auto properties = dyn_cast_if_present<DictionaryAttr>(op->getPropertiesAsAttribute());
  Attribute property = properties ? properties.get(name) : nullptr;
  return property ? property : op->getDiscardableAttr(name);
}

SmallVector<int64_t> toNumbers(Attribute attribute) {
  auto widen = [](const APInt &bits) {
    return bits.getBitWidth() == 1 ? static_cast<int64_t>(bits.getZExtValue())
                                   : bits.trySExtValue().value_or(INT64_MAX);
  };
  if (auto list = dyn_cast_if_present<DenseI64ArrayAttr>(attribute))
    return llvm::to_vector(list.asArrayRef());
  if (auto flags = dyn_cast_if_present<DenseBoolArrayAttr>(attribute))
    return llvm::to_vector_of<int64_t>(flags.asArrayRef());
  if (auto number = dyn_cast_if_present<IntegerAttr>(attribute))
    return {widen(number.getValue())};
  // A splat is short to write, however large it is.
  constexpr int64_t kMostNumbers = 1024;
  auto table = dyn_cast_if_present<DenseIntElementsAttr>(attribute);
  if (!table || table.size() > kMostNumbers)
    return {};
  return llvm::map_to_vector(table.getValues<APInt>(), widen);
}

std::optional<int64_t> getForeignNumber(Operation *op, StringRef name) {
  const SmallVector<int64_t> numbers = toNumbers(getForeignAttr(op, name));
  return numbers.size() == 1 ? std::optional(numbers[0]) : std::nullopt;
}

SmallVector<int64_t> getField(Attribute fields, StringRef name) {
  auto dictionary = dyn_cast_if_present<DictionaryAttr>(fields);
  return toNumbers(dictionary ? dictionary.get(name) : nullptr);
}

StringRef getEnumCase(Operation *op, StringRef name) {
  auto text = dyn_cast_if_present<OpaqueAttr>(getForeignAttr(op, name));
  return text ? text.getAttrData().rsplit(' ').second : "";
}

StringRef getCallTarget(Operation *op) {
  if (op->getName().getStringRef() != "stablehlo.custom_call")
    return "";
  auto target = dyn_cast_if_present<StringAttr>(getForeignAttr(op, "call_target_name"));
  return target ? target.getValue() : "";
}

Attribute getCallOptions(Operation *op) {
  Attribute options = getForeignAttr(op, "mhlo.backend_config");
  return options ? options : getForeignAttr(op, "backend_config");
}

bool areDistinctDims(ArrayRef<int64_t> dims, size_t rank) {
  return llvm::all_of(dims, [&](int64_t dim) {
    return dim >= 0 && static_cast<size_t>(dim) < rank && llvm::count(dims, dim) == 1;
  });
}

bool holdsNumbers(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return false;
  if (auto complex = dyn_cast<ComplexType>(tensor.getElementType()))
    return isa<FloatType>(complex.getElementType());
  return tensor.getElementType().isIntOrFloat() && tensor.getElementTypeBitWidth() > 0;
}

bool hasSignature(Region &region, TypeRange arguments, TypeRange results) {
  if (!region.hasOneBlock() || region.front().empty())
    return false;
  Operation &last = region.front().back();
  return llvm::is_contained({"stablehlo.return", "sdy.return", "tm_tensor.yield"},
                            last.getName().getStringRef()) &&
         last.getNumResults() == 0 && llvm::equal(region.getArgumentTypes(), arguments) &&
         llvm::equal(last.getOperandTypes(), results);
}

LogicalResult reportMalformed(Operation *op) {
  return op->emitOpError("has operands, results, regions or attributes that do not fit together");
}

LogicalResult verifyStatic(Operation *op) {
  auto isStatic = [](Type type) {
    return isa<RankedTensorType>(type) && cast<RankedTensorType>(type).hasStaticShape();
  };
  if (!llvm::all_of(op->getOperandTypes(), isStatic) ||
      !llvm::all_of(op->getResultTypes(), isStatic))
    return op->emitOpError("can be imported only with tensors of static shape");
  return success();
}

LogicalResult verifyArity(Operation *op, size_t operands, size_t results, size_t regions) {
  if (op->getNumOperands() != operands || op->getNumResults() != results ||
      op->getNumRegions() != regions || !llvm::all_of(op->getOperandTypes(), holdsNumbers) ||
      !llvm::all_of(op->getResultTypes(), holdsNumbers))
    return reportMalformed(op);
  return success(succeeded(verifyStatic(op)) && succeeded(verifyTensorLimits(op)));
}

bool isOfTorchMlir(Operation *op) {
  return op->getName().getDialectNamespace() == TmTensor::getDialectNamespace();
}

} // namespace mlir::strew
