// A routine's call as one line of text, so that the real cuDNN can be asked about the calls that
// the simulated one has had.

#ifndef STREW_TEST_GPU_SIMULATOR_ROUTINETEXT_H
#define STREW_TEST_GPU_SIMULATOR_ROUTINETEXT_H

#include "runtime/backend/Routines.h"

#include <iostream>

namespace strew::sim {

inline void writeRoutine(std::ostream &out, const runtime::RoutineCall &call) {
  auto writeNumbers = [&](const Shape &numbers) {
    out << ' ' << numbers.size();
    for (int64_t number : numbers)
      out << ' ' << number;
  };
  out << call.name << ' ' << call.operands.size() << ' ' << call.options.size();
  for (const runtime::RoutineCall::Operand &operand : call.operands) {
    out << ' ' << operand.name;
    writeNumbers({static_cast<int64_t>(operand.type.kind), operand.type.bits});
    writeNumbers(operand.sizes);
    writeNumbers(operand.strides);
  }
  for (const abi::Routine::Option &option : call.options) {
    out << ' ' << option.name;
    writeNumbers(option.numbers);
  }
  out << '\n';
}

inline runtime::RoutineCall readRoutine(std::istream &in) {
  auto readCount = [&] {
    size_t count = 0;
    in >> count;
    return count;
  };
  auto readNumbers = [&] {
    Shape numbers(readCount());
    for (int64_t &number : numbers)
      in >> number;
    return numbers;
  };
  runtime::RoutineCall call;
  in >> call.name;
  call.operands.resize(readCount());
  call.options.resize(readCount());
  for (runtime::RoutineCall::Operand &operand : call.operands) {
    in >> operand.name;
    operand.position = &operand - call.operands.data();
    const Shape type = readNumbers();
    operand.type = {static_cast<abi::ElementType::Kind>(type[0]),
                    static_cast<decltype(operand.type.bits)>(type[1])};
    operand.sizes = readNumbers();
    operand.strides = readNumbers();
  }
  for (abi::Routine::Option &option : call.options) {
    in >> option.name;
    option.numbers = readNumbers();
  }
  return call;
}

} // namespace strew::sim

#endif // STREW_TEST_GPU_SIMULATOR_ROUTINETEXT_H
