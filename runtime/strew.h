// The runtime's C API: load a compiled program, make its ranks, and call it. See docs/runtime.md.
//
// A function that can fail returns a strew_error, or NULL on success. Set `struct_size` to the size
// of a struct, and zero the rest, before passing it in either direction: later versions only append
// fields. Objects may be destroyed in any order, and destroying NULL does nothing. One thread at a
// time may use a context and its calls; programs are safe to share.

#ifndef STREW_RUNTIME_STREW_H
#define STREW_RUNTIME_STREW_H

// NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C.

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define STREW_API __attribute__((visibility("default")))

/// A size that each call chooses.
#define STREW_DYNAMIC INT64_MIN

// Errors

typedef struct strew_error strew_error;

typedef enum strew_code {
  STREW_OK = 0,
  STREW_INVALID_ARGUMENT = 1,
  STREW_NOT_FOUND = 2,
  STREW_OUT_OF_MEMORY = 3,
  /// An assertion of the program, or an external kernel, failed.
  STREW_PROGRAM_FAILED = 4,
  STREW_DEADLINE_EXCEEDED = 5,
  STREW_CANCELLED = 6,
  /// A device, library or process that the call needs is missing.
  STREW_UNAVAILABLE = 7,
  STREW_INTERNAL = 8,
} strew_code;

STREW_API strew_code strew_error_code(const strew_error *error);
STREW_API const char *strew_error_message(const strew_error *error);
STREW_API void strew_error_destroy(strew_error *error);

// Types

typedef enum strew_type_kind {
  STREW_FLOAT = 0,
  STREW_BFLOAT = 1,
  STREW_INTEGER = 2,
  STREW_UNSIGNED = 3,
  STREW_INDEX = 4,
  STREW_COMPLEX = 5,
  /// 8-bit floats with 4 and 5 bits of exponent. The first has no infinities.
  STREW_FLOAT8_E4M3FN = 6,
  STREW_FLOAT8_E5M2 = 7,
} strew_type_kind;

/// An element takes 1, 2, 4, 8 or 16 bytes, the fewest that hold it. Spare high bits are zero.
typedef struct strew_type {
  strew_type_kind kind;
  /// Of both parts, for a complex number.
  int32_t bits;
} strew_type;

typedef enum strew_target { STREW_CPU = 0, STREW_CUDA = 1 } strew_target;
typedef enum strew_role { STREW_ARGUMENT = 0, STREW_RESULT = 1 } strew_role;

typedef enum strew_combiner {
  STREW_NOT_PARTIAL = 0,
  STREW_SUM = 1,
  STREW_MAX = 2,
  STREW_MIN = 3,
  STREW_PROD = 4,
} strew_combiner;

// Programs and entries. The pointers in their structs live as long as the program.

typedef struct strew_program strew_program;

/// Loads a library that strew-compile wrote. That runs its code, so trust it as any other library.
/// The program is a copy of what the file holds now, and a damaged file is refused.
STREW_API strew_error *strew_program_load(const char *path, strew_program **program);

/// Takes code that is already in memory, such as a JIT's, by the address of its `strew_library`
/// symbol. `release(owner)`, unless NULL, runs once nothing needs the code, on failure too.
STREW_API strew_error *strew_program_adopt(const void *library, void (*release)(void *),
                                           void *owner, strew_program **program);

STREW_API void strew_program_destroy(strew_program *program);

typedef struct strew_program_info {
  size_t struct_size;
  strew_target target;
  int64_t rank_count;
  int64_t axis_count;
  const char *const *axis_names;
  const int64_t *axis_sizes;
  int64_t entry_count;
  int64_t kernel_count;
  /// The external kernels that must be bound before a call.
  const char *const *kernel_names;
} strew_program_info;

STREW_API strew_error *strew_program_describe(const strew_program *program,
                                              strew_program_info *info);

/// Entries are numbered from 0. A NULL name finds `main`, else the only entry.
STREW_API strew_error *strew_program_find_entry(const strew_program *program, const char *name,
                                                int64_t *entry);

