// Device memory. Its addresses are mapped without access, so the host faults on them, and its bytes
// lie elsewhere. Fresh memory has every bit set, which is NaN in each floating-point type.

#ifndef STREW_TEST_GPU_SIMULATOR_MEMORY_H
#define STREW_TEST_GPU_SIMULATOR_MEMORY_H

#include "test/gpu/simulator/Machine.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace strew::sim {

enum class Access : uint8_t { Read, Write };

class Allocation {
public:
  /// The device of pinned host memory, which the host and all devices may use.
  static constexpr int kHost = -1;

  static void *create(size_t size, int device);
  /// Takes the caller's memory for a device's, until `destroy`.
  static void adopt(char *start, size_t size, int device);
  static void destroy(const void *address);
  /// The allocation that holds `address`, or null.
  static Allocation *find(const void *address);
  /// The same, for work that must be able to reach it.
  static Allocation &reachedBy(const Work &work, const void *address);

  Allocation(size_t size, int device);
  Allocation(char *start, size_t size, int device);
  Allocation(const Allocation &) = delete;
  ~Allocation();

  /// Where the bytes really lie. They must be within the allocation.
  char *bytes(const void *address, size_t count);
  /// Poisons the machine if unordered work used these bytes too, and either writes them.
  void noteUse(const Work &work, const char *begin, const char *end, Access access);

  const int device;
  const size_t size;
  char *const start;

private:
  struct Use {
    const char *begin;
    const char *end;
    Access access;
    int64_t lane;
    int64_t id;
    std::string name;
  };

  char *const storage;
  const bool isAdopted = false;
  /// Pages are filled on first use, so that large buffers cost little.
  std::vector<bool> filledPages;
  std::vector<Use> uses;
};

/// Checks and notes one access to a range, and gives its bytes.
char *touch(const Work &work, const void *address, size_t count, Access access);

} // namespace strew::sim

#endif // STREW_TEST_GPU_SIMULATOR_MEMORY_H
