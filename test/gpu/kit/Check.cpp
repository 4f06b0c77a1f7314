// The kit's program. It skips what needs more GPUs than there are.
//
//   probe                      fails if there is no GPU
//   check SCRATCH LIBRARY...   compares compiled cases' results with those stored beside them
//   collectives                tries NCCL on one GPU
//   time LIBRARY...            times programs on random inputs
//   measure LIBRARY FOLDER     runs a program of one rank on in0.bin and so on, directly and from a
//                              graph. It prints both times, and writes direct0.bin, graph0.bin, ...

#include "runtime/Errors.h"
#include "runtime/api/Context.h"
#include "runtime/collectives/Elements.h"
#include "runtime/cuda/Status.h"
#include "test/gpu/kit/Collectives.h"
#include "test/gpu/kit/Tally.h"
#include "test/gpu/kit/WholeCall.h"
#include "tools/formats/Npy.h"
#include "tools/run/Run.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>

namespace strew::kit {
namespace {

namespace fs = std::filesystem;
using Number = std::complex<double>;
using Program = std::unique_ptr<strew_program, void (*)(strew_program *)>;

constexpr double kTimeoutSeconds = 60;
constexpr int64_t kRepeats = 20;

struct Array {
  abi::ElementType type;
  std::vector<Number> numbers;
};

std::string contentsOf(const fs::path &path) {
  std::string bytes(fs::file_size(path), 0);
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

absl::StatusOr<Array> read(const fs::path &path) {
  std::string bytes = contentsOf(path);
  STREW_ASSIGN_OR_RETURN(const run::StoredArray stored, run::parseNpy(bytes, std::ssize(bytes)));
  const int64_t count = (std::ssize(bytes) - stored.offset) / stored.type.bytes();
  Array array{stored.type, std::vector<Number>(count)};
  runtime::loadRow(stored.type, {reinterpret_cast<std::byte *>(bytes.data()) + stored.offset},
                   count, array.numbers.data());
  return array;
}

absl::Status compare(const fs::path &actualPath, const fs::path &expectedPath, double tolerance) {
  STREW_ASSIGN_OR_RETURN(const Array actual, read(actualPath));
  STREW_ASSIGN_OR_RETURN(const Array expected, read(expectedPath));
  if (actual.numbers.size() != expected.numbers.size())
    return runtime::invalid(expectedPath.filename().string(), " has another size");
  double limit = 0;
  if (!expected.type.isInteger())
    for (Number number : expected.numbers)
      limit = std::fmax(limit, tolerance * std::abs(number));
  for (size_t i = 0; i < actual.numbers.size(); ++i) {
    const Number got = actual.numbers[i], wanted = expected.numbers[i];
    if (!(std::abs(got - wanted) <= limit) &&
        !(std::isnan(got.real()) && std::isnan(wanted.real())))
      return runtime::invalid("element ", i, " of ", expectedPath.filename().string(), " is ",
                              wanted.real(), ", but the GPU gave ", got.real());
  }
  return absl::OkStatus();
}

std::vector<std::string> numbered(const fs::path &folder, std::string_view stem,
                                  std::string_view suffix = ".npy") {
  std::vector<std::string> paths;
  for (fs::path path; fs::exists(path = folder / absl::StrCat(stem, paths.size(), suffix));)
    paths.push_back(path);
  return paths;
}

absl::StatusOr<Program> load(const fs::path &path) {
  int gpus = 0;
  STREW_CHECK_CALL(cudaGetDeviceCount, &gpus);
  strew_program *loaded = nullptr;
  STREW_RETURN_IF_ERROR(runtime::fromC(strew_program_load(fs::absolute(path).c_str(), &loaded)));
  Program program(loaded, strew_program_destroy);
  strew_program_info info{sizeof info};
  STREW_RETURN_IF_ERROR(runtime::fromC(strew_program_describe(loaded, &info)));
  if (info.rank_count > gpus)
    return absl::OutOfRangeError(absl::StrCat("it needs ", info.rank_count, " GPUs"));
  return program;
}

absl::Status execute(const run::Options &options, const fs::path &library) {
  STREW_ASSIGN_OR_RETURN(const Program program, load(library));
  return run::run(options, program.get(), nullptr) == EXIT_SUCCESS
             ? absl::OkStatus()
             : absl::InternalError("it did not run; the reason is above");
}

absl::Status checkCase(const fs::path &library, const fs::path &scratch) {
  const fs::path folder = library.parent_path();
  double tolerance = 0;
  if (!(std::ifstream(folder / "tolerance") >> tolerance))
    return runtime::invalid("the case has no tolerance");
  const std::vector<std::string> expected = numbered(folder, "expected");
  run::Options options{.inputs = numbered(folder, "in"), .timeout = kTimeoutSeconds};
  while (options.outputs.size() < expected.size())
    options.outputs.push_back(scratch / absl::StrCat(options.outputs.size(), ".npy"));
  STREW_RETURN_IF_ERROR(execute(options, library));
  for (size_t i = 0; i < expected.size(); ++i)
    STREW_RETURN_IF_ERROR(compare(options.outputs[i], expected[i], tolerance));
  return absl::OkStatus();
}

absl::Status measure(const fs::path &library, const fs::path &folder) {
  STREW_ASSIGN_OR_RETURN(const Program program, load(library));
  std::vector<std::string> inputs;
  for (const std::string &path : numbered(folder, "in", ".bin"))
    inputs.push_back(contentsOf(path));
  WholeCall call;
  STREW_RETURN_IF_ERROR(call.prepare(
      {.struct_size = sizeof(strew_context_options), .target = STREW_CUDA, .rank_count = 1},
      program.get(), inputs));
  for (const std::string_view way : {"direct", "graph"}) {
    if (way == "graph")
      STREW_RETURN_IF_ERROR(call.capture());
    std::vector<double> times(kRepeats);
    for (double &seconds : times) {
      STREW_ASSIGN_OR_RETURN(seconds, call.run());
    }
    std::ranges::sort(times);
    std::cout << way << ' ' << times[kRepeats / 2] << '\n';
    STREW_ASSIGN_OR_RETURN(const std::vector<std::string> results, call.readResults());
    for (size_t i = 0; i < results.size(); ++i)
      std::ofstream(folder / absl::StrCat(way, i, ".bin"), std::ios::binary) << results[i];
  }
  return absl::OkStatus();
}

int exitStatusOf(const absl::Status &outcome) {
  if (!outcome.ok())
    std::cerr << outcome.message() << '\n';
  return outcome.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}

int runCommand(std::string_view command, std::span<const std::string> arguments) {
  if (int gpus = 0; command == "probe")
    return exitStatusOf(cuda::check(cudaGetDeviceCount(&gpus), "finding a GPU"));
  if (command == "check" && !arguments.empty())
    return checkApart(arguments.subspan(1),
                      [&](const std::string &library) { return checkCase(library, arguments[0]); });
  if (command == "collectives")
    return checkApart(std::array<std::string, 1>{"one rank"},
                      [](const std::string &) { return checkOneRankCommunicator(); }) |
           checkApart(std::array<std::string, 1>{"two ranks on one card"},
                      [](const std::string &) { return checkTwoRanksOnOneCard(); });
  if (command == "time")
    return checkApart(arguments, [](const std::string &library) {
      return execute({.repeat = kRepeats, .timeout = kTimeoutSeconds}, library);
    });
  if (command == "measure" && arguments.size() == 2)
    return exitStatusOf(measure(arguments[0], arguments[1]));
  return exitStatusOf(runtime::invalid("run.sh shows how to call this program"));
}

} // namespace
} // namespace strew::kit

int main(int argc, char **argv) {
  const std::vector<std::string> arguments(argv + std::min(argc, 2), argv + argc);
  return strew::kit::runCommand(argc > 1 ? argv[1] : "", arguments);
}
