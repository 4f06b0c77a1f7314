// The compiler's C API: MLIR in; a program, its plan and diagnostics out. See docs/embedding.md.
//
// It keeps the conventions of runtime/strew.h, whose library it does not need. Any number of
// threads may compile at once.

#ifndef STREW_CAPI_STREW_COMPILER_H
#define STREW_CAPI_STREW_COMPILER_H

// NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C.

#include "runtime/strew.h"

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum strew_emit {
  /// Code in this process, for `strew_compilation_take_code`.
  STREW_EMIT_CODE = 0,
  /// The bytes of a shared library, for `strew_program_load` to read from a file.
  STREW_EMIT_LIBRARY = 1,
  /// The local program as text.
  STREW_EMIT_SPMD = 2,
  /// No plan, only JSON on the entry: `{"version", "axes": [NAME], "arguments": [NAME]}`.
  STREW_EMIT_SIGNATURE = 3,
  /// No plan, only the program on whole tensors as text, with its names and source lines.
  STREW_EMIT_IMPORTED = 4,
} strew_emit;

typedef struct strew_strings {
  const char *const *items;
  int64_t count;
} strew_strings;

/// The value of a tensor argument of the first entry: whole, dense and row-major.
typedef struct strew_constant {
  int64_t argument;
  const void *data;
  size_t size;
} strew_constant;

/// Most fields are flags of strew-compile, and NULL or 0 leaves one out.
typedef struct strew_compile_options {
  size_t struct_size;
  strew_emit emit;
  /// What diagnostics call the source.
  const char *source_name;
  /// `cpu`, `cuda` or `cuda:sm_90`.
  const char *target;
  strew_strings entries;
  /// `dp=2,tp=4`.
  const char *mesh;
  /// As `--arg` and `--result`: `0=shard(0), replicate`.
  strew_strings arguments;
  strew_strings results;
  /// None, or a new name for each argument of the first entry.
  strew_strings argument_names;
  const char *hardware;
  /// `40GiB`.
  const char *memory_limit;
  int32_t auto_shard;
  int32_t widen_reductions;
  int32_t allow_tf32;
  /// These arguments become constants of the program. The fields above still count them.
  const strew_constant *constants;
  int64_t constant_count;
  /// If given, the report is at these sizes, and the plan still for the typical ones. In order,
  /// they replace the numbers of each argument's `strew.typical`.
  const int64_t *reported_sizes;
  int64_t reported_size_count;
  const char *recompute;
  int32_t no_schedule;
  /// Leaves out of the report's peak what the back end adds, which takes longest to find.
  int32_t no_back_end;
  const char *pipeline;
  int64_t microbatches;
  const char *order;
  int64_t interleave;
} strew_compile_options;

typedef struct strew_compilation strew_compilation;

/// `source` is MLIR text or bytecode, and `options` may be NULL. A failure gives a compilation too,
/// for its diagnostics.
STREW_API strew_code strew_compile(const char *source, size_t size,
                                   const strew_compile_options *options,
                                   strew_compilation **compilation);
STREW_API void strew_compilation_destroy(strew_compilation *compilation);

typedef enum strew_product {
  /// Errors and warnings, as the tools print them.
  STREW_DIAGNOSTICS = 0,
  /// What `emit` asked for, unless that is code.
  STREW_OUTPUT = 1,
  /// The plan of the first entry.
  STREW_REPORT_JSON = 2,
  STREW_REPORT_TABLE = 3,
  STREW_REPORT_HTML = 4,
  /// The timeline, for Perfetto.
  STREW_REPORT_TRACE = 5,
} strew_product;

/// Bytes that end in a zero and live as long as the compilation; empty if there are none. `size`
/// may be NULL.
STREW_API const char *strew_compilation_get(const strew_compilation *compilation,
                                            strew_product product, size_t *size);

/// The arguments of `strew_program_adopt`.
typedef struct strew_loaded_code {
  const void *library;
  void (*release)(void *owner);
  void *owner;
} strew_loaded_code;

/// Hands the code over, once. It outlives the compilation. Without any, all fields are NULL.
STREW_API strew_loaded_code strew_compilation_take_code(strew_compilation *compilation);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size)

#endif // STREW_CAPI_STREW_COMPILER_H
