// Asks the real cuDNN whether a GPU can run each routine on standard input. It needs no GPU, only a
// libcuda.so.1, which may be the toolkit's stub.
//
//   ask-cudnn PROPERTIES < LOG
//
// It prints a line for each: "yes", or the reason why not.

#include "runtime/cudnn/CudnnGraph.h"
#include "test/gpu/simulator/RoutineText.h"

#include <sstream>

int main(int count, char **arguments) {
  if (count != 2)
    return 2;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream text(line);
    const absl::Status status =
        strew::runtime::CudnnGraph::checkSupport(strew::sim::readRoutine(text), arguments[1]);
    std::string answer = status.ok() ? "yes" : std::string(status.message());
    std::ranges::replace(answer, '\n', ' ');
    std::cout << answer << '\n';
  }
}
