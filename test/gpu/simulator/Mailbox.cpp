#include "test/gpu/simulator/Mailbox.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>

namespace strew::sim {

static const char *folder() { return std::getenv("STREW_SIMULATED_MAILBOX"); }

bool hasMailbox() { return folder() != nullptr; }

void postLetter(const std::string &name, const std::string &bytes) {
  const std::filesystem::path path = std::filesystem::path(folder()) / name;
  if (std::filesystem::exists(path))
    return;
  const std::string draft = path.string() + ".draft";
  std::ofstream(draft, std::ios::binary) << bytes;
  std::filesystem::rename(draft, path);
}

std::optional<std::string> findLetter(const std::string &name) {
  std::ifstream file(std::filesystem::path(folder()) / name, std::ios::binary);
  if (!file)
    return std::nullopt;
  return std::string(std::istreambuf_iterator<char>(file), {});
}

} // namespace strew::sim
