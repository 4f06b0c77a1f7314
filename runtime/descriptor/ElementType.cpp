#include "runtime/descriptor/ElementType.h"

namespace strew::abi {

bool ElementType::isSupported() const {
  switch (kind) {
  case Kind::Float:
    return bits == 16 || bits == 32 || bits == 64;
  case Kind::BFloat:
    return bits == 16;
  case Kind::Float8E4M3FN:
  case Kind::Float8E5M2:
    return bits == 8;
  case Kind::Integer:
  case Kind::Unsigned:
    return bits >= 1 && bits <= 64;
  case Kind::Index:
    return bits == 64;
  case Kind::Complex:
    return bits == 32 || bits == 64 || bits == 128;
  }
  return false;
}

std::string toString(ElementType type) {
  switch (type.kind) {
  case ElementType::Kind::Float:
    return "f" + std::to_string(type.bits);
  case ElementType::Kind::BFloat:
    return "bf16";
  case ElementType::Kind::Float8E4M3FN:
    return "f8E4M3FN";
  case ElementType::Kind::Float8E5M2:
    return "f8E5M2";
  case ElementType::Kind::Integer:
    return "i" + std::to_string(type.bits);
  case ElementType::Kind::Unsigned:
    return "ui" + std::to_string(type.bits);
  case ElementType::Kind::Index:
    return "index";
  case ElementType::Kind::Complex:
    return "complex<f" + std::to_string(type.bits / 2) + ">";
  }
  return "?";
}

} // namespace strew::abi
