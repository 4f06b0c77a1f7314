#include "tools/mains/Checkpoint.h"

#include "support/OutputPaths.h"
#include "support/Text.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/JSON.h"

#include <filesystem>
#include <system_error>
#include <utility>

namespace strew::run {

namespace fs = std::filesystem;
namespace json = llvm::json;

static llvm::Error fault(const std::string &path, const llvm::Twine &cause) {
  return llvm::createStringError(path + ": " + cause);
}

static llvm::Error readIndex(const std::string &path, std::vector<Weights> &weights) {
  TextOrError text = readText(path);
  if (!text)
    return fault(path, toString(text.takeError()));
  llvm::Expected<json::Value> index = json::parse((*text)->getBuffer());
  if (!index)
    return fault(path, "invalid JSON at " + toString(index.takeError()));
  const json::Object *fields = index->getAsObject();
  const json::Object *shards = fields ? fields->getObject("weight_map") : nullptr;
  if (!shards || shards->empty())
    return fault(path,
                 "it is not a checkpoint's index, which lists tensors in its weight_map; give "
                 "--weights the checkpoint's folder");
  Weights found{path};
  for (const auto &[name, shard] : *shards) {
    if (!shard.getAsString())
      return fault(path, "the weight_map does not give a file's name for '" + name.str() + "'");
    found.shards[name.str()] = fs::path(path).parent_path() / shard.getAsString()->str();
  }
  weights.push_back(std::move(found));
  return llvm::Error::success();
}

/// Such as `model.fp16.safetensors` beside `model.safetensors`.
static bool isVariant(llvm::StringRef name, llvm::ArrayRef<std::string> names) {
  const fs::path path = name.str();
  return path.stem().has_extension() &&
         llvm::is_contained(names, path.stem().stem().string() + path.extension().string());
}

/// A folder may hold the same weights in several forms. As in `transformers`, a single file comes
/// before an index, and both before any other.
static llvm::Error searchFolder(const std::string &path, std::vector<Weights> &weights) {
  std::vector<std::string> names;
  std::error_code error;
  for (const fs::directory_entry &entry : fs::directory_iterator(path, error))
    names.push_back(entry.path().filename());
  if (error)
    return fault(path, error.message());
  llvm::sort(names);
  for (llvm::StringRef wanted : {"model.safetensors", "model.safetensors.index.json",
                                 ".safetensors.index.json", ".safetensors", ".npz"}) {
    const size_t before = weights.size();
    for (llvm::StringRef name : names)
      if (wanted.starts_with(".")
              ? name.ends_with(wanted) && !name.starts_with(".") && !isVariant(name, names)
              : name == wanted)
        if (llvm::Error failure = findWeights(fs::path(path) / name.str(), weights))
          return failure;
    if (weights.size() > before)
      return llvm::Error::success();
  }
  return fault(path, "the folder has no .safetensors or .npz file for --weights; PyTorch's .bin "
                     "files are pickles, so save those as .safetensors");
}

llvm::Error findWeights(const std::string &path, std::vector<Weights> &weights) {
  if (std::error_code ignored; fs::is_directory(path, ignored))
    return searchFolder(path, weights);
  if (extensionOf(path) == ".json")
    return readIndex(path, weights);
  weights.push_back({path});
  return llvm::Error::success();
}

} // namespace strew::run
