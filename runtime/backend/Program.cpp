#include "runtime/backend/Program.h"

#include "layout/Ownership.h"
#include "runtime/Errors.h"
#include "runtime/backend/LibraryFile.h"
#include "runtime/descriptor/ElementCount.h"
#include "runtime/descriptor/Seal.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>

namespace strew::runtime {
namespace {

/// Knows the extensions that come with each generation of vector units, which imply the rest.
bool processorLacks(std::string_view feature) {
#define STREW_FEATURE(name)                                                                        \
  if (feature == (name))                                                                           \
    return !__builtin_cpu_supports(name);
  STREW_FEATURE("sse4.2")
  STREW_FEATURE("avx")
  STREW_FEATURE("avx2")
  STREW_FEATURE("fma")
  STREW_FEATURE("bmi2")
  STREW_FEATURE("gfni")
  STREW_FEATURE("avx512f")
  STREW_FEATURE("avx512vl")
  STREW_FEATURE("avx512bw")
  STREW_FEATURE("avx512dq")
  STREW_FEATURE("avx512vbmi")
  STREW_FEATURE("avx512vbmi2")
  STREW_FEATURE("avx512vnni")
  STREW_FEATURE("avx512bf16")
  STREW_FEATURE("avx512fp16")
#undef STREW_FEATURE
  return false;
}

absl::Status checkTensor(const abi::Tensor &tensor) {
  if (!tensor.type.isSupported() || !tensor.localType.isSupported())
    return invalid("the element type ", toString(tensor.type), " is not supported");
  if (tensor.sharding.isOpen())
    return invalid("a sharding is open");
  if (std::optional<std::string> reason = whyInvalid(tensor.sharding, tensor.shape))
    return invalid(*reason);
  Shape order = tensor.strideOrder;
  std::ranges::sort(order);
  for (size_t place = 0; place < order.size(); ++place)
    if (order.size() != tensor.shape.size() || std::cmp_not_equal(order[place], place))
      return invalid(shapeText(tensor.strideOrder), " is not a stride order");
  if (tensor.alignment < 1 || abi::kAlignment % tensor.alignment != 0)
    return invalid("the alignment ", tensor.alignment, " is not supported");
  return absl::OkStatus();
}

absl::Status checkEntry(const abi::Entry &entry) {
  for (const abi::Tensor &argument : entry.arguments)
    STREW_RETURN_IF_ERROR(checkTensor(argument));
  for (const abi::Tensor &result : entry.results) {
    STREW_RETURN_IF_ERROR(checkTensor(result));
    if (result.alias >= std::ssize(entry.arguments))
      return invalid("a result aliases a missing argument");
  }
  return absl::OkStatus();
}

absl::Status checkCollective(const abi::Collective &collective) {
  const std::optional<Combiner> combiner = collective.transfer.from.combiner();
  if (!collective.type.isSupported())
    return invalid("collectives of ", toString(collective.type), " are not supported");
  if (!collective.transfer.reduces())
    return absl::OkStatus();
  if (!combiner)
    return invalid("a reduction's source is not partial");
  if (collective.type.isComplex() && (combiner == Combiner::Max || combiner == Combiner::Min))
    return invalid("complex numbers have no ", toString(*combiner));
  return absl::OkStatus();
}

absl::Status checkProduct(const abi::Product &product, abi::Target target) {
  const abi::ElementType type = product.lhs;
  const bool widens = type.isReal() && type.bits == 16 && product.result == abi::kF32;
  const bool isKnown = target == abi::Target::Cpu
                           ? type.isReal() && (type.bits < 64 || !product.hasEpilogue())
                           : !type.isInteger();
  if (isKnown && type.isSupported() && !type.isFloat8() && product.rhs == type &&
      (product.result == type || widens))
    return absl::OkStatus();
  return invalid("this target has no such product of ", toString(type));
}

absl::Status checkDescriptor(const abi::Descriptor &descriptor, const abi::Library &library) {
  for (const std::string &feature : descriptor.cpuFeatures)
    if (processorLacks(feature))
      return absl::UnavailableError(absl::StrCat("it was compiled for a processor with ", feature,
                                                 ", which this one lacks; compile it here"));
  for (const auto *entries : {&descriptor.entries, &descriptor.externals})
    for (const abi::Entry &entry : *entries)
      STREW_RETURN_IF_ERROR(at(entry.name, checkEntry(entry)));
  for (const abi::Collective &collective : descriptor.collectives)
    STREW_RETURN_IF_ERROR(checkCollective(collective));
  for (const abi::Product &product : descriptor.products)
    STREW_RETURN_IF_ERROR(checkProduct(product, descriptor.target));
  for (const auto &[tensor, blob] : descriptor.constants) {
    STREW_RETURN_IF_ERROR(checkTensor(tensor));
    if (blob < 0 || blob >= library.blobCount ||
        library.blobs[blob].size < elementCount(tensor.shape) * tensor.type.bytes())
      return invalid("a constant's data is missing");
  }
  return absl::OkStatus();
}

std::string_view bytesOf(const abi::Blob &blob) {
  return {static_cast<const char *>(blob.data), static_cast<size_t>(blob.size)};
}

} // namespace

absl::StatusOr<std::shared_ptr<const Program>> Program::load(const std::string &path) {
  absl::StatusOr<LibraryFile> file = LibraryFile::open(path);
  STREW_RETURN_IF_ERROR(at(path, file.status()));
  const auto *library =
      static_cast<const abi::Library *>(dlsym(file->handle.get(), abi::kLibrarySymbol));
  if (!library)
    return invalid(path, ": not a library that strew compiled");
  absl::StatusOr<std::shared_ptr<const Program>> program =
      adopt(*library, std::move(file->handle), file->checksum);
  if (!program.ok())
    return at(path, program.status());
  return program;
}

absl::StatusOr<std::shared_ptr<const Program>>
Program::adopt(const abi::Library &library, std::shared_ptr<void> owner,
               std::optional<uint32_t> fileChecksum) {
  if (library.magic != abi::kMagic)
    return invalid("not a library that strew compiled");
  if (library.version < 1 || library.version > abi::kVersion)
    return invalid("it has format version ", library.version,
                   ", but this runtime loads versions 1 to ", abi::kVersion, "; compile it again");
  const std::string_view bytes = bytesOf(library.descriptor);
  std::optional<abi::Descriptor> descriptor = abi::decode(bytes, library.version);
  if (!descriptor)
    return invalid("its descriptor is damaged");
  STREW_RETURN_IF_ERROR(checkDescriptor(*descriptor, library));

  Program program;
  program.owner = std::move(owner);
  // Before version 3, the struct ends earlier.
  std::memcpy(&program.library, &library,
              library.version < 3 ? offsetof(abi::Library, preparations) : sizeof library);
  program.description = std::move(*descriptor);
  program.hash = abi::checksum(bytes);
  program.fileChecksum = fileChecksum;
  return std::make_shared<const Program>(std::move(program));
}

int64_t Program::memoryLimit(int64_t entry) const {
  const std::vector<int64_t> &limits = description.memoryLimits;
  return entry < std::ssize(limits) ? limits[entry] : abi::kNoMemoryLimit;
}

int64_t Program::fullFingerprint() const {
  if (fileChecksum)
    return *fileChecksum;
  uint32_t sum = hash;
  for (int64_t index = 0; index < library.blobCount; ++index)
    sum = abi::checksum(bytesOf(blob(index)), sum);
  return sum;
}

} // namespace strew::runtime