typedef struct strew_entry_info {
  size_t struct_size;
  const char *name;
  int64_t argument_count;
  int64_t result_count;
  /// How many dynamic sizes a call takes.
  int64_t size_count;
} strew_entry_info;

STREW_API strew_error *strew_entry_describe(const strew_program *program, int64_t entry,
                                            strew_entry_info *info);

/// An argument or result. A scalar is a tensor with no dimensions.
typedef struct strew_tensor_info {
  size_t struct_size;
  /// Empty if it has none.
  const char *name;
  strew_type type;
  /// The type in a rank's buffer, which is wider for some partial sums.
  strew_type local_type;
  int64_t dimension_count;
  const int64_t *shape;
  /// Each dimension's place in memory, 0 being innermost.
  const int64_t *stride_order;
  /// As in the IR: `shard(0), replicate`.
  const char *sharding;
  strew_combiner combiner;
  /// Of a buffer's address, in bytes.
  int64_t alignment;
  /// The argument whose buffer holds this result, or -1.
  int64_t alias;
  /// Whether the buffer is in host memory, rather than the device's.
  int32_t on_host;
  /// Whether this scalar argument's value is one of a call's dynamic sizes.
  int32_t is_size;
  /// Whether its buffer is left alone until `strew_call_resume`.
  int32_t is_late;
} strew_tensor_info;

STREW_API strew_error *strew_tensor_describe(const strew_program *program, int64_t entry,
                                             strew_role role, int64_t index,
                                             strew_tensor_info *info);

// External kernels

/// A rank's piece of a tensor.
typedef struct strew_buffer {
  size_t struct_size;
  void *data;
  strew_type type;
  int64_t dimension_count;
  const int64_t *shape;
  /// In elements.
  const int64_t *strides;
  const int64_t *global_shape;
  /// The global index of the piece's first element.
  const int64_t *offsets;
} strew_buffer;

typedef struct strew_kernel_call {
  size_t struct_size;
  void *user_data;
  int64_t rank;
  int64_t argument_count;
  const strew_buffer *const *arguments;
  int64_t result_count;
  const strew_buffer *const *results;
  /// The CUDA stream to enqueue on, or NULL.
  void *stream;
} strew_kernel_call;

/// Returns 0, or a status that fails the call. Ranks call it at once, from their own threads.
typedef int32_t (*strew_kernel)(const strew_kernel_call *call);

/// Affects the calls that are created afterwards. `data` becomes the kernel's `user_data`.
STREW_API strew_error *strew_program_bind_kernel(strew_program *program, const char *name,
                                                 strew_kernel kernel, void *data);

// Contexts: the ranks and their communicators. Programs with as many ranks can share one.

typedef struct strew_context strew_context;

typedef enum strew_launch {
  /// Every rank is a thread of this process.
  STREW_THREADS = 0,
  /// This process is one rank of `MPI_COMM_WORLD`. MPI is initialised if it is not yet.
  STREW_MPI_WORLD = 1,
  /// This process is one rank of the `MPI_Comm` that `communicator` points to.
  STREW_MPI_COMMUNICATOR = 2,
  /// This process is rank `rank`, and `communicator` points to the group's `ncclUniqueId`.
  STREW_NCCL_ID = 3,
  /// This process is one rank of the `ncclComm_t` that `communicator` points to.
  STREW_NCCL_COMMUNICATOR = 4,
  /// This process is rank `rank`, and `communicator` points to a `strew_transport`.
  STREW_TRANSPORT = 5,
} strew_launch;

typedef struct strew_packet {
  int64_t peer;
  void *data;
  size_t bytes;
} strew_packet;

