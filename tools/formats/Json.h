#ifndef STREW_TOOLS_FORMATS_JSON_H
#define STREW_TOOLS_FORMATS_JSON_H

#include "absl/strings/str_format.h"

#include <string>
#include <string_view>

namespace strew::run {

inline void appendQuoted(std::string *json, std::string_view text) {
  *json += '"';
  for (const unsigned char letter : text) {
    if (letter < ' ' || letter == '"' || letter == '\\')
      absl::StrAppendFormat(json, "\\u%04x", letter);
    else
      *json += static_cast<char>(letter);
  }
  *json += '"';
}

} // namespace strew::run

#endif // STREW_TOOLS_FORMATS_JSON_H
