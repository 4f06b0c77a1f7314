// The C API's errors, programs and entries.

#include "runtime/api/Call.h"
#include "runtime/api/Handles.h"

#include <string_view>
#include <utility>

using namespace strew;
using namespace strew::runtime;

namespace {

/// Stands for the error that could not be allocated. Nothing is ever stored at its address.
const std::max_align_t kNoMemory{};

bool isNoMemory(const strew_error *error) { return static_cast<const void *>(error) == &kNoMemory; }

strew_program *makeHandle(std::shared_ptr<const Program> program) {
  auto handle = std::make_unique<strew_program>();
  handle->program = std::move(program);
  const abi::Descriptor &descriptor = handle->program->descriptor();
  for (const std::string &name : descriptor.mesh.names)
    handle->axisNames.push_back(name.c_str());
  for (const abi::Entry &external : descriptor.externals)
    if (std::ranges::count(handle->kernelNames, std::string_view(external.name)) == 0)
      handle->kernelNames.push_back(external.name.c_str());
  handle->externals.resize(descriptor.externals.size());

  for (const abi::Entry &entry : descriptor.entries) {
    for (const auto *tensors : {&entry.arguments, &entry.results}) {
      for (const abi::Tensor &tensor : *tensors) {
        Shape order = tensor.strideOrder;
        while (order.size() < tensor.shape.size())
          order.push_back(std::ssize(tensor.shape) - 1 - std::ssize(order));
        handle->tensors[&tensor] = {toString(tensor.sharding, descriptor.mesh), std::move(order)};
      }
    }
  }
  return handle.release();
}

absl::StatusOr<int64_t> findEntry(const std::vector<abi::Entry> &entries, const char *name) {
  const auto found = std::ranges::find(entries, name ? name : "main", &abi::Entry::name);
  if (found != entries.end())
    return found - entries.begin();
  if (!name && entries.size() == 1)
    return 0;
  auto appendName = [](std::string *text, const abi::Entry &entry) { *text += entry.name; };
  return absl::NotFoundError(absl::StrCat("the program has no entry '", name ? name : "main",
                                          "'; it has: ", absl::StrJoin(entries, ", ", appendName)));
}

} // namespace

strew_error *strew::runtime::toC(const absl::Status &status) noexcept {
  try {
    return status.ok() ? nullptr : new strew_error{status.code(), std::string(status.message())};
  } catch (const std::bad_alloc &) {
    return reinterpret_cast<strew_error *>(const_cast<std::max_align_t *>(&kNoMemory));
  }
}

absl::Status strew::runtime::fromC(strew_error *error) {
  const std::unique_ptr<strew_error, void (*)(strew_error *)> owner(error, strew_error_destroy);
  if (!error)
    return absl::OkStatus();
  return {isNoMemory(error) ? absl::StatusCode::kResourceExhausted : error->code,
          strew_error_message(error)};
}

absl::StatusOr<const abi::Entry *> strew::runtime::entryOf(const strew_program &program,
                                                           int64_t entry) {
  const std::vector<abi::Entry> &entries = program.program->descriptor().entries;
  if (entry < 0 || entry >= std::ssize(entries))
    return invalid("the program has no entry ", entry);
  return &entries[entry];
}

strew_code strew_error_code(const strew_error *error) {
  if (!error)
    return STREW_OK;
  if (isNoMemory(error))
    return STREW_OUT_OF_MEMORY;
  switch (error->code) {
  case absl::StatusCode::kInvalidArgument:
    return STREW_INVALID_ARGUMENT;
  case absl::StatusCode::kNotFound:
    return STREW_NOT_FOUND;
  case absl::StatusCode::kResourceExhausted:
    return STREW_OUT_OF_MEMORY;
  case absl::StatusCode::kAborted:
    return STREW_PROGRAM_FAILED;
  case absl::StatusCode::kDeadlineExceeded:
    return STREW_DEADLINE_EXCEEDED;
  case absl::StatusCode::kCancelled:
    return STREW_CANCELLED;
  case absl::StatusCode::kUnavailable:
    return STREW_UNAVAILABLE;
  default:
    return STREW_INTERNAL;
  }
}

const char *strew_error_message(const strew_error *error) {
  if (!error)
    return "";
  return isNoMemory(error) ? "out of memory" : error->message.c_str();
}

void strew_error_destroy(strew_error *error) {
  if (!isNoMemory(error))
    delete error;
}

