// Gives a fuzz target each line of a file. The target aborts on a fault.

#include <cstddef>
#include <fstream>
#include <iostream>
#include <string>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size);

int main(int argc, char **argv) {
  std::ifstream seeds(argc > 1 ? argv[1] : "");
  int count = 0;
  for (std::string seed; std::getline(seeds, seed); ++count) {
    std::cerr << seed << '\n';
    LLVMFuzzerTestOneInput(seed.data(), seed.size());
  }
  return count > 0 ? 0 : 1;
}
