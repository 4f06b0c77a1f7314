#include "test/runtime/Harness.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace strew::test {
namespace {

/// Compiled code has no closure, so each live library has functions of its own.
std::array<FakeLibrary *, 2> liveLibraries{};

template <size_t Slot>
constexpr abi::EntryCode kCode{
    [](abi::Host *host, const int64_t *sizes, const abi::Buffer *arguments,
       const abi::Buffer *results, void *workspace) {
      return liveLibraries[Slot]->run({host, sizes, arguments, results, workspace});
    },
    [](abi::Host *host, const int64_t *sizes, int64_t *answer) {
      return liveLibraries[Slot]->resultSizes(host, sizes, answer);
    },
    [](abi::Host *host, const int64_t *, int64_t *bytes) {
      *bytes = liveLibraries[Slot]->workspaceBytesPerWorker * host->workerCount;
      return 0;
    }};

constexpr std::byte kGap{0xa5};

void require(strew_error *error) {
  if (const absl::Status status = fromC(error); !status.ok())
    throw std::runtime_error(status.ToString());
}

template <typename T>
T readAs(const std::byte *bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <typename T>
void writeAs(std::byte *bytes, T value) {
  std::memcpy(bytes, &value, sizeof value);
}

double readReal(int bits, const std::byte *bytes) {
  if (bits == 16)
    return static_cast<float>(readAs<_Float16>(bytes));
  return bits == 32 ? readAs<float>(bytes) : readAs<double>(bytes);
}

void writeReal(int bits, std::byte *bytes, double value) {
  if (bits == 16)
    writeAs(bytes, static_cast<_Float16>(static_cast<float>(value)));
  else if (bits == 32)
    writeAs(bytes, static_cast<float>(value));
  else
    writeAs(bytes, value);
}

} // namespace

testing::AssertionResult fails(strew_error *error, strew_code code, const std::string &text) {
  const strew_code actual = strew_error_code(error);
  const std::string message = strew_error_message(error);
  strew_error_destroy(error);
  if (actual == code && message.find(text) != std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "code " << actual << ": " << message;
}

FakeLibrary::FakeLibrary(Mesh mesh)
    : descriptor{.mesh = std::move(mesh), .entries = {{"main"}}},
      slot(std::ranges::find(liveLibraries, nullptr) - liveLibraries.begin()) {
  liveLibraries.at(slot) = this;
}

FakeLibrary::~FakeLibrary() {
  strew_program_destroy(loaded);
  liveLibraries[slot] = nullptr;
}

abi::Library &FakeLibrary::symbol() {
  encoded = encode(descriptor);
  return library = {abi::kMagic,
                    abi::kVersion,
                    {encoded.data(), std::ssize(encoded)},
                    slot == 0 ? &kCode<0> : &kCode<1>,
                    blobs.data(),
                    std::ssize(blobs)};
}

strew_program *FakeLibrary::program() {
  if (!loaded)
    require(strew_program_adopt(&symbol(), nullptr, nullptr, &loaded));
  return loaded;
}

bool isUnderMpi() { return std::getenv("OMPI_COMM_WORLD_RANK"); }

ContextHandle makeContext(int64_t ranks, int64_t threads, double timeout) {
  const strew_context_options options{.struct_size = sizeof options,
                                      .launch = isUnderMpi() ? STREW_MPI_WORLD : STREW_THREADS,
                                      .rank_count = ranks,
                                      .threads_per_rank = threads,
                                      .timeout_seconds = timeout};
  strew_context *context = nullptr;
  require(strew_context_create(&options, &context));
  return {context, strew_context_destroy};
}

CallHandle makeCall(strew_context *context, FakeLibrary &library, const Shape &sizes) {
  strew_call *call = nullptr;
  require(strew_call_create(context, library.program(), 0, sizes.data(), std::ssize(sizes), &call));
  return {call, strew_call_destroy};
}

abi::Tensor tensorOf(abi::ElementType type, Shape shape, Sharding sharding) {
  return {.type = type,
          .localType = type,
          .shape = std::move(shape),
          .sharding = std::move(sharding),
          .alignment = type.bytes()};
}

int64_t draw(Random &random, int64_t least, int64_t most) {
  return least + static_cast<int64_t>(random() % (most - least + 1));
}

void forEachIndex(const Shape &shape, const std::function<void(const Shape &)> &visit) {
  if (std::ranges::count(shape, 0) > 0)
    return;
  for (Shape index(shape.size());;) {
    visit(index);
    size_t dim = shape.size();
    while (dim > 0 && ++index[dim - 1] == shape[dim - 1])
      index[--dim] = 0;
    if (dim == 0)
      return;
  }
}

Array::Array(abi::ElementType type, Shape shape, Random *random)
    : type(type), shape(std::move(shape)), strides(this->shape.size()) {
  std::vector<size_t> innermostFirst(this->shape.size());
  std::iota(innermostFirst.rbegin(), innermostFirst.rend(), 0);
  if (random && draw(*random, 0, 2) > 0)
    std::ranges::shuffle(innermostFirst, *random);
  int64_t stride = random && draw(*random, 0, 9) == 0 ? 2 : 1;
  for (size_t dim : innermostFirst) {
    strides[dim] = stride;
    stride = stride * std::max<int64_t>(this->shape[dim], 1) +
             (random && draw(*random, 0, 3) == 0 ? 3 : 0);
  }
  bytes.assign(stride * type.bytes(), kGap);
}

size_t Array::offsetOf(const Shape &index) const {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0}) * type.bytes();
}

Array::Value Array::get(const Shape &index) const {
  const std::byte *at = &bytes[offsetOf(index)];
  if (type.isComplex())
    return {readReal(type.bits / 2, at), readReal(type.bits / 2, at + type.bytes() / 2)};
  if (type == abi::kBF16)
    return std::bit_cast<float>(uint32_t{readAs<uint16_t>(at)} << 16);
  if (type.isReal())
    return readReal(type.bits, at);
  int64_t word = 0;
  std::memcpy(&word, at, type.bytes());
  if (type.bits < 64 && word >> (type.bits - 1) == 1)
    word -= int64_t{1} << type.bits;
  return static_cast<double>(word);
}

void Array::set(const Shape &index, Value value) {
  std::byte *at = &bytes[offsetOf(index)];
  if (type.isComplex()) {
    writeReal(type.bits / 2, at, value.real());
    writeReal(type.bits / 2, at + type.bytes() / 2, value.imag());
  } else if (type == abi::kBF16) {
    int exponent = 0;
    const double digits = std::nearbyint(std::frexp(value.real(), &exponent) * 256);
    const auto rounded = static_cast<float>(std::ldexp(digits, exponent - 8));
    writeAs<uint16_t>(at, std::bit_cast<uint32_t>(rounded) >> 16);
  } else if (type.isReal()) {
    writeReal(type.bits, at, value.real());
  } else {
    const uint64_t word = static_cast<int64_t>(value.real()) & ~uint64_t{0} >> (64 - type.bits);
    std::memcpy(at, &word, type.bytes());
  }
}

bool Array::gapsAreIntact() const {
  std::vector<std::byte> rest = bytes;
  forEachIndex(
      shape, [&](const Shape &index) { std::fill_n(&rest[offsetOf(index)], type.bytes(), kGap); });
  return std::ranges::count(rest, kGap) == std::ssize(rest);
}

Array::Value roundedTo(abi::ElementType type, Array::Value value) {
  Array scalar(type, {});
  scalar.set({}, value);
  return scalar.get({});
}

} // namespace strew::test
