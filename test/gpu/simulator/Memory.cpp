#include "test/gpu/simulator/Memory.h"

#include <sys/mman.h>

#include <cstring>
#include <map>
#include <memory>

namespace strew::sim {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kCapacity = size_t{80} << 30;

/// With a page to spare, so that no allocation starts where another ends.
size_t mappedSize(size_t size) { return (size / kPage + 2) * kPage; }

char *map(size_t size, int protection) {
  void *address = mmap(nullptr, mappedSize(size), protection,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(address != MAP_FAILED, cudaErrorMemoryAllocation, "the host is out of memory");
  return static_cast<char *>(address);
}

auto &allocations() {
  static auto *all = new std::map<const void *, std::unique_ptr<Allocation>>;
  return *all;
}

} // namespace

Allocation::Allocation(size_t size, int device)
    : device(device), size(size),
      start(map(size, device == kHost ? PROT_READ | PROT_WRITE : PROT_NONE)),
      storage(device == kHost ? start : map(size, PROT_READ | PROT_WRITE)),
      filledPages(size / kPage + 1, device == kHost) {
  if (device == kHost)
    std::memset(storage, 0xff, size);
}

Allocation::Allocation(char *start, size_t size, int device)
    : device(device), size(size), start(start), storage(start), isAdopted(true),
      filledPages(size / kPage + 1, true) {}

Allocation::~Allocation() {
  if (isAdopted)
    return;
  munmap(start, mappedSize(size));
  if (storage != start)
    munmap(storage, mappedSize(size));
}

void *Allocation::create(size_t size, int device) {
  require(size > 0, cudaErrorInvalidValue, "an allocation of no bytes");
  require(size <= kCapacity, cudaErrorMemoryAllocation, "the device is out of memory");
  auto allocation = std::make_unique<Allocation>(size, device);
  char *address = allocation->start;
  allocations()[address] = std::move(allocation);
  return address;
}

void Allocation::adopt(char *start, size_t size, int device) {
  allocations()[start] = std::make_unique<Allocation>(start, size, device);
}

void Allocation::destroy(const void *address) {
  require(allocations().erase(address) == 1, cudaErrorInvalidValue, "not an allocation's address");
}

Allocation *Allocation::find(const void *address) {
  auto next = allocations().upper_bound(address);
  if (next == allocations().begin())
    return nullptr;
  Allocation &allocation = *std::prev(next)->second;
  return address < allocation.start + allocation.size ? &allocation : nullptr;
}

Allocation &Allocation::reachedBy(const Work &work, const void *address) {
  Allocation *allocation = find(address);
  require(allocation, cudaErrorIllegalAddress, "an address outside device memory");
  require(allocation->device == kHost || allocation->device == work.device, cudaErrorIllegalAddress,
          "another device's pointer");
  return *allocation;
}

char *Allocation::bytes(const void *address, size_t count) {
  size_t offset = static_cast<const char *>(address) - start;
  require(offset <= size && count <= size - offset, cudaErrorIllegalAddress,
          "an access past the end of an allocation");
  for (size_t page = offset / kPage; page * kPage < offset + count; ++page) {
    if (!filledPages[page])
      std::memset(storage + page * kPage, 0xff, kPage);
    filledPages[page] = true;
  }
  return storage + offset;
}

void Allocation::noteUse(const Work &work, const char *begin, const char *end, Access access) {
  if (device == kHost)
    return;
  Machine &machine = Machine::get();
  std::erase_if(uses, [&](const Use &use) {
    if (use.end <= begin || end <= use.begin)
      return false;
    bool ordered = covers(work.clock, use.lane, use.id);
    if (!ordered && (access == Access::Write || use.access == Access::Write))
      machine.poison("a race between " + use.name + " and " + work.name +
                     ", which no stream or event orders");
    // Whatever would race with an earlier use that this one hides also races with this one.
    return ordered && begin <= use.begin && use.end <= end &&
           (access == Access::Write || use.access == Access::Read);
  });
  uses.push_back({begin, end, access, work.lane, work.id, work.name});
}

char *touch(const Work &work, const void *address, size_t count, Access access) {
  if (count == 0)
    return nullptr;
  Allocation &allocation = Allocation::reachedBy(work, address);
  char *bytes = allocation.bytes(address, count);
  const auto *begin = static_cast<const char *>(address);
  allocation.noteUse(work, begin, begin + count, access);
  return bytes;
}

} // namespace strew::sim
