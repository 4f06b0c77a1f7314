// The kit's program. `check SCRATCH FOLDER...` compares compiled cases' results with stored
// ones; `time LIBRARY...` times programs on random inputs. It skips what needs more GPUs.

#include "runtime/Errors.h"
#include "runtime/api/Context.h"
#include "runtime/collectives/Elements.h"
#include "test/gpu/kit/OneRank.h"
#include "tools/formats/Npy.h"
#include "tools/run/Run.h"

#include "absl/strings/str_format.h"

#include <cuda_runtime_api.h>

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

absl::StatusOr<Array> read(const fs::path &path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes(std::istreambuf_iterator<char>(file), {});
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

std::vector<std::string> numbered(const fs::path &folder, std::string_view stem) {
  std::vector<std::string> paths;
  for (fs::path path; fs::exists(path = folder / absl::StrCat(stem, paths.size(), ".npy"));)
    paths.push_back(path);
  return paths;
}

class Kit {
public:
  explicit Kit(int gpus) : gpus(gpus) {}

  absl::Status check(const fs::path &folder, const fs::path &scratch) const {
    STREW_ASSIGN_OR_RETURN(const Program program, load(folder / "program.so"));
    double tolerance = 0;
    if (!(std::ifstream(folder / "tolerance") >> tolerance))
      return runtime::invalid("the case has no tolerance");
    const std::vector<std::string> expected = numbered(folder, "expected");
    run::Options options{.inputs = numbered(folder, "in"), .timeout = kTimeoutSeconds};
    while (options.outputs.size() < expected.size())
      options.outputs.push_back(scratch / absl::StrCat(options.outputs.size(), ".npy"));
    STREW_RETURN_IF_ERROR(execute(options, program));
    for (size_t i = 0; i < expected.size(); ++i)
      STREW_RETURN_IF_ERROR(compare(options.outputs[i], expected[i], tolerance));
    return absl::OkStatus();
  }

  absl::Status time(const fs::path &library) const {
    STREW_ASSIGN_OR_RETURN(const Program program, load(library));
    return execute({.repeat = kRepeats, .timeout = kTimeoutSeconds}, program);
  }

  void tally(const std::string &name, const absl::Status &outcome) {
    const bool isSkipped = absl::IsOutOfRange(outcome);
    ++(outcome.ok() ? passed : isSkipped ? skipped : failed);
    std::cerr << (outcome.ok() ? "ok    "
                  : isSkipped  ? "skip  "
                               : "FAIL  ")
              << name << (outcome.ok() ? "" : ": ") << outcome.message() << '\n';
  }

  int finish() const {
    std::cerr << absl::StrFormat("%d passed, %d failed, %d skipped, on %d GPU(s)\n", passed, failed,
                                 skipped, gpus);
    return failed == 0 && passed > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
  }

private:
  absl::StatusOr<Program> load(const fs::path &path) const {
    strew_program *loaded = nullptr;
    STREW_RETURN_IF_ERROR(runtime::fromC(strew_program_load(fs::absolute(path).c_str(), &loaded)));
    Program program(loaded, strew_program_destroy);
    strew_program_info info{sizeof info};
    STREW_RETURN_IF_ERROR(runtime::fromC(strew_program_describe(loaded, &info)));
    if (info.rank_count > gpus)
      return absl::OutOfRangeError(absl::StrCat("it needs ", info.rank_count, " GPUs"));
    return program;
  }

  static absl::Status execute(const run::Options &options, const Program &program) {
    return run::run(options, program.get(), nullptr) == EXIT_SUCCESS
               ? absl::OkStatus()
               : absl::InternalError("it did not run; the reason is above");
  }

  int gpus;
  int passed = 0;
  int failed = 0;
  int skipped = 0;
};

} // namespace
} // namespace strew::kit

int main(int argc, char **argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool checks = arguments.size() > 2 && arguments[0] == "check";
  if (!checks && (arguments.size() < 2 || arguments[0] != "time")) {
    std::cerr << "usage: strew-kit check SCRATCH_FOLDER CASE_FOLDER... | time LIBRARY...\n";
    return EXIT_FAILURE;
  }
  int gpus = 0;
  if (cudaError_t error = cudaGetDeviceCount(&gpus); error != cudaSuccess) {
    std::cerr << "no GPU can be used: " << cudaGetErrorString(error) << '\n';
    return EXIT_FAILURE;
  }
  strew::kit::Kit kit(gpus);
  if (checks)
    kit.tally("one_rank_communicators", strew::kit::checkOneRankCommunicator());
  for (const std::filesystem::path path : std::span(arguments).subspan(checks ? 2 : 1))
    kit.tally(path.filename(), checks ? kit.check(path, arguments[1]) : kit.time(path));
  return kit.finish();
}
