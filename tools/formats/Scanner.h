#ifndef STREW_TOOLS_FORMATS_SCANNER_H
#define STREW_TOOLS_FORMATS_SCANNER_H

#include "layout/Sharding.h"

#include "absl/functional/function_ref.h"

#include <cstdint>
#include <string>
#include <string_view>

namespace strew::run {

/// Reads the literals that Python and JSON share, as file headers use them. Each function skips
/// white space first, and gives false if the text is anything else.
class Scanner {
public:
  explicit Scanner(std::string_view text) : rest(text), size(text.size()) {}

  bool accept(std::string_view token);
  bool readString(std::string &string);
  bool readSize(int64_t &number);
  bool readSizes(std::string_view open, std::string_view close, Shape &sizes);
  /// Calls `readValue` after each key and its colon.
  bool readDictionary(absl::FunctionRef<bool(const std::string &)> readValue);
  /// Any JSON value.
  bool skipValue(int depth = 0);
  bool isAtEnd();

  size_t position() const { return size - rest.size(); }

private:
  void skipSpace();
  bool readList(std::string_view open, std::string_view close, absl::FunctionRef<bool()> readItem);
  bool readEscape(std::string &string);
  bool readCodeUnit(uint32_t &unit);

  std::string_view rest;
  size_t size;
};

} // namespace strew::run

#endif // STREW_TOOLS_FORMATS_SCANNER_H
