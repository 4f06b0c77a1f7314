// What a compiled library says about itself. The compiler encodes it and the runtime decodes it.

#ifndef STREW_RUNTIME_DESCRIPTOR_DESCRIPTOR_H
#define STREW_RUNTIME_DESCRIPTOR_DESCRIPTOR_H

#include "layout/Mesh.h"
#include "layout/Sharding.h"
#include "layout/Transfer.h"
#include "runtime/descriptor/ElementType.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace strew::abi {

inline constexpr int64_t kNoMemoryLimit = INT64_MAX;

enum class Target : uint8_t { Cpu, Cuda };

/// A whole tensor and how it lies on the ranks. A scalar has no dimensions.
struct Tensor {
  std::string name;
  ElementType type;
  /// The type in a rank's buffer, which is wider for some partial sums.
  ElementType localType;
  /// Global. It may hold `kDynamic`.
  Shape shape;
  Sharding sharding;
  /// Each dimension's place in memory, 0 being innermost. Empty means row-major.
  std::vector<int64_t> strideOrder;
  /// What compiled code assumes of a buffer's address, in bytes. At most `kAlignment`.
  int64_t alignment = 1;
  /// For a result: the argument whose buffer holds it, or -1.
  int64_t alias = -1;
  /// For CUDA: the buffer is in host memory, as that of a scalar which steers control flow.
  bool onHost = false;
  /// For an integer scalar argument: result or workspace sizes depend on its value, so a call takes
  /// that among its dynamic sizes too.
  bool isSize = false;
  /// The entry does not touch its buffer before the pause.
  bool isLate = false;
  /// For an argument: only products touch it, as a factor and outside parallel loops.
  bool isOnlyMultiplied = false;

  bool operator==(const Tensor &) const = default;
};

struct Entry {
  std::string name;
  std::vector<Tensor> arguments;
  std::vector<Tensor> results;

  bool operator==(const Entry &) const = default;
};

struct Collective {
  Transfer transfer;
  /// Of the sources and the target.
  ElementType type;
  /// How many collectives that follow it in the local program are called before it. Only libraries
  /// of version 1 have any.
  int64_t overtakenBy = 0;

  bool operator==(const Collective &) const = default;
};

/// `Gelu` is the form with tanh.
enum class Activation : uint8_t { None, Relu, Gelu, Silu };

/// result = activation(lhs x rhs + bias + addend + result) * factor, with the old result only if it
/// accumulates.
/// The operands have one type. The result has that type too or, for f16 and bf16, may be f32, in
/// which those are summed. A bias, an addend, an activation and a factor make an *epilogue*. The
/// CPU takes none in f64, and CUDA none with a factor or SiLU. Only CUDA has complex numbers,
/// and no target has integers.
struct Product {
  ElementType lhs;
  ElementType rhs;
  /// That of the epilogue's operands too.
  ElementType result;
  int64_t batchDimensions = 0;
  bool accumulates = false;
  bool hasBias = false;
  /// For CUDA: f32 may be multiplied as TF32.
  bool allowsTf32 = false;
  /// It may be the result's own buffer.
  bool hasAddend = false;
  Activation activation = Activation::None;
  bool hasFactor = false;

  bool hasEpilogue() const {
    return hasBias || hasAddend || activation != Activation::None || hasFactor;
  }
  bool operator==(const Product &) const = default;
};

/// Work for a library such as cuDNN or oneDNN. It goes by names, which Routines.h lists, so a new
/// routine needs no new format.
struct Routine {
  struct Operand {
    std::string name;
    ElementType type;
    int64_t rank = 0;

    bool operator==(const Operand &) const = default;
  };

  struct Option {
    std::string name;
    Shape numbers;

    bool operator==(const Option &) const = default;
  };

  std::string name;
  std::vector<Operand> operands;
  std::vector<Option> options;

  bool operator==(const Routine &) const = default;
};

struct Constant {
  /// Static and not partial. Its stride order is that of a rank's piece.
  Tensor tensor;
  /// The whole tensor, row-major, in `Library::blobs`.
  int64_t blob = 0;

  bool operator==(const Constant &) const = default;
};

/// A function in a GPU binary.
struct Kernel {
  std::string name;
  /// The binary, in `Library::blobs`.
  int64_t blob = 0;

  bool operator==(const Kernel &) const = default;
};

struct Descriptor {
  Target target = Target::Cpu;
  /// The instruction set extensions that the host code needs, as LLVM names them: `avx2`.
  std::vector<std::string> cpuFeatures;
  Mesh mesh;
  std::vector<Entry> entries;
  std::vector<Collective> collectives;
  std::vector<Product> products;
  std::vector<Constant> constants;
  /// The kernels that the caller binds by name, one for each signature with which they are called.
  std::vector<Entry> externals;

  // The next four are for CUDA.
  std::vector<Kernel> kernels;
  /// The messages of the assertions in kernels.
  std::vector<std::string> assertions;
  int64_t streamCount = 1;
  int64_t eventCount = 0;

  /// The most bytes that a rank may hold in a call of each entry. Entries past its end have no
  /// limit.
  std::vector<int64_t> memoryLimits;
  std::vector<Routine> routines;

  bool operator==(const Descriptor &) const = default;
};

std::string encode(const Descriptor &descriptor);

/// Gives nothing if `bytes` is not an encoding in a library of that `version`.
std::optional<Descriptor> decode(std::string_view bytes, int64_t version);

} // namespace strew::abi

#endif // STREW_RUNTIME_DESCRIPTOR_DESCRIPTOR_H
