#include "tools/run/Run.h"

#include "runtime/Errors.h"
#include "support/OutputPaths.h"
#include "tools/run/Check.h"
#include "tools/run/Instance.h"
#include "tools/run/Report.h"
#include "tools/run/ResultFile.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <string_view>

namespace strew::run {
namespace {

using runtime::invalid;

/// Set under Open MPI's mpirun.
const char *mpiRank() { return std::getenv("OMPI_COMM_WORLD_RANK"); }

bool isFirstProcess() { return !mpiRank() || std::string_view(mpiRank()) == "0"; }

void tell(std::string_view kind, std::string_view message) {
  std::fputs(absl::StrCat("strew-run: ", kind, ": ", message, "\n").c_str(), stderr);
}

/// Every output is open until all are committed, and a limit on file size should be an error.
void prepareForOutputs() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  std::signal(SIGXFSZ, SIG_IGN);
}

class Runner {
public:
  Runner(const Options &options, Instance &instance) : options(options), instance(instance) {}

  absl::Status run(const strew_program *unsharded, const PerturbedProgram &perturbed) {
    STREW_RETURN_IF_ERROR(checkSameFlags(unsharded != nullptr));
    STREW_RETURN_IF_ERROR(instance.agree(runtime::guarded([&] { return openFiles(); })));
    if (isFirstProcess())
      for (const std::string &note : arguments.notes)
        tell("note", note);
    STREW_RETURN_IF_ERROR(instance.prepare(arguments));
    STREW_RETURN_IF_ERROR(repeat());
    STREW_ASSIGN_OR_RETURN(const std::string done, summary(instance, statistics, seconds));
    print(done);
    if (unsharded) {
      STREW_ASSIGN_OR_RETURN(const std::string verdict,
                             checkResults(instance, unsharded, perturbed, arguments, options));
      print(verdict);
    }
    for (ResultFile &output : outputs)
      STREW_RETURN_IF_ERROR(output.write(instance));
    return instance.agree(instance.isLocal(0) ? commit() : absl::OkStatus());
  }

private:
  std::string statisticsPath() const {
    return options.statistics == "-" ? "/dev/stdout" : options.statistics;
  }

  void print(const std::string &text) const {
    const bool isStdoutTaken =
        statisticsPath() == "/dev/stdout" || std::ranges::count(options.outputs, "/dev/stdout") > 0;
    if (isFirstProcess())
      std::fputs(text.c_str(), isStdoutTaken ? stderr : stdout);
    std::fflush(stdout);
  }

  /// Processes that would take different steps would wait for each other.
  absl::Status checkSameFlags(bool isChecked) const {
    if (!instance.processes())
      return absl::OkStatus();
    const std::array<int64_t, 5> own{options.sourceDigest, options.repeat,
                                     static_cast<int64_t>(options.seed),
                                     std::ssize(options.outputs), isChecked};
    STREW_ASSIGN_OR_RETURN(const std::vector<int64_t> all, instance.processes()->allGather(own));
    for (size_t index = own.size(); index < all.size(); ++index)
      if (all[index] != all[index % own.size()])
        return invalid("ranks 0 and ", index / own.size(), " were started with different ",
                       index % own.size() == 0 ? "programs"
                                               : "--repeat, --seed, --output or --check");
    return absl::OkStatus();
  }

  /// Before the run, so that a mistake costs no time.
  absl::Status openFiles() {
    const Function &function = instance.function();
    if (options.repeat < 1)
      return invalid("--repeat must be at least 1");
    const std::span results(function.results);
    const bool isOneForAll =
        options.outputs.size() == 1 && ResultFile::holdsSeveral(options.outputs.front());
    if (!isOneForAll && !options.outputs.empty() && options.outputs.size() != results.size())
      return invalid("got ", options.outputs.size(), " --output files for ", results.size(),
                     " results; give one for each, or one .npz or .safetensors file for all");
    for (const std::string &path : options.outputs) {
      outputs.emplace_back(path, isOneForAll ? results : results.subspan(outputs.size(), 1));
    }
    STREW_ASSIGN_OR_RETURN(arguments, Arguments::choose(options, function));
    if (!instance.isLocal(0))
      return absl::OkStatus();

    STREW_RETURN_IF_ERROR(verifyNothingIsLost());
    for (ResultFile &output : outputs) {
      STREW_RETURN_IF_ERROR(output.verify());
      STREW_RETURN_IF_ERROR(open(output.file, output.path));
    }
    if (options.statistics.empty())
      return absl::OkStatus();
    STREW_RETURN_IF_ERROR(
        toStatus(verifyFormat(options.statistics, "the statistics", {".json", ".txt"})));
    return open(statisticsFile, statisticsPath());
  }

