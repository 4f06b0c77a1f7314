// Runs a compiled library whose `main` takes and gives one vector of f32, split among threads. It
// passes 0, 1, 2, ... and prints each rank's part of the result.

#include "runtime/strew.h"

#include <stdio.h>
#include <stdlib.h>

enum { kLength = 5, kMostRanks = 8 };

static void check(strew_error *error) {
  if (!error)
    return;
  fprintf(stderr, "%s\n", strew_error_message(error));
  strew_error_destroy(error);
  exit(1);
}

static strew_piece_info pieceOf(strew_call *call, int64_t rank, strew_role role) {
  strew_piece_info piece = {.struct_size = sizeof piece};
  check(strew_call_describe_piece(call, rank, role, 0, &piece));
  return piece;
}

int main(int argc, char **argv) {
  strew_program *program = NULL;
  strew_program_info info = {.struct_size = sizeof info};
  int64_t entry = 0;
  check(strew_program_load(argc > 1 ? argv[1] : "model.so", &program));
  check(strew_program_describe(program, &info));
  check(strew_program_find_entry(program, "main", &entry));
  if (info.rank_count > kMostRanks)
    return 1;

  const strew_context_options options = {.struct_size = sizeof options,
                                         .rank_count = info.rank_count};
  const int64_t length = kLength;
  strew_context *context = NULL;
  strew_call *call = NULL;
  check(strew_context_create(&options, &context));
  check(strew_call_create(context, program, entry, &length, 1, &call));

  void *inputs[kMostRanks];
  void *outputs[kMostRanks];
  void *workspaces[kMostRanks];
  for (int64_t rank = 0; rank < info.rank_count; ++rank) {
    const strew_piece_info input = pieceOf(call, rank, STREW_ARGUMENT);
    size_t workspaceBytes = 0;
    check(strew_call_workspace_size(call, rank, &workspaceBytes));
    check(strew_memory_allocate(context, rank, input.bytes, &inputs[rank]));
    check(strew_memory_allocate(context, rank, pieceOf(call, rank, STREW_RESULT).bytes,
                                &outputs[rank]));
    check(strew_memory_allocate(context, rank, workspaceBytes, &workspaces[rank]));
    check(strew_call_set_buffer(call, rank, STREW_ARGUMENT, 0, inputs[rank]));
    check(strew_call_set_buffer(call, rank, STREW_RESULT, 0, outputs[rank]));
    check(strew_call_set_workspace(call, rank, workspaces[rank], workspaceBytes));

    float *next = inputs[rank];
    for (int64_t range = 0; range < input.range_counts[0]; ++range)
      for (int64_t index = 0; index < input.ranges[0][range].size; ++index)
        *next++ = (float)(input.ranges[0][range].start + index);
  }

  check(strew_call_launch(call));

  for (int64_t rank = 0; rank < info.rank_count; ++rank) {
    printf("rank %d:", (int)rank);
    for (int64_t index = 0; index < pieceOf(call, rank, STREW_RESULT).shape[0]; ++index)
      printf(" %g", ((float *)outputs[rank])[index]);
    printf("\n");
    strew_memory_free(context, rank, inputs[rank]);
    strew_memory_free(context, rank, outputs[rank]);
    strew_memory_free(context, rank, workspaces[rank]);
  }
  strew_call_destroy(call);
  strew_context_destroy(context);
  strew_program_destroy(program);
  return 0;
}