/// The caller's own way from one process to another, such as a process group of PyTorch's. strew
/// copies this struct, and calls its functions on the thread that called strew.
typedef struct strew_transport {
  size_t struct_size;
  void *user_data;
  /// Starts all sends and receives of host memory, and returns when they have ended. Those between
  /// two ranks match in order, and have equal sizes. After `seconds` it gives
  /// STREW_DEADLINE_EXCEEDED. With any error it sets `lost` to the peer at fault, if it knows one.
  strew_code (*exchange)(void *user_data, const strew_packet *sends, int64_t send_count,
                         const strew_packet *receives, int64_t receive_count, double seconds,
                         int64_t *lost);
  /// Called now and then while a rank waits in shared memory, unless NULL. If it returns other than
  /// 0, the context ends with STREW_CANCELLED.
  int32_t (*poll)(void *user_data);
  /// Processes with the same text here talk through shared memory. NULL is the machine's name.
  const char *host;
} strew_transport;

typedef struct strew_context_options {
  size_t struct_size;
  strew_target target;
  strew_launch launch;
  int64_t rank_count;
  int64_t rank;
  /// Borrowed: strew never frees or aborts it.
  const void *communicator;
  /// A CUDA device for each rank of this process. NULL takes them in order.
  const int32_t *devices;
  /// 0 shares the cores equally.
  int64_t threads_per_rank;
  /// How long a rank waits for another. 0 means 600.
  double timeout_seconds;
} strew_context_options;

STREW_API strew_error *strew_context_create(const strew_context_options *options,
                                            strew_context **context);
STREW_API void strew_context_destroy(strew_context *context);

typedef struct strew_context_info {
  size_t struct_size;
  strew_target target;
  int64_t rank_count;
  /// This process has the ranks [first_local_rank, first_local_rank + local_rank_count).
  int64_t first_local_rank;
  int64_t local_rank_count;
} strew_context_info;

STREW_API strew_error *strew_context_describe(const strew_context *context,
                                              strew_context_info *info);

/// Every process gives `count` words, and gets those of all processes, in rank order, in `all`.
STREW_API strew_error *strew_context_all_gather(strew_context *context, const int64_t *words,
                                                int64_t count, int64_t *all);

/// Ends the launch that is running, if there is one. Any thread may call this.
STREW_API void strew_context_cancel(strew_context *context);

// A local rank's device memory, for callers that have no allocator of their own. It suits any
// alignment that strew asks for. Free it before destroying the context. Copies block until done.

STREW_API strew_error *strew_memory_allocate(strew_context *context, int64_t rank, size_t bytes,
                                             void **memory);
STREW_API void strew_memory_free(strew_context *context, int64_t rank, void *memory);
STREW_API strew_error *strew_memory_write(strew_context *context, int64_t rank, void *memory,
                                          const void *host, size_t bytes);
STREW_API strew_error *strew_memory_read(strew_context *context, int64_t rank, const void *memory,
                                         void *host, size_t bytes);

/// Promises that, of all the `bytes` of this allocation, only this context's calls and the
/// functions above will read or write any. A CPU rank then keeps a weight there in the order that
/// is fastest to multiply. Reading gives what was written.
STREW_API strew_error *strew_memory_seal(strew_context *context, int64_t rank, void *memory,
                                         size_t bytes);
/// Takes that promise back, while no launch uses the memory.
STREW_API strew_error *strew_memory_unseal(strew_context *context, int64_t rank, void *memory);

// Calls: an entry at fixed sizes, with the caller's buffers. Launch one as often as you like.
// The pointers in their structs live as long as the call.

typedef struct strew_call strew_call;

/// `sizes` lists, argument by argument, each dynamic global size and each `is_size` value. Every
/// process of the context creates and launches the same calls in the same order. Sizes at which a
/// rank would pass the memory limit that the program was compiled with are STREW_OUT_OF_MEMORY.
STREW_API strew_error *strew_call_create(strew_context *context, const strew_program *program,
                                         int64_t entry, const int64_t *sizes, int64_t count,
                                         strew_call **call);
STREW_API void strew_call_destroy(strew_call *call);

typedef struct strew_range {
  int64_t start;
  int64_t size;
} strew_range;

