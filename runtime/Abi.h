// The contract between compiled code and every runtime. A compiled library links against nothing of
// strew's: it exports one `Library`, and reaches the runtime only through `Services`.
//
// For example, take y = x @ w on two ranks, each with half of x's columns and of w's rows. The
// library's `Descriptor` lists one entry, one product and one collective, an all-reduce. Each rank
// calls the entry's `run` with its own pieces, and that does the equivalent of:
//
//   Status run(Host *host, const int64_t *sizes, const Buffer *arguments, const Buffer *results,
//              void *workspace) {
//     const Buffer operands[] = {arguments[0], arguments[1], results[0]};
//     if (Status failure = host->services->product(host, /*index=*/0, operands, /*stream=*/0))
//       return failure;
//     return host->services->collective(host, /*index=*/0, /*shape=*/nullptr, results, results, 0);
//   }
//
// Every field and parameter is a pointer or an int64_t, so a code generator can treat each struct
// as an array of 8-byte words. Indices refer to the tables of the library's `Descriptor`.

#ifndef STREW_RUNTIME_ABI_H
#define STREW_RUNTIME_ABI_H

#include <cstdint>

namespace strew::abi {

inline constexpr char kLibrarySymbol[] = "strew_library";
/// "strewlib" in memory.
inline constexpr int64_t kMagic = 0x62696c7765727473;
/// Covers this file and the encoding of `Descriptor`. Each version only appends to the last, so a
/// runtime loads its own and all earlier ones.
inline constexpr int64_t kVersion = 4;
/// Of the workspace, of constants that the runtime places, and of what `allocate` gives.
inline constexpr int64_t kAlignment = 256;

/// Zero is success. On anything else the runtime has recorded why, and compiled code returns that
/// value at once, without cleaning up.
using Status = int32_t;

/// A strided view of a rank's memory. The table entry that it goes with fixes its element type and
/// its number of dimensions.
struct Buffer {
  /// The first element. It may be null if there is none.
  void *data;
  const int64_t *sizes;
  /// In elements, and not negative.
  const int64_t *strides;
};

struct Services;

/// The thread of a rank on which compiled code runs. The runtime keeps more after these fields.
struct Host {
  const Services *services;
  int64_t rank;
  /// The threads that `parallelFor` may use, and which of them this is.
  int64_t workerCount;
  int64_t worker;
};

/// Does the iterations [begin, end) of a parallel loop, with a `Host` of its own. Of the services,
/// it may use `product` and `fail`.
using Task = Status (*)(Host *host, void *closure, int64_t begin, int64_t end);

/// Stream 0 is the caller's, and all others join it before `run` returns. The CPU ignores streams.
/// Once the call is cancelled or another rank has failed, any service may fail.
struct Services {
  /// Records a failed assertion. Never returns zero.
  Status (*fail)(Host *host, const char *message);

  /// Performs `collectives[index]`. `shape` is the target's whole global shape and then the numbers
  /// of layout/SourceNumbers.h, and may be null if all is static. There is a buffer for each
  /// source. An all-reduce's source may be its target; otherwise the target overlaps no source.
  /// Every rank makes the same calls, even with no elements.
  Status (*collective)(Host *host, int64_t index, const int64_t *shape, const Buffer *sources,
                       const Buffer *target, int64_t stream);

  /// Performs `products[index]` on the buffers lhs [batch..., m, k], rhs [batch..., k, n], result
  /// [batch..., m, n] and, if it has them, bias, addend and factor, of the result's sizes. Any
  /// stride of an input may be 0, to broadcast, and any size may be 0. The result overlaps no
  /// input. It counts no flops.
  Status (*product)(Host *host, int64_t index, const Buffer *buffers, int64_t stream);

  /// Adds to `matmul_flops`.
  Status (*countFlops)(Host *host, int64_t flops);

  /// Splits [0, count) among the rank's threads, and returns when all are done.
  Status (*parallelFor)(Host *host, int64_t count, Task task, void *closure);

  /// Device memory for a size that depends on data. It counts towards the entry's memory limit.
  /// What is left is freed after the call.
  Status (*allocate)(Host *host, int64_t bytes, void **memory);
  Status (*free)(Host *host, void *memory);

  /// The rank's piece of `constants[index]`, dense, in device memory.
  Status (*constant)(Host *host, int64_t index, const void **data);

