#ifndef STREW_TOOLS_MAINS_CHECKPOINT_H
#define STREW_TOOLS_MAINS_CHECKPOINT_H

#include "tools/run/Run.h"

#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace strew::run {

/// Adds what `--weights=path` stands for: a file of tensors, or a Hugging Face checkpoint by its
/// index or its folder.
llvm::Error findWeights(const std::string &path, std::vector<Weights> &weights);

} // namespace strew::run

#endif // STREW_TOOLS_MAINS_CHECKPOINT_H