/// The dense buffer in which a rank holds its piece of an argument or result.
typedef struct strew_piece_info {
  size_t struct_size;
  const int64_t *global_shape;
  const int64_t *shape;
  /// In elements.
  const int64_t *strides;
  size_t bytes;
  /// For each dimension, the global indices held, in the buffer's order.
  const int64_t *range_counts;
  const strew_range *const *ranges;
  /// To fill a partial argument, give the value to the ranks where this is 0 and the combiner's
  /// identity to the rest. A partial result combines the pieces for each value of it.
  int64_t partial_index;
  /// Ranks that differ only in this hold the same values. It is 0 for the first of them.
  int64_t replica_index;
} strew_piece_info;

/// Works for any rank, local or not.
STREW_API strew_error *strew_call_describe_piece(strew_call *call, int64_t rank, strew_role role,
                                                 int64_t index, strew_piece_info *info);

/// Every piece that has elements needs a buffer, except an aliased result. Results, aliased
/// arguments and workspaces overlap nothing else.
STREW_API strew_error *strew_call_set_buffer(strew_call *call, int64_t rank, strew_role role,
                                             int64_t index, void *data);

/// The same for every argument or every result: `data` has an address for each.
STREW_API strew_error *strew_call_set_buffers(strew_call *call, int64_t rank, strew_role role,
                                              void *const *data);

#define STREW_WORKSPACE_ALIGNMENT 256

STREW_API strew_error *strew_call_workspace_size(const strew_call *call, int64_t rank,
                                                 size_t *bytes);
STREW_API strew_error *strew_call_set_workspace(strew_call *call, int64_t rank, void *data,
                                                size_t bytes);

/// The `cudaStream_t` to enqueue on. By default it is one of the context's own.
STREW_API strew_error *strew_call_set_stream(strew_call *call, int64_t rank, void *stream);

/// Runs all local ranks. On the CPU it returns when they end; on CUDA, when their work is enqueued,
/// so a stream that is capturing records it. After a failure the call can be launched again.
STREW_API strew_error *strew_call_launch(strew_call *call);

/// A launch in two parts, for an entry that has late tensors, such as a training step whose caller
/// looks at the loss before it asks for gradients. The first part writes the results that are not
/// late, and those are the caller's from then on. The second, which may come once, needs the other
/// arguments and the workspace as they were, and a buffer for each late tensor.
STREW_API strew_error *strew_call_launch_to_pause(strew_call *call);
STREW_API strew_error *strew_call_resume(strew_call *call);

/// Never blocks. Returns a failed assertion or passed deadline of work that was enqueued.
STREW_API strew_error *strew_call_poll(strew_call *call, int32_t *done);
STREW_API strew_error *strew_call_wait(strew_call *call);

/// Ends the call's launch with STREW_CANCELLED, and all its later ones too, so that it need not be
/// timed to meet a launch. Each rank stops at its next product, collective or loop iteration. Any
/// thread may call this, but a signal handler may not.
STREW_API void strew_call_cancel(strew_call *call);

// Statistics of a call's last launch. The pointers live until the next is asked for.

typedef struct strew_collective_info {
  size_t struct_size;
  /// Such as `all_reduce`.
  const char *kind;
  int64_t ranks;
  int64_t bytes;
  strew_type type;
  int64_t axis_count;
  const char *const *axis_names;
  /// How often it was made. It is 1 unless the call tallies.
  int64_t count;
} strew_collective_info;

/// By default the statistics list every collective in order, which takes memory for each step of a
/// loop whose sizes or branches never repeat. From the next launch on, they will list each distinct
/// collective once, with its `count` and its largest `bytes`.
STREW_API strew_error *strew_call_tally_collectives(strew_call *call);

/// Each count is that of the rank where it is most.
typedef struct strew_statistics {
  size_t struct_size;
  int64_t collective_count;
  const strew_collective_info *const *collectives;
  int64_t matmul_flops;
  /// Arguments, results, constants, workspace and whatever else the rank held.
  int64_t allocated_bytes;
  /// From the first rank's start to the last rank's end.
  double seconds;
} strew_statistics;

/// Waits for the launch. Every process of the context asks together.
STREW_API strew_error *strew_call_statistics(strew_call *call, strew_statistics *statistics);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size)

#endif // STREW_RUNTIME_STREW_H
