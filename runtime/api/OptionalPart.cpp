#include "runtime/api/OptionalPart.h"

#include "support/Toolkits.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace strew::runtime {
namespace {

struct Description {
  const char *library;
  const char *maker;
  /// Each after those that it needs itself.
  std::vector<const char *> needs;
  std::vector<std::filesystem::path> roots;
  const char *purpose;
  const char *remedy;
};

Description describe(OptionalPart part) {
  if (part == OptionalPart::Mpi)
    return {"libstrew_mpi.so",
            "strewMakeMpiProcesses",
            {"libmpi.so.40"},
            mpiRoots(),
            "running as processes needs Open MPI's ",
            "put its mpirun on PATH, or its libraries' folder in LD_LIBRARY_PATH"};
  return {"libstrew_cuda.so",
          "strewMakeCudaBackend",
          {"libcudart.so.13", "libcublasLt.so.13", "libcublas.so.13", "libnccl.so.2"},
          cudaRoots(),
          "running on CUDA needs NVIDIA's ",
          "set CUDA_HOME or LD_LIBRARY_PATH, or pip install nvidia-cuda-runtime, nvidia-cublas and "
          "nvidia-nccl-cu13"};
}

void *openLibrary(const std::string &path) { return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); }

/// Once a library is loaded, from wherever, the loader finds it by its name.
bool preload(const char *name, const std::vector<std::filesystem::path> &roots) {
  return openLibrary(name) || std::ranges::any_of(roots, [&](const std::filesystem::path &root) {
           return openLibrary(root / "lib64" / name) || openLibrary(root / "lib" / name);
         });
}

} // namespace

absl::StatusOr<void *> loadMaker(OptionalPart part) {
  const Description wanted = describe(part);
  void *handle = openLibrary(wanted.library);
  if (!handle && !std::string_view(dlerror()).starts_with(wanted.library)) {
    std::vector<std::string_view> missing;
    for (const char *name : wanted.needs)
      if (!preload(name, wanted.roots))
        missing.emplace_back(name);
    if (!missing.empty())
      return absl::UnavailableError(
          absl::StrCat(wanted.purpose, absl::StrJoin(missing, ", "), ": ", wanted.remedy));
  }
  if (!handle)
    handle = openLibrary(wanted.library);
  if (void *maker = handle ? dlsym(handle, wanted.maker) : nullptr)
    return maker;
  return absl::UnavailableError(absl::StrCat("cannot load ", wanted.library, ": ", dlerror()));
}

} // namespace strew::runtime
