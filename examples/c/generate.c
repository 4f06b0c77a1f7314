// Compiles the two entries of model.mlir as two programs, and runs them on one context. The weight
// is placed once, and both programs update one cache in place.
//
//   generate examples/c/model.mlir

#include "capi/strew_compiler.h"
#include "runtime/strew.h"

#include <stdio.h>
#include <stdlib.h>

enum { kRanks = 2, kWidth = 4, kPromptLength = 3, kCacheLength = 5, kMostSourceBytes = 1 << 16 };
enum { kWeight, kCache, kTokens, kPosition };
enum { kScores = 1 };

/// A buffer on each rank.
typedef struct {
  void *pieces[kRanks];
} Tensor;

typedef struct {
  strew_call *call;
  Tensor workspace;
} Step;

static void check(strew_error *error) {
  if (!error)
    return;
  fprintf(stderr, "%s\n", strew_error_message(error));
  strew_error_destroy(error);
  exit(1);
}

static strew_program *compile(const char *source, size_t size, const char *entry) {
  const strew_compile_options options = {.struct_size = sizeof options, .entries = {&entry, 1}};
  strew_compilation *compilation = NULL;
  const strew_code status = strew_compile(source, size, &options, &compilation);
  fputs(strew_compilation_get(compilation, STREW_DIAGNOSTICS, NULL), stderr);
  const strew_loaded_code code = strew_compilation_take_code(compilation);
  strew_compilation_destroy(compilation);
  if (status != STREW_OK)
    exit(1);
  strew_program *program = NULL;
  check(strew_program_adopt(code.library, code.release, code.owner, &program));
  return program;
}

static Step prepare(strew_context *context, strew_program *program) {
  Step step = {0};
  check(strew_call_create(context, program, 0, NULL, 0, &step.call));
  strew_program_destroy(program); // The call keeps what it needs.
  for (int64_t rank = 0; rank < kRanks; ++rank) {
    size_t bytes = 0;
    check(strew_call_workspace_size(step.call, rank, &bytes));
    check(strew_memory_allocate(context, rank, bytes, &step.workspace.pieces[rank]));
    check(strew_call_set_workspace(step.call, rank, step.workspace.pieces[rank], bytes));
  }
  return step;
}

static strew_piece_info describe(Step step, int64_t rank, strew_role role, int64_t index) {
  strew_piece_info piece = {.struct_size = sizeof piece};
  check(strew_call_describe_piece(step.call, rank, role, index, &piece));
  return piece;
}

static void use(Step step, strew_role role, int64_t index, Tensor tensor) {
  for (int64_t rank = 0; rank < kRanks; ++rank)
    check(strew_call_set_buffer(step.call, rank, role, index, tensor.pieces[rank]));
}

static Tensor allocate(strew_context *context, Step step, strew_role role, int64_t index) {
  Tensor tensor;
  for (int64_t rank = 0; rank < kRanks; ++rank)
    check(strew_memory_allocate(context, rank, describe(step, rank, role, index).bytes,
                                &tensor.pieces[rank]));
  use(step, role, index, tensor);
  return tensor;
}

/// Gives each rank the columns that it owns of a matrix argument. CPU ranks' memory is the host's.
static Tensor place(strew_context *context, Step step, int64_t index, const float *whole) {
  const Tensor tensor = allocate(context, step, STREW_ARGUMENT, index);
  for (int64_t rank = 0; rank < kRanks; ++rank) {
    const strew_piece_info piece = describe(step, rank, STREW_ARGUMENT, index);
    const strew_range columns = piece.ranges[1][0];
    float *data = tensor.pieces[rank];
    for (int64_t row = 0; row < piece.shape[0]; ++row)
      for (int64_t column = 0; column < columns.size; ++column)
        data[row * piece.strides[0] + column * piece.strides[1]] =
            whole[row * kWidth + columns.start + column];
  }
  return tensor;
}

int main(int argc, char **argv) {
  static char source[kMostSourceBytes];
  FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
  if (!file) {
    fputs("usage: generate model.mlir\n", stderr);
    return 1;
  }
  const size_t size = fread(source, 1, sizeof source, file);
  fclose(file);

  const strew_context_options options = {.struct_size = sizeof options, .rank_count = kRanks};
  strew_context *context = NULL;
  check(strew_context_create(&options, &context));
  const Step prefill = prepare(context, compile(source, size, "prefill"));
  const Step decode = prepare(context, compile(source, size, "decode"));

  const float weights[kWidth * kWidth] = {1, 2, 0, 0, 0, 1, 2, 0, 0, 0, 1, 2, 2, 0, 0, 1};
  const float zeros[kCacheLength * kWidth] = {0};
  float tokens[kCacheLength * kWidth] = {1, 0, 0, 0, 0, 1, 0, 0, 0, 0,
                                         1, 0, 0, 0, 0, 1, 1, 1, 0, 0};
  const Tensor weight = place(context, prefill, kWeight, weights);
  const Tensor cache = place(context, prefill, kCache, zeros);
  const Tensor prompt = place(context, prefill, kTokens, tokens);
  check(strew_call_launch(prefill.call));

  use(decode, STREW_ARGUMENT, kWeight, weight);
  use(decode, STREW_ARGUMENT, kCache, cache);
  const Tensor scores = allocate(context, decode, STREW_RESULT, kScores);
  for (int64_t position = kPromptLength; position < kCacheLength; ++position) {
    // Ranks may share what they only read.
    float *token = &tokens[position * kWidth];
    use(decode, STREW_ARGUMENT, kTokens, (Tensor){{token, token}});
    use(decode, STREW_ARGUMENT, kPosition, (Tensor){{&position, &position}});
    check(strew_call_launch(decode.call));
    printf("scores of token %d:", (int)position);
    for (int key = 0; key < kCacheLength; ++key)
      printf(" %g", ((const float *)scores.pieces[0])[key]);
    printf("\n");
  }

  strew_call_destroy(prefill.call);
  strew_call_destroy(decode.call);
  const Tensor held[] = {weight, cache, prompt, scores, prefill.workspace, decode.workspace};
  for (size_t tensor = 0; tensor < sizeof held / sizeof *held; ++tensor)
    for (int64_t rank = 0; rank < kRanks; ++rank)
      strew_memory_free(context, rank, held[tensor].pieces[rank]);
  strew_context_destroy(context);
  return 0;
}
