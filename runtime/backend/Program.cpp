#include "runtime/backend/Program.h"

#include "layout/Ownership.h"
#include "runtime/Errors.h"
#include "runtime/collectives/BlockWalk.h"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace strew::runtime {
namespace {

/// The loader maps a library's segments unchecked, and crashes on one that the file cuts short.
absl::Status checkLibraryFile(const std::string &path, std::vector<Elf64_Phdr> &segments) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error)
    return absl::NotFoundError(error.message());
  std::ifstream file(path, std::ios::binary);
  if (!file)
    return absl::NotFoundError(std::strerror(errno));
  Elf64_Ehdr header{};
  file.read(reinterpret_cast<char *>(&header), sizeof header);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
    return invalid("not a shared library");
  file.seekg(static_cast<std::streamoff>(header.e_phoff));
  bool isWhole = file.good();
  for (int index = 0; isWhole && index < header.e_phnum; ++index) {
    Elf64_Phdr &segment = segments.emplace_back();
    isWhole = file.read(reinterpret_cast<char *>(&segment), sizeof segment) &&
              segment.p_offset <= size && segment.p_filesz <= size - segment.p_offset;
  }
  return isWhole ? absl::OkStatus() : invalid("the library is truncated");
}

std::vector<std::string_view> readOnlyParts(const void *symbol,
                                            const std::vector<Elf64_Phdr> &segments) {
  Dl_info loaded{};
  std::vector<std::string_view> parts;
  if (dladdr(symbol, &loaded) != 0)
    for (const Elf64_Phdr &segment : segments)
      if (segment.p_type == PT_LOAD && (segment.p_flags & (PF_R | PF_W)) == PF_R)
        parts.emplace_back(static_cast<const char *>(loaded.dli_fbase) + segment.p_vaddr,
                           segment.p_filesz);
  return parts;
}

/// Knows the extensions that come with each generation of vector units, which imply the rest.
bool processorLacks(std::string_view feature) {
#ifdef __x86_64__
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
#endif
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

absl::Status checkProduct(const abi::Product &product) {
  const abi::ElementType result = product.result;
  for (abi::ElementType type : {product.lhs, product.rhs, result})
    if (!type.isSupported() || (result.isInteger() && !type.isInteger()) ||
        (result.isReal() && type.isComplex()))
      return invalid("a product of ", toString(type), " cannot give ", toString(result));
  return absl::OkStatus();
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
    STREW_RETURN_IF_ERROR(checkProduct(product));
  for (const auto &[tensor, blob] : descriptor.constants) {
    STREW_RETURN_IF_ERROR(checkTensor(tensor));
    if (blob < 0 || blob >= library.blobCount ||
        library.blobs[blob].size < elementCount(tensor.shape) * tensor.type.bytes())
      return invalid("a constant's data is missing");
  }
  return absl::OkStatus();
}

/// FNV-1a.
int64_t hashOf(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (char byte : bytes)
    hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return static_cast<int64_t>(hash);
}

} // namespace

absl::StatusOr<std::shared_ptr<const Program>> Program::load(const std::string &path) {
  std::vector<Elf64_Phdr> headers;
  STREW_RETURN_IF_ERROR(at(path, checkLibraryFile(path, headers)));
  void *handle = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    return invalid(dlerror());
  std::shared_ptr<void> owner(handle, dlclose);
  const auto *library = static_cast<const abi::Library *>(dlsym(handle, abi::kLibrarySymbol));
  if (!library)
    return invalid(path, ": not a library that strew compiled");
  absl::StatusOr<std::shared_ptr<const Program>> program =
      adopt(*library, std::move(owner), readOnlyParts(library, headers));
  if (!program.ok())
    return at(path, program.status());
  return program;
}

absl::StatusOr<std::shared_ptr<const Program>>
Program::adopt(const abi::Library &library, std::shared_ptr<void> owner,
               std::vector<std::string_view> segments) {
  if (library.magic != abi::kMagic)
    return invalid("not a library that strew compiled");
  if (library.version != abi::kVersion)
    return invalid("it has format version ", library.version, ", but this runtime loads version ",
                   abi::kVersion, "; compile it again");
  const std::string_view bytes(static_cast<const char *>(library.descriptor.data),
                               library.descriptor.size);
  std::optional<abi::Descriptor> descriptor = abi::decode(bytes);
  if (!descriptor)
    return invalid("its descriptor is damaged");
  STREW_RETURN_IF_ERROR(checkDescriptor(*descriptor, library));

  Program program;
  program.owner = std::move(owner);
  program.library = library;
  program.description = std::move(*descriptor);
  program.hash = hashOf(bytes);
  program.segments = std::move(segments);
  return std::make_shared<const Program>(std::move(program));
}

int64_t Program::fullFingerprint() const {
  std::vector<std::string_view> parts = segments;
  for (int64_t index = 0; segments.empty() && index < library.blobCount; ++index)
    parts.emplace_back(static_cast<const char *>(blob(index).data), blob(index).size);
  auto digest = static_cast<uint64_t>(hash);
  for (std::string_view part : parts)
    digest = digest * 0x9e3779b97f4a7c15 + std::hash<std::string_view>()(part);
  return static_cast<int64_t>(digest);
}

} // namespace strew::runtime