strew_error *strew_program_load(const char *path, strew_program **program) {
  return serve(__func__, {path, program}, [&]() -> absl::Status {
    STREW_ASSIGN_OR_RETURN(auto loaded, Program::load(path));
    *program = makeHandle(std::move(loaded));
    return absl::OkStatus();
  });
}

strew_error *strew_program_adopt(const void *library, void (*release)(void *), void *owner,
                                 strew_program **program) {
  return toC(guarded([&]() -> absl::Status {
    std::shared_ptr<void> code = release ? std::shared_ptr<void>(owner, release) : nullptr;
    if (!library || !program)
      return invalid("strew_program_adopt: a pointer is null");
    STREW_ASSIGN_OR_RETURN(
        auto loaded, Program::adopt(*static_cast<const abi::Library *>(library), std::move(code)));
    *program = makeHandle(std::move(loaded));
    return absl::OkStatus();
  }));
}

void strew_program_destroy(strew_program *program) { delete program; }

strew_error *strew_program_describe(const strew_program *program, strew_program_info *info) {
  return serve(__func__, {program, info}, [&] {
    const abi::Descriptor &descriptor = program->program->descriptor();
    return give({.target = descriptor.target == abi::Target::Cpu ? STREW_CPU : STREW_CUDA,
                 .rank_count = descriptor.mesh.rankCount(),
                 .axis_count = descriptor.mesh.axisCount(),
                 .axis_names = program->axisNames.data(),
                 .axis_sizes = descriptor.mesh.sizes.data(),
                 .entry_count = std::ssize(descriptor.entries),
                 .kernel_count = std::ssize(program->kernelNames),
                 .kernel_names = program->kernelNames.data()},
                info);
  });
}

strew_error *strew_program_find_entry(const strew_program *program, const char *name,
                                      int64_t *entry) {
  return serve(__func__, {program, entry}, [&]() -> absl::Status {
    STREW_ASSIGN_OR_RETURN(*entry, findEntry(program->program->descriptor().entries, name));
    return absl::OkStatus();
  });
}

strew_error *strew_entry_describe(const strew_program *program, int64_t entry,
                                  strew_entry_info *info) {
  return serve(__func__, {program, info}, [&]() -> absl::Status {
    STREW_ASSIGN_OR_RETURN(const abi::Entry *signature, entryOf(*program, entry));
    return give({.name = signature->name.c_str(),
                 .argument_count = std::ssize(signature->arguments),
                 .result_count = std::ssize(signature->results),
                 .size_count = sizeCount(signature->arguments)},
                info);
  });
}

strew_error *strew_tensor_describe(const strew_program *program, int64_t entry, strew_role role,
                                   int64_t index, strew_tensor_info *info) {
  return serve(__func__, {program, info}, [&]() -> absl::Status {
    STREW_ASSIGN_OR_RETURN(const abi::Entry *signature, entryOf(*program, entry));
    STREW_ASSIGN_OR_RETURN(const abi::Tensor *tensor, tensorOf(*signature, role, index));
    const strew_program::TensorText &text = program->tensors.at(tensor);
    return give(
        {.name = tensor->name.c_str(),
         .type = toC(tensor->type),
         .local_type = toC(tensor->localType),
         .dimension_count = std::ssize(tensor->shape),
         .shape = tensor->shape.data(),
         .stride_order = text.strideOrder.data(),
         .sharding = text.sharding.c_str(),
         .combiner = toC(tensor->sharding.combiner()),
         .alignment = tensor->alignment,
         .alias = tensor->alias,
         .on_host = tensor->onHost || program->program->descriptor().target == abi::Target::Cpu,
         .is_size = tensor->isSize,
         .is_late = tensor->isLate},
        info);
  });
}

strew_error *strew_program_bind_kernel(strew_program *program, const char *name,
                                       strew_kernel kernel, void *data) {
  return serve(__func__, {program, name}, [&] {
    if (std::ranges::count(program->kernelNames, std::string_view(name)) == 0)
      return absl::NotFoundError(absl::StrCat("the program calls no external kernel '", name, "'"));
    const std::scoped_lock lock(program->mutex);
    for (size_t index = 0; index < program->externals.size(); ++index)
      if (program->program->descriptor().externals[index].name == name)
        program->externals[index] = {kernel, data};
    return absl::OkStatus();
  });
}
