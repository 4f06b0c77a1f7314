#include "tools/run/Run.h"

#include "runtime/strew.h"
#include "support/OutputFile.h"
#include "tools/mains/Calibrate.h"
#include "tools/mains/Checkpoint.h"
#include "tools/mains/Flags.h"
#include "tools/mains/Tools.h"
#include "transforms/perturb/Perturb.h"

#include "llvm/BinaryFormat/Magic.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Threading.h"
#include "llvm/Support/WithColor.h"
#include "llvm/Support/xxhash.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace mlir::strew {

namespace cl = llvm::cl;

constexpr StringLiteral kOverview =
    "Runs a program, given as MLIR or as a compiled library, on its mesh's ranks.\n\n"
    "  strew-run model.mlir --check\n"
    "  strew-run model.so --input=x.npy --input=w.npy --output=y.npy\n"
    "  strew-run --calibrate profile.json\n";

namespace {

/// Lets a list be written as `[2, 3]` or `(2, 3)`.
struct SizeParser : cl::basic_parser<int64_t> {
  using basic_parser::basic_parser;

  /// True on an error, as LLVM's are.
  static bool parse(cl::Option &option, StringRef, StringRef text, int64_t &size) {
    return text.trim(" []()").getAsInteger(0, size) && option.error("'" + text + "' is not a size");
  }
};

struct RunFlags : ProgramFlags {
  cl::OptionCategory running{"Running options"};
  cl::cat own{running};
  List inputs{"input", Named("file.npy"),
              Help("A whole tensor for each argument, in order; with none, they are random"), own};
  List weights{"weights", Named("path"),
               Help("Gives arguments by name, from a .safetensors or .npz file, or a checkpoint's "
                    "folder or index"),
               own};
  List outputs{
      "output", Named("file.npy"),
      Help("Where to write each whole result, in order; one .npz or .safetensors file takes all"),
      own};
  Flag<bool> check{"check", Help("Compare the results with the unsharded program's"), own};
  Flag<int64_t> repeat{"repeat", cl::init(1), Named("N"), Help("Run and time it N times"), own};
  Flag<std::string> statistics{"statistics", Named("file.json"),
                               Help("Where to write what the runtime counted and timed"), own};
  Flag<uint64_t> seed{"seed", Named("N"), Help("Of the random inputs"), own};
  cl::list<int64_t, bool, SizeParser> sizes{
      "sizes", cl::CommaSeparated, Named("N,..."),
      Help("The dynamic sizes of random inputs: one for all, or one each"), own};
  Flag<double> timeout{"timeout", Named("seconds"), Help("How long a rank waits for another"), own};
  Flag<int64_t> threads{"rank-threads", Named("N"),
                        Help("For each rank; by default its share of the cores"), own};
  Flag<bool> calibrates{
      "calibrate", Help("Measure this machine on the ranks of --mesh, and write a profile to FILE"),
      own};

  ::strew::run::Options toOptions() const {
    return {entries.empty() ? "" : StringRef(entries[0]).trim().ltrim('@').str(),
            {inputs.begin(), inputs.end()},
            /*weights=*/{},
            {outputs.begin(), outputs.end()},
            statistics,
            repeat,
            seed,
            {sizes.begin(), sizes.end()},
            timeout,
            threads,
            /*sourceDigest=*/0,
            sources()};
  }
};

using Program =
    std::unique_ptr<strew_program, decltype([](strew_program *p) { strew_program_destroy(p); })>;

struct Programs {
  Program sharded;
  /// For `--check`.
  Program unsharded;
  Program perturbed;
  int64_t sourceDigest = 0;
};

} // namespace

static LogicalResult take(function_ref<strew_error *(strew_program **)> load, Driver &driver,
                          Program &program) {
  strew_program *loaded = nullptr;
  strew_error *error = load(&loaded);
  program.reset(loaded);
  if (!error)
    return success();
  driver.error() << std::string(strew_error_message(error));
  strew_error_destroy(error);
  return failure();
}

