#ifndef STREW_RUNTIME_MPI_STARTUP_H
#define STREW_RUNTIME_MPI_STARTUP_H

#include "absl/status/status.h"

#include <chrono>

namespace strew::runtime::mpi {

/// Initialises MPI unless the host has, and then finalises it when the process exits.
absl::Status ensureStarted(std::chrono::duration<double> timeout);

/// Finalising waits for every process, so it must be skipped once one is lost. mpirun then ends the
/// job when this process exits.
void skipFinalizing();

} // namespace strew::runtime::mpi

#endif // STREW_RUNTIME_MPI_STARTUP_H
