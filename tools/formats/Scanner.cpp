#include "tools/formats/Scanner.h"

#include <algorithm>
#include <charconv>

namespace strew::run {

/// NumPy's limit.
constexpr size_t kMostDimensions = 64;
constexpr int kMostNesting = 32;

static void appendUtf8(std::string &string, uint32_t code) {
  const int following = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  const uint32_t marker = following == 0 ? 0 : 0xff80 >> following;
  string += static_cast<char>(marker | code >> 6 * following);
  for (int left = following; left-- > 0;)
    string += static_cast<char>(0x80 | (code >> 6 * left & 0x3f));
}

void Scanner::skipSpace() {
  rest.remove_prefix(std::min(rest.size(), rest.find_first_not_of(" \t\r\n")));
}

bool Scanner::isAtEnd() {
  skipSpace();
  return rest.empty();
}

bool Scanner::accept(std::string_view token) {
  skipSpace();
  if (!rest.starts_with(token))
    return false;
  rest.remove_prefix(token.size());
  return true;
}

bool Scanner::readCodeUnit(uint32_t &unit) {
  if (rest.size() < 5 || rest[0] != 'u' ||
      std::from_chars(rest.data() + 1, rest.data() + 5, unit, 16).ptr != rest.data() + 5)
    return false;
  rest.remove_prefix(5);
  return true;
}

bool Scanner::readEscape(std::string &string) {
  constexpr std::string_view letters = "\"'\\/bfnrt";
  constexpr std::string_view meanings = "\"'\\/\b\f\n\r\t";
  if (const size_t index = rest.empty() ? letters.npos : letters.find(rest[0]);
      index != letters.npos) {
    string += meanings[index];
    rest.remove_prefix(1);
    return true;
  }
  uint32_t code = 0;
  if (!readCodeUnit(code))
    return false;
  if (const bool isHighSurrogate = code >> 10 == 0x36; isHighSurrogate) {
    uint32_t low = 0;
    if (!accept("\\") || !readCodeUnit(low))
      return false;
    code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
  }
  appendUtf8(string, code);
  return true;
}

bool Scanner::readString(std::string &string) {
  const char quote = accept("\"") ? '"' : accept("'") ? '\'' : '\0';
  string.clear();
  while (quote && !rest.empty()) {
    const char next = rest.front();
    rest.remove_prefix(1);
    if (next == quote)
      return true;
    if (next != '\\')
      string += next;
    else if (!readEscape(string))
      return false;
  }
  return false;
}

bool Scanner::readSize(int64_t &number) {
  skipSpace();
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
  if (error != std::errc() || number < 0)
    return false;
  rest.remove_prefix(end - rest.data());
  accept("L"); // Python 2's long integers.
  return true;
}

bool Scanner::readList(std::string_view open, std::string_view close,
                       absl::FunctionRef<bool()> readItem) {
  if (!accept(open))
    return false;
  while (!accept(close)) {
    if (!readItem())
      return false;
    if (!accept(","))
      return accept(close);
  }
  return true;
}

bool Scanner::readSizes(std::string_view open, std::string_view close, Shape &sizes) {
  sizes.clear();
  return readList(open, close,
                  [&] { return sizes.size() < kMostDimensions && readSize(sizes.emplace_back()); });
}

bool Scanner::readDictionary(absl::FunctionRef<bool(const std::string &)> readValue) {
  std::string key;
  return readList("{", "}", [&] { return readString(key) && accept(":") && readValue(key); });
}

bool Scanner::skipValue(int depth) {
  if (depth > kMostNesting || isAtEnd())
    return false;
  if (rest.front() == '{')
    return readDictionary([&](const std::string &) { return skipValue(depth + 1); });
  if (rest.front() == '[')
    return readList("[", "]", [&] { return skipValue(depth + 1); });
  if (std::string ignored; rest.front() == '"')
    return readString(ignored);
  const size_t length = std::min(rest.size(), rest.find_first_not_of("+-.0123456789eE"));
  rest.remove_prefix(length);
  return length > 0 || accept("true") || accept("false") || accept("null");
}

} // namespace strew::run