static LogicalResult adopt(const FailureOr<LoadedLibrary> &compiled, Driver &driver,
                           Program &program) {
  if (failed(compiled))
    return failure();
  const LoadedLibrary &library = compiled.value();
  return take(
      [&](strew_program **out) {
        return strew_program_adopt(library.library, library.release, library.owner, out);
      },
      driver, program);
}

static LogicalResult loadLibrary(const RunFlags &flags, Driver &driver, Program &program) {
  const cl::Option *sourceOnly[] = {&flags.check,
                                    &flags.mesh,
                                    std::addressof(flags.arguments),
                                    std::addressof(flags.results),
                                    &flags.widenReductions,
                                    &flags.noFoldViewMatmul,
                                    &flags.solves,
                                    &flags.memoryLimit,
                                    &flags.noImplicitCollectives,
                                    &flags.explainsChoices,
                                    &flags.noSchedule,
                                    &flags.recompute};
  for (const cl::Option *flag : sourceOnly)
    if (flag->getNumOccurrences() > 0)
      return driver.error() << "--" << flag->ArgStr << " needs the program's MLIR, but "
                            << flags.file.getValue() << " is compiled";
  // A bare name would be searched for as a system library.
  SmallString<128> path(flags.file.getValue());
  (void)llvm::sys::fs::make_absolute(path);
  if (failed(take([&](strew_program **out) { return strew_program_load(path.c_str(), out); },
                  driver, program)))
    return failure();
  strew_program_info info{sizeof(info)};
  strew_error_destroy(strew_program_describe(program.get(), &info));
  StringRef target = info.target == STREW_CPU ? "cpu" : "cuda";
  if (flags.target.getNumOccurrences() > 0 &&
      !StringRef(flags.target).split(':').first.equals_insensitive(target))
    return driver.error() << "--target=" << flags.target.getValue() << ": " << flags.file.getValue()
                          << " is compiled for " << target;
  return success();
}

/// Its name counts too, since damage may have reached its first bytes.
static bool isLibrary(StringRef path) {
  llvm::file_magic magic;
  return llvm::sys::fs::is_regular_file(path) && !llvm::identify_magic(path, magic) &&
         (magic == llvm::file_magic::elf_shared_object || path.ends_with(".so"));
}

static LogicalResult loadPrograms(const RunFlags &flags, Driver &driver, Programs &programs) {
  if (flags.entries.size() > 1)
    return driver.error() << "--entry: strew-run runs one function";
  if (isLibrary(flags.file))
    return loadLibrary(flags, driver, programs.sharded);
  if (failed(flags.load(driver)) || (flags.check && failed(driver.keepUnsharded())) ||
      failed(driver.shard()) || failed(adopt(driver.emitToMemory(), driver, programs.sharded)))
    return failure();
  programs.sourceDigest = static_cast<int64_t>(llvm::xxh3_64bits(driver.source()));
  if (!flags.check)
    return success();
  return adopt(driver.compileUnsharded(/*isPerturbed=*/false), driver, programs.unsharded);
}

static int32_t giveSeed(const strew_kernel_call *call) {
  *static_cast<int32_t *>(call->results[0]->data) = *static_cast<int32_t *>(call->user_data);
  return 0;
}

/// strew-convert writes the weights of model.mlir to model.weights.safetensors. They are used
/// unless the flags give others.
static void addWeightsBeside(StringRef file, const strew_program *program,
                             ::strew::run::Options &options) {
  SmallString<128> path(file);
  llvm::sys::path::replace_extension(path, "weights.safetensors");
  if (!options.weights.empty() || !llvm::sys::fs::is_regular_file(path))
    return;
  int64_t entry = 0;
  strew_entry_info info{sizeof(info)};
  const char *name = options.entry.empty() ? nullptr : options.entry.c_str();
  strew_error_destroy(strew_program_find_entry(program, name, &entry));
  strew_error_destroy(strew_entry_describe(program, entry, &info));
  if (std::cmp_equal(options.inputs.size(), info.argument_count))
    return;
  llvm::WithColor::note() << "no --weights, so using " << path << "\n";
  options.weights.push_back({path.str().str()});
}

