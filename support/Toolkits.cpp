#include "support/Toolkits.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <initializer_list>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>

namespace strew {

namespace fs = std::filesystem;
using Folders = std::vector<fs::path>;

static Folders foldersIn(std::initializer_list<const char *> variables) {
  Folders folders;
  for (const char *variable : variables)
    if (const char *value = std::getenv(variable); value && *value)
      folders.emplace_back(value);
  return folders;
}

static void addOwnersOf(const char *program, Folders &roots) {
  const char *path = std::getenv("PATH");
  std::istringstream folders(path ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::error_code error;
    const fs::path real = fs::canonical(fs::path(folder) / program, error);
    if (!error && !folder.empty())
      roots.push_back(real.parent_path().parent_path());
  }
}

/// The one that holds strew's wheel, if any does, and those of the active environments.
static Folders sitePackages() {
  Folders sites{ownRoot().parent_path()};
  for (const fs::path &environment : foldersIn({"VIRTUAL_ENV", "CONDA_PREFIX"})) {
    std::error_code error;
    for (fs::directory_iterator entry(environment / "lib", error), end; entry != end;
         entry.increment(error))
      if (entry->path().filename().string().starts_with("python3"))
        sites.push_back(entry->path() / "site-packages");
  }
  return sites;
}

fs::path ownRoot() {
  Dl_info info;
  // For a program, dladdr gives only the name that it was started with.
  const bool isLibrary = dladdr(reinterpret_cast<void *>(&ownRoot), &info) != 0 &&
                         std::string_view(info.dli_fname).ends_with(".so");
  std::error_code ignored;
  return fs::canonical(isLibrary ? info.dli_fname : "/proc/self/exe", ignored)
      .parent_path()
      .parent_path();
}

Folders cudaRoots() {
  Folders roots = foldersIn({"STREW_CUDA_TOOLKIT", "CUDA_HOME", "CUDA_PATH"});
  // Wheels that were installed with strew have its version of CUDA, which the machine's may not.
  for (const fs::path &site : sitePackages())
    for (const char *wheel : {"nvidia/cu13", "nvidia/nccl"})
      roots.push_back(site / wheel);
  addOwnersOf("ptxas", roots);
  for (const fs::path &prefix : foldersIn({"CONDA_PREFIX"}))
    roots.push_back(prefix);
  roots.emplace_back("/usr/local/cuda");
  return roots;
}

Folders mpiRoots() {
  Folders roots;
  // A rank's parent is the launcher, or on another host its daemon.
  std::error_code error;
  const fs::path parent = fs::canonical("/proc/" + std::to_string(getppid()) + "/exe", error);
  if (!error)
    roots.push_back(parent.parent_path().parent_path());
  addOwnersOf("mpirun", roots);
  for (const fs::path &prefix : foldersIn({"OPAL_PREFIX", "CONDA_PREFIX"}))
    roots.push_back(prefix);
  return roots;
}

} // namespace strew
