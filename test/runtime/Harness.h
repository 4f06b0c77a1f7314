// Programs whose "compiled code" is a C++ function, and the C API around them.

#ifndef STREW_TEST_RUNTIME_HARNESS_H
#define STREW_TEST_RUNTIME_HARNESS_H

#include "runtime/Abi.h"
#include "runtime/api/Context.h"
#include "runtime/descriptor/Descriptor.h"
#include "runtime/strew.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <complex>
#include <cstddef>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

namespace strew::test {

using runtime::fromC;

#define ASSERT_SUCCEEDS(call) ASSERT_EQ(fromC(call), absl::OkStatus())

/// Whether the error has the code, and a message that holds `text`. It destroys the error.
testing::AssertionResult fails(strew_error *error, strew_code code, const std::string &text);

/// What `abi::EntryCode::run` gets.
struct Frame {
  abi::Host *host;
  const int64_t *sizes;
  const abi::Buffer *arguments;
  const abi::Buffer *results;
  void *workspace;

  const abi::Services *operator->() const { return host->services; }
};

/// A library with one entry. At most two exist at once.
class FakeLibrary {
public:
  using Query = std::function<abi::Status(abi::Host *, const int64_t *, int64_t *)>;

  explicit FakeLibrary(Mesh mesh);
  FakeLibrary(const FakeLibrary &) = delete;
  FakeLibrary &operator=(const FakeLibrary &) = delete;
  ~FakeLibrary();

  abi::Entry &entry() { return descriptor.entries.front(); }
  /// The exported symbol, for the descriptor as it is now.
  abi::Library &symbol();
  /// Loads it the first time.
  strew_program *program();

  abi::Descriptor descriptor;
  std::vector<abi::Blob> blobs;
  std::function<abi::Status(const Frame &)> run = [](const Frame &) { return 0; };
  Query resultSizes = [](abi::Host *, const int64_t *, int64_t *) { return 0; };
  int64_t workspaceBytesPerWorker = 0;

private:
  size_t slot;
  std::string encoded;
  abi::Library library{};
  strew_program *loaded = nullptr;
};

using ContextHandle = std::unique_ptr<strew_context, void (*)(strew_context *)>;
using CallHandle = std::unique_ptr<strew_call, void (*)(strew_call *)>;

/// Under mpirun, tests run with a process for each rank.
bool isUnderMpi();
ContextHandle makeContext(int64_t ranks, int64_t threads = 1, double timeout = 60);
CallHandle makeCall(strew_context *context, FakeLibrary &library, const Shape &sizes = {});

abi::Tensor tensorOf(abi::ElementType type, Shape shape, Sharding sharding = {});

using Random = std::mt19937_64;
/// In [least, most].
int64_t draw(Random &random, int64_t least, int64_t most);

void forEachIndex(const Shape &shape, const std::function<void(const Shape &)> &visit);

/// A strided tensor, with conversions that owe nothing to the runtime's.
class Array {
public:
  using Value = std::complex<double>;

  /// With a `random`, the order of its dimensions and the gaps between them are arbitrary.
  Array(abi::ElementType type, Shape shape, Random *random = nullptr);

  abi::Buffer buffer() { return {bytes.data(), shape.data(), strides.data()}; }
  Value get(const Shape &index) const;
  /// Rounds or wraps.
  void set(const Shape &index, Value value);
  /// Whether the gaps still hold what they were filled with.
  bool gapsAreIntact() const;

  abi::ElementType type;
  Shape shape;
  Shape strides;
  std::vector<std::byte> bytes;

private:
  size_t offsetOf(const Shape &index) const;
};

/// `value` as an element of `type` holds it.
Array::Value roundedTo(abi::ElementType type, Array::Value value);

} // namespace strew::test

#endif // STREW_TEST_RUNTIME_HARNESS_H