/// By default there is a rank for each core, or one GPU.
static FailureOr<int64_t> countRanks(const RunFlags &flags, bool isGpu) {
  if (flags.mesh.empty())
    return isGpu ? 1 : llvm::hardware_concurrency().compute_thread_count();
  Driver sized({.annotations = {.mesh = flags.mesh}, .reports = true}, llvm::errs());
  if (failed(sized.load(llvm::MemoryBuffer::getMemBuffer("func.func @main() { return }"))) ||
      failed(sized.shard()))
    return failure();
  return sized.report()->mesh.rankCount();
}

static LogicalResult writeProfile(const RunFlags &flags, Driver &driver) {
  std::string path = flags.outputs.empty() ? flags.file.getValue() : flags.outputs.front();
  if (!path.empty() && path != "-" && !StringRef(path).ends_with_insensitive(".json"))
    return driver.error() << "--calibrate writes a .json file, not " << path;
  const bool isGpu = StringRef(flags.target).starts_with_insensitive("cuda");
  FailureOr<int64_t> ranks = countRanks(flags, isGpu);
  if (failed(ranks))
    return failure();
  auto time = [&](const std::string &text) -> std::optional<double> {
    // Every rank does all of the work.
    Driver own({.target = flags.target, .spmd = {.hardware = "", .replicates = true}},
               llvm::errs());
    Program program;
    if (failed(own.load(llvm::MemoryBuffer::getMemBuffer(text))) || failed(own.shard()) ||
        failed(adopt(own.emitToMemory(), own, program)))
      return std::nullopt;
    return ::strew::run::medianSeconds(
        {.repeat = 9, .timeout = flags.timeout, .threads = flags.threads}, program.get());
  };
  std::optional<std::string> profile = calibrate(ranks.value(), isGpu, time);
  if (!profile)
    return failure();
  ::strew::FileError error =
      ::strew::writeFileAtomically(path.empty() || path == "-" ? "/dev/stdout" : path, *profile);
  return error ? driver.error() << *error : success();
}

int runMain(int argc, char **argv) {
  RunFlags flags;
  flags.file.setNumOccurrencesFlag(cl::Optional);
  flags.parse(argc, argv, flags.running, kOverview);
  std::optional<Driver> driver(std::in_place, flags.driverOptions(), llvm::errs());
  if (flags.calibrates)
    return succeeded(writeProfile(flags, *driver)) ? 0 : 1;
  if (flags.file.empty()) {
    driver->error() << "strew-run needs a FILE; see --help";
    return 1;
  }
  ::strew::run::Options options = flags.toOptions();
  for (const std::string &path : flags.weights) {
    if (llvm::Error error = ::strew::run::findWeights(path, options.weights)) {
      driver->error() << toString(std::move(error));
      return 1;
    }
  }
  Programs programs;
  if (failed(loadPrograms(flags, *driver, programs)))
    return 1;
  addWeightsBeside(flags.file, programs.sharded.get(), options);
  options.sourceDigest = programs.sourceDigest;
  // The program's constants may be large.
  if (!flags.check)
    driver.reset();
  auto perturbed = [&](int32_t *seed) {
    // The call is gone from a program that needs no noise.
    if (succeeded(
            adopt(driver->compileUnsharded(/*isPerturbed=*/true), *driver, programs.perturbed)))
      strew_error_destroy(
          strew_program_bind_kernel(programs.perturbed.get(), kSeedKernel.data(), giveSeed, seed));
    return programs.perturbed.get();
  };
  return ::strew::run::run(options, programs.sharded.get(), programs.unsharded.get(), perturbed);
}

} // namespace mlir::strew