  /// Calls `externals[index]`. It has a buffer for each argument and then each result, and `sizes`
  /// has their dynamic global sizes in the same order.
  Status (*external)(Host *host, int64_t index, const int64_t *sizes, const Buffer *buffers,
                     int64_t stream);

  // The next five are for CUDA.

  /// Enqueues `kernels[index]`. `dimensions` has the grid's three and then the block's three.
  /// `parameters` points to a pointer to each. An empty grid does nothing.
  Status (*launch)(Host *host, int64_t index, const int64_t *dimensions, int64_t sharedBytes,
                   void **parameters, int64_t stream);
  /// `direction` is a `Direction`. A copy to the host has ended when this returns.
  Status (*copy)(Host *host, void *to, const void *from, int64_t bytes, int64_t direction,
                 int64_t stream);
  Status (*recordEvent)(Host *host, int64_t event, int64_t stream);
  Status (*waitEvent)(Host *host, int64_t event, int64_t stream);
  /// A word that kernels can write. One whose `assertions[i]` fails stores i + 1 in it.
  Status (*failureFlag)(Host *host, int32_t **flag);

  /// Starts each iteration of the entry's loops, so that even a loop that needs no other service
  /// can be cancelled.
  Status (*beginIteration)(Host *host);

  // Since version 3.

  /// Asks whether a library takes `routines[index]` at the sizes and strides of these buffers,
  /// which have no data. The answer stays the same for the life of a call.
  Status (*offerRoutine)(Host *host, int64_t index, const Buffer *buffers, bool *isAccepted);
  /// Performs `routines[index]`, with a buffer for each of its operands. No target overlaps another
  /// operand. It fails if the library declines, and counts no flops.
  Status (*routine)(Host *host, int64_t index, const Buffer *buffers, int64_t stream);
  /// Host memory that stays as it is from an entry's `run` to its resumption.
  Status (*keep)(Host *host, int64_t bytes, void **memory);

  // Since version 4.

  /// Performs a `strew.ragged_all_to_all` in the group of `collectives[index]`. The sources are the
  /// rows, which like the target have that many `dimensions`, and then the table of runs. A GPU's
  /// host waits for that table.
  Status (*raggedAllToAll)(Host *host, int64_t index, int64_t dimensions, const Buffer *sources,
                           const Buffer *target, int64_t stream);
};

/// `Peek` is `ToHost`, except while the launch is captured in a graph: then it gives zeros.
enum class Direction : uint8_t { OnDevice, ToDevice, ToHost, Peek };

/// `sizes` has, argument by argument, each dynamic global size and each `isSize` value. The two
/// queries may use only the service `fail`, which refuses those sizes.
struct EntryCode {
  /// Buffers are dense in their stride order. An aliased result repeats its argument's buffer.
  Status (*run)(Host *host, const int64_t *sizes, const Buffer *arguments, const Buffer *results,
                void *workspace);
  /// Writes the dynamic global sizes of the results, in order. It may be null if there are none.
  Status (*resultSizes)(Host *host, const int64_t *sizes, int64_t *resultSizes);
  Status (*workspaceSize)(Host *host, const int64_t *sizes, int64_t *bytes);
};

/// Makes every offer that an entry's `run` may make at these sizes. A runtime calls it as a call is
/// created, so that no library plans or loads anything within a step.
using Preparation = Status (*)(Host *host, const int64_t *sizes);

struct Blob {
  const void *data;
  int64_t size;
};

/// The type of the exported symbol. Its first two fields stay the same in every version.
struct Library {
  int64_t magic;
  int64_t version;
  /// What `encode` made of the `Descriptor`.
  Blob descriptor;
  /// One for each of the descriptor's entries.
  const EntryCode *entries;
  /// The bytes of constants and of GPU binaries, aligned to 64.
  const Blob *blobs;
  int64_t blobCount;
  /// Since version 3: one for each entry. It may be null if there are no routines.
  const Preparation *preparations;
  /// Since version 3: for each entry that has late tensors, what follows its pause, and for the
  /// others null. Its `run` ends at the pause, and touches no late buffer. The table may be null.
  const decltype(EntryCode::run) *resumptions;
};

} // namespace strew::abi

#endif // STREW_RUNTIME_ABI_H
