#include "support/Text.h"

#include "llvm/Support/ConvertUTF.h"

#include <string>
#include <utility>

namespace strew {

using llvm::StringRef;

TextOrError decodeText(std::unique_ptr<llvm::MemoryBuffer> file) {
  StringRef text = file->getBuffer();
  auto copyOf = [&](StringRef decoded) {
    return llvm::MemoryBuffer::getMemBufferCopy(decoded, file->getBufferIdentifier());
  };
  if (text.consume_front("\xEF\xBB\xBF"))
    return copyOf(text);
  const bool isUtf32 =
      text.starts_with({"\xFF\xFE\0\0", 4}) || text.starts_with({"\0\0\xFE\xFF", 4});
  const llvm::ArrayRef<char> bytes(text.data(), text.size());
  if (isUtf32 || llvm::hasUTF16ByteOrderMark(bytes)) {
    std::string decoded;
    if (text.size() % (isUtf32 ? 4 : 2) != 0 ||
        !(isUtf32 ? llvm::convertUTF32ToUTF8String(bytes, decoded)
                  : llvm::convertUTF16ToUTF8String(bytes, decoded)))
      return llvm::createStringError(isUtf32 ? "it is not valid UTF-32" : "it is not valid UTF-16");
    return copyOf(decoded);
  }
  if (text.take_front(2).contains('\0'))
    return llvm::createStringError(
        "it is binary, or UTF-16 without a byte-order mark; save it as UTF-8");
  return file;
}

TextOrError readText(StringRef path) {
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return llvm::errorCodeToError(file.getError());
  return decodeText(std::move(*file));
}

} // namespace strew