  absl::Status open(OutputFile &file, const std::string &path) {
    opened.push_back(&file);
    return toStatus(file.open(path));
  }

  absl::Status verifyNothingIsLost() const {
    // The program declares that such a result is the argument's new value.
    std::vector<std::string> read = options.inputs;
    for (const ResultFile &output : outputs) {
      if (ResultFile::holdsSeveral(output.path) || output.results.front().alias < 0)
        continue;
      const std::string &old = arguments.inputs[output.results.front().alias]->origin;
      if (isSameFile(old, output.path))
        std::erase(read, old);
    }
    read.insert(read.end(), options.sources.begin(), options.sources.end());
    for (const Weights &weights : options.weights) {
      read.push_back(weights.path);
      for (const auto &[name, shard] : weights.shards)
        read.push_back(shard);
    }
    std::vector<std::string> written = options.outputs;
    written.push_back(options.statistics);
    return toStatus(verifyDistinct(read, written));
  }

  absl::Status repeat() {
    for (int64_t round = 0; round < options.repeat; ++round) {
      if (round > 0)
        STREW_RETURN_IF_ERROR(instance.restore(arguments));
      STREW_ASSIGN_OR_RETURN(statistics, instance.run());
      seconds.push_back(statistics.seconds);
    }
    return absl::OkStatus();
  }

  absl::Status commit() {
    if (!options.statistics.empty())
      STREW_RETURN_IF_ERROR(toStatus(writeStatistics(statisticsFile, statistics, seconds)));
    return toStatus(OutputFile::commit(opened));
  }

  const Options &options;
  Instance &instance;
  Arguments arguments;
  std::deque<ResultFile> outputs;
  OutputFile statisticsFile;
  std::vector<OutputFile *> opened;
  strew_statistics statistics{};
  std::vector<double> seconds;
};

} // namespace

int run(const Options &options, const strew_program *program, const strew_program *unsharded,
        const PerturbedProgram &perturbed) {
  prepareForOutputs();
  bool hasJoined = false;
  const absl::Status status = runtime::guarded([&]() -> absl::Status {
    STREW_ASSIGN_OR_RETURN(const Function function, Function::find(program, options.entry));
    hasJoined = true;
    STREW_ASSIGN_OR_RETURN(
        Instance instance,
        Instance::start(function, mpiRank() ? STREW_MPI_WORLD : STREW_THREADS, options));
    return Runner(options, instance).run(unsharded, perturbed);
  });
  // The processes agree on an error, unless it is that they cannot reach each other.
  const bool isShared = hasJoined && !absl::IsDeadlineExceeded(status) &&
                        !absl::IsUnavailable(status) && !absl::IsInternal(status);
  if (!status.ok() && (isFirstProcess() || !isShared))
    tell("error", status.message());
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}

std::optional<double> medianSeconds(const Options &options, const strew_program *program) {
  std::vector<double> seconds;
  const absl::Status status = runtime::guarded([&]() -> absl::Status {
    STREW_ASSIGN_OR_RETURN(const Function function, Function::find(program, options.entry));
    STREW_ASSIGN_OR_RETURN(Instance instance, Instance::start(function, STREW_THREADS, options));
    STREW_ASSIGN_OR_RETURN(Arguments arguments, Arguments::choose(options, function));
    STREW_RETURN_IF_ERROR(instance.prepare(arguments));
    while (std::ssize(seconds) < options.repeat) {
      STREW_ASSIGN_OR_RETURN(const strew_statistics statistics, instance.run());
      seconds.push_back(statistics.seconds);
    }
    return absl::OkStatus();
  });
  if (!status.ok()) {
    tell("error", status.message());
    return std::nullopt;
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

} // namespace strew::run
