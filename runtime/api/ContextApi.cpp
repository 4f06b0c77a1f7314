// The C API's contexts and memory.

#include "runtime/api/Context.h"
#include "runtime/api/Handles.h"

#include <utility>

using namespace strew::runtime;

/// The options as this version knows them. A later version's must be unused.
static absl::StatusOr<strew_context_options> knownPart(const strew_context_options *given) {
  strew_context_options options{};
  const size_t size = given->struct_size;
  if (size < sizeof(size_t))
    return invalid("struct_size is not set");
  const auto *bytes = reinterpret_cast<const char *>(given);
  const size_t known = std::min(size, sizeof options);
  if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; }))
    return invalid("the options use fields that this version of the runtime lacks");
  std::memcpy(&options, given, known);
  return options;
}

strew_error *strew_context_create(const strew_context_options *options, strew_context **context) {
  return serve(__func__, {options, context}, [&]() -> absl::Status {
    STREW_ASSIGN_OR_RETURN(const strew_context_options known, knownPart(options));
    STREW_ASSIGN_OR_RETURN(Context made, Context::create(known));
    *context = new strew_context{std::move(made)};
    return absl::OkStatus();
  });
}

void strew_context_destroy(strew_context *context) {
  if (context && context->context.backend().checkProcess().ok())
    delete context;
}

strew_error *strew_context_describe(const strew_context *context, strew_context_info *info) {
  return serve(__func__, {context, info}, [&] {
    const BackendOptions &options = context->context.backend().options();
    return give({.target = context->context.target(),
                 .rank_count = options.rankCount,
                 .first_local_rank = options.firstRank,
                 .local_rank_count = options.localRankCount},
                info);
  });
}

strew_error *strew_context_all_gather(strew_context *context, const int64_t *words, int64_t count,
                                      int64_t *all) {
  return serve(__func__, {context, words, all}, [&]() -> absl::Status {
    Backend &backend = context->context.backend();
    STREW_RETURN_IF_ERROR(backend.checkProcess());
    if (count < 1)
      return invalid("strew_context_all_gather: there are no words");
    STREW_ASSIGN_OR_RETURN(const std::vector<int64_t> gathered,
                           backend.allGather(std::span(words, count)));
    std::ranges::copy(gathered, all);
    return absl::OkStatus();
  });
}

void strew_context_cancel(strew_context *context) {
  strew_error_destroy(serve(__func__, {context}, [&] {
    STREW_RETURN_IF_ERROR(context->context.backend().checkProcess());
    context->context.backend().fail(absl::CancelledError("the call was cancelled"));
    return absl::OkStatus();
  }));
}

strew_error *strew_memory_allocate(strew_context *context, int64_t rank, size_t bytes,
                                   void **memory) {
  return serve(__func__, {context, memory}, [&]() -> absl::Status {
    Backend &backend = context->context.backend();
    STREW_RETURN_IF_ERROR(checkLocal(backend, rank));
    const absl::StatusOr<void *> allocated = bytes == 0 ? nullptr : backend.allocate(rank, bytes);
    *memory = allocated.value_or(nullptr);
    return onRank(rank, allocated.status());
  });
}

void strew_memory_free(strew_context *context, int64_t rank, void *memory) {
  if (context && memory && context->context.backend().checkProcess().ok())
    context->context.backend().free(rank, memory);
}

strew_error *strew_memory_write(strew_context *context, int64_t rank, void *memory,
                                const void *host, size_t bytes) {
  if (bytes == 0)
    return nullptr;
  return serve(__func__, {context, memory, host}, [&] {
    STREW_RETURN_IF_ERROR(checkLocal(context->context.backend(), rank));
    return context->context.backend().write(rank, memory, host, bytes);
  });
}

strew_error *strew_memory_read(strew_context *context, int64_t rank, const void *memory, void *host,
                               size_t bytes) {
  if (bytes == 0)
    return nullptr;
  return serve(__func__, {context, memory, host}, [&] {
    STREW_RETURN_IF_ERROR(checkLocal(context->context.backend(), rank));
    return context->context.backend().read(rank, memory, host, bytes);
  });
}

strew_error *strew_memory_seal(strew_context *context, int64_t rank, void *memory, size_t bytes) {
  if (bytes == 0)
    return nullptr;
  return serve(__func__, {context, memory}, [&]() -> absl::Status {
    STREW_RETURN_IF_ERROR(checkLocal(context->context.backend(), rank));
    context->context.backend().seal(rank, memory, bytes);
    return absl::OkStatus();
  });
}

strew_error *strew_memory_unseal(strew_context *context, int64_t rank, void *memory) {
  return serve(__func__, {context}, [&]() -> absl::Status {
    STREW_RETURN_IF_ERROR(checkLocal(context->context.backend(), rank));
    context->context.backend().unseal(memory);
    return absl::OkStatus();
  });
}
