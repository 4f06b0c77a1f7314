#include "test/gpu/simulator/Machine.h"

#include "test/gpu/simulator/Mailbox.h"
#include "test/gpu/simulator/Simulator.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace strew::sim {
namespace {

constexpr int kDefaultDeviceCount = 64;

void join(Clock &into, const Clock &other) {
  for (auto [lane, id] : other)
    into[lane] = std::max(into[lane], id);
}

} // namespace

bool Work::isReady() const {
  return std::ranges::all_of(after, [](const WorkPtr &work) { return work->done; });
}

int &currentDevice() {
  thread_local int device = 0;
  return device;
}

Machine::Machine() {
  const char *count = std::getenv("STREW_SIMULATED_GPUS");
  deviceCount = count ? std::atoi(count) : kDefaultDeviceCount;
}

Machine &Machine::get() {
  static auto *machine = new Machine;
  return *machine;
}

void Machine::report(const std::string &fault) {
  std::fprintf(stderr, "simulated device: %s\n", fault.c_str());
  faults.push_back(fault);
}

void Machine::poison(const std::string &fault) {
  if (!poisoned)
    report(fault);
  poisoned = true;
}

CUstream_st &Machine::streamOf(cudaStream_t stream) {
  require(streams.contains(stream), cudaErrorInvalidResourceHandle,
          "the stream is the default one, or is destroyed");
  require(stream->device == currentDevice(), cudaErrorInvalidResourceHandle,
          "the stream belongs to another device");
  return *stream;
}

WorkPtr Machine::enqueue(cudaStream_t stream, Work work) {
  work.device = stream->device;
  work.lane = stream->lane;
  if (stream->last)
    work.after.push_back(stream->last);
  stream->last = std::make_shared<Work>(std::move(work));
  if (stream->capture)
    stream->capture->work.push_back(stream->last);
  else
    submit(stream->last);
  return stream->last;
}

void Machine::submit(const WorkPtr &work) {
  work->id = nextId();
  work->clock = hostClock;
  for (const WorkPtr &earlier : work->after) {
    join(work->clock, earlier->clock);
    if (!earlier->done)
      earlier->followers.push_back(work);
  }
  work->clock[work->lane] = work->id;
  pending[work->id] = work;
  if (work->isReady())
    ready[work->id] = work;
  if (work->onSubmit)
    work->onSubmit(work);
  notify();
}

bool Machine::runOne() {
  for (auto latest = ready.rbegin(); latest != ready.rend(); ++latest) {
    WorkPtr work = latest->second;
    try {
      if (work->run && !work->run(*work))
        continue;
    } catch (const Rejection &rejection) {
      poison(work->name + ": " + rejection.reason);
    }
    work->done = true;
    work->after.clear();
    work->run = nullptr;
    work->onSubmit = nullptr;
    pending.erase(work->id);
    ready.erase(work->id);
    for (const WorkPtr &follower : std::exchange(work->followers, {}))
      if (follower->isReady())
        ready[follower->id] = follower;
    notify();
    return true;
  }
  return false;
}

bool Machine::poll(const WorkPtr &work) {
  if (!work)
    return true;
  while (!work->done)
    if (!runOne())
      return false;
  join(hostClock, work->clock);
  return true;
}

void Machine::waitUntil(const std::function<bool()> &holds) {
  if (!hasMailbox())
    return changed.wait(mutex, holds);
  // Other processes cannot notify this one.
  while (!holds())
    changed.wait_for(mutex, std::chrono::milliseconds(1));
}

void Machine::wait(const WorkPtr &work) {
  // A copy, since the caller's may be a stream's `last`, which moves on while this waits.
  waitUntil([this, awaited = work] { return poll(awaited); });
}

void Machine::waitForDevice(int device) {
  std::vector<WorkPtr> awaited;
  for (cudaStream_t stream : streams)
    if (stream->device == device)
      awaited.push_back(stream->last);
  for (const auto &[id, work] : pending)
    if (work->device == device)
      awaited.push_back(work);
  for (const WorkPtr &work : awaited)
    wait(work);
}

std::vector<std::string> takeFaults() {
  Machine &machine = Machine::get();
  std::lock_guard lock(machine.mutex);
  machine.poisoned = false;
  return std::exchange(machine.faults, {});
}

std::map<std::string, int64_t> takeCallCounts() {
  Machine &machine = Machine::get();
  std::lock_guard lock(machine.mutex);
  return std::exchange(machine.callCounts, {});
}

void plantFailure(const std::string &name, int64_t after) {
  Machine &machine = Machine::get();
  std::lock_guard lock(machine.mutex);
  machine.planted = name;
  machine.callsBeforePlanted = after;
}

bool takePlantedFailure() {
  Machine &machine = Machine::get();
  std::lock_guard lock(machine.mutex);
  machine.planted.clear();
  return machine.callsBeforePlanted < 0;
}

void setSharedDriverLock(bool isShared) {
  Machine &machine = Machine::get();
  std::lock_guard lock(machine.mutex);
  machine.sharesDriverLock = isShared;
}

void setDeviceCount(int count) {
  Machine &machine = Machine::get();
  std::lock_guard lock(machine.mutex);
  machine.deviceCount = count;
}

} // namespace strew::sim
