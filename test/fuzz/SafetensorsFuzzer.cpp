#include "tools/formats/Safetensors.h"

#include <cstdlib>
#include <string>

using namespace strew::run;

static void check(const std::string &header, int64_t fileSize) {
  const auto arrays = parseSafetensors(header, fileSize);
  for (const auto &[name, array] : arrays.value_or(NamedArrays{}))
    if (array.ok() && array->offset + byteCount(*array).value() > fileSize)
      std::abort();
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  const std::string text(data, size);
  if (const auto headerSize = safetensorsHeaderSize(text, std::ssize(text)); headerSize.ok())
    check(text.substr(0, *headerSize), std::ssize(text));
  // As a header, and as the inside of one, which the fuzzer would be slow to reach.
  for (const std::string &json :
       {text, R"({"w":{"dtype":"F16","data_offsets":[0,4],)" + text + "}}",
        R"({"w":{"dtype":"F16","shape":[2],"data_offsets":[)" + text + "]}}"})
    check(std::string(kSafetensorsLengthBytes, '\0') + json, std::ssize(json) + 100);
  return 0;
}
