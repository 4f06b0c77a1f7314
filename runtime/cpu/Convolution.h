#ifndef STREW_RUNTIME_CPU_CONVOLUTION_H
#define STREW_RUNTIME_CPU_CONVOLUTION_H

#include "runtime/backend/Routines.h"

namespace strew::runtime::cpu {

/// A convolution or one of its gradients in f32, by oneDNN, for a team of this thread's size.
PlannedRoutine planConvolution(const RoutineCall &call);

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_CONVOLUTION_H
