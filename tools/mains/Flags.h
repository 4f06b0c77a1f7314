// What strew-compile and strew-run share: the flags that configure the driver.

#ifndef STREW_TOOLS_MAINS_FLAGS_H
#define STREW_TOOLS_MAINS_FLAGS_H

#include "driver/Driver.h"

#include "mlir/Support/Timing.h"
#include "llvm/Support/CommandLine.h"

#include <string>
#include <vector>

namespace mlir::strew {

struct ProgramFlags {
  template <typename T>
  using Flag = llvm::cl::opt<T>;
  using List = llvm::cl::list<std::string>;
  using Help = llvm::cl::desc;
  using Named = llvm::cl::value_desc;

  llvm::cl::OptionCategory category{"Sharding options"};
  llvm::cl::cat shared{category};
  Flag<std::string> file{llvm::cl::Positional, llvm::cl::Required, Help("FILE"), shared};
  Flag<std::string> target{"target", llvm::cl::init("cpu"), Named("target"),
                           Help("cpu (the default), cuda, or a chip such as cuda:sm_90"), shared};
  List entries{
      "entry", llvm::cl::CommaSeparated, Named("names"),
      Help("The function to compile, or several; by default main, else the only public one"),
      shared};
  Flag<std::string> mesh{"mesh", Named("axes"), Help("The mesh, such as dp=2,tp=4"), shared};
  List arguments{"arg", Named("N=placements"),
                 Help("Shards an argument, by number or name: --arg='0=shard(0), replicate'"),
                 shared};
  List results{"result", Named("N=placements"), Help("Shards a result: --result='0=replicate, ?'"),
               shared};
  Flag<std::string> hardware{"hardware", Named("profile"),
                             Help("What plans are priced for: cpu, a100, h100, h200, b200 or a "
                                  "JSON file; by default the target's"),
                             shared};
  Flag<bool> widenReductions{"widen-reductions", Help("Keep and send partial sums of bf16 as f32"),
                             shared};
  Flag<bool> tf32{"tf32", Help("On CUDA, let products of f32 round their operands to TF32"),
                  shared};
  Flag<bool> temporariesApart{
      "temporaries-apart",
      Help("On CUDA, allocate each temporary by itself, so that a memory checker sees overruns"),
      shared};
  Flag<bool> noFoldViewMatmul{"no-fold-view-matmul",
                              Help("Leave view -> matmul -> view as it is written"), shared};

  Flag<bool> solves{"auto", Help("Choose all open placements with the solver"), shared};
  Flag<std::string> memoryLimit{
      "memory-limit", Named("bytes"),
      Help("The most that a rank may hold at once, such as 40GiB; implies --auto"), shared};
  Flag<bool> noImplicitCollectives{
      "no-implicit-collectives",
      Help("Make any collective that no strew.redistribute asks for an error"), shared};
  Flag<bool> explainsChoices{
      "explain-choices", Help("Print each op's strategy, and the prices of the next best"), shared};
  Flag<bool> noSchedule{"no-schedule",
                        Help("Neither recompute nor overlap collectives with other work"), shared};
  Flag<std::string> pipeline{"pipeline", Named("axis"),
                             Help("Cut the program into stages along this mesh axis"), shared};
  Flag<int64_t> microbatches{"microbatches", Named("count"),
                             Help("Of a pipeline; by default one for each stage"), shared};
  Flag<std::string> order{"order", llvm::cl::init("1f1b"), Named("name"),
                          Help("Of a pipeline's passes: gpipe, 1f1b or zero-bubble"), shared};
  Flag<int64_t> interleave{"interleave", llvm::cl::init(1), Named("count"),
                           Help("The stages on each rank of a pipeline"), shared};
  Flag<std::string> recompute{"recompute", llvm::cl::init("auto"), Named("policy"),
                              Help("auto (what the memory limit needs), none, selective or full"),
                              shared};

  /// Parses the command line, and exits on `--help`, `--version` or a bad flag.
  void parse(int argc, char **argv, const llvm::cl::OptionCategory &own, StringRef overview);
  DriverOptions driverOptions();
  /// Gives the driver the file that the command line names.
  LogicalResult load(Driver &driver) const;
  /// The files that compiling may read.
  std::vector<std::string> sources() const { return {file, hardware}; }

  DefaultTimingManager timing;
  TimingScope wholeTime;
};

} // namespace mlir::strew

#endif // STREW_TOOLS_MAINS_FLAGS_H
