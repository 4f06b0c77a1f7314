// Where strew is installed, and where the user may have installed what it does not bundle.

#ifndef STREW_SUPPORT_TOOLKITS_H
#define STREW_SUPPORT_TOOLKITS_H

#include <filesystem>
#include <vector>

namespace strew {

/// The folder above the `bin` or `lib` from which this code was loaded.
std::filesystem::path ownRoot();

/// Folders whose `bin`, `lib`, `lib64` and `nvvm` may hold NVIDIA's files, the likeliest first.
std::vector<std::filesystem::path> cudaRoots();

/// The same for Open MPI.
std::vector<std::filesystem::path> mpiRoots();

} // namespace strew

#endif // STREW_SUPPORT_TOOLKITS_H
