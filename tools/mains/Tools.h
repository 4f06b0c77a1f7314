// The tools' `main` functions, so that other builds of them can link other back ends and runtimes.

#ifndef STREW_TOOLS_MAINS_TOOLS_H
#define STREW_TOOLS_MAINS_TOOLS_H

namespace llvm {
class raw_ostream;
} // namespace llvm

namespace mlir::strew {

int optMain(int argc, char **argv);
int compileMain(int argc, char **argv);
int runMain(int argc, char **argv);

/// Runs one of them, or another `main`, on a stack that input of any depth fits.
int runTool(int (*tool)(int, char **), int argc, char **argv);

void printVersion(llvm::raw_ostream &stream);

} // namespace mlir::strew

#endif // STREW_TOOLS_MAINS_TOOLS_H
