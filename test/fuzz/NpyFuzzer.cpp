#include "tools/formats/Npy.h"

#include <cstdlib>
#include <string>

static void check(const std::string &file) {
  const int64_t size = std::ssize(file);
  const auto array = strew::run::parseNpy(file, size);
  if (array.ok() && array->offset + byteCount(*array).value() > size)
    std::abort();
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  const std::string text(data, size);
  check(text);
  // As a header, and as the inside of one, which the fuzzer would be slow to reach.
  for (const std::string &header : {text, "{'fortran_order':True,'shape':(" + text + "}",
                                    "{'fortran_order':True,'descr':'<f2','shape':(" + text + ")}"})
    check("\x93NUMPY" + std::string{1, 0, static_cast<char>(header.size()), 0} + header + text);
  return 0;
}
