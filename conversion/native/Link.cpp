#include "conversion/native/Native.h"

#include "conversion/native/Installation.h"
#include "runtime/Abi.h"
#include "runtime/descriptor/Seal.h"
#include "support/OutputFile.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"

#include <dlfcn.h>

#include <set>

namespace mlir::strew {

/// The libraries in which this process finds what the objects call: libm's and libc's functions.
static llvm::Expected<std::set<std::string>> librariesFor(const Objects &objects) {
  std::set<std::string> libraries;
  for (StringRef object : objects) {
    auto file = llvm::object::ObjectFile::createObjectFile(llvm::MemoryBufferRef(object, "strew"));
    if (!file)
      return file.takeError();
    for (const llvm::object::SymbolRef &symbol : (*file)->symbols()) {
      if (!(llvm::cantFail(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined))
        continue;
      Dl_info info;
      void *address = dlsym(RTLD_DEFAULT, llvm::cantFail(symbol.getName()).str().c_str());
      if (address && dladdr(address, &info) != 0 && StringRef(info.dli_fname).contains(".so"))
        libraries.insert(info.dli_fname);
    }
  }
  return libraries;
}

/// The package's or the toolchain's, else on the PATH.
static llvm::ErrorOr<std::string> findLinker() {
  llvm::ErrorOr<std::string> linker = llvm::sys::findProgramByName("ld.lld", {linkerFolder()});
  return linker ? linker : llvm::sys::findProgramByName("ld.lld");
}

static llvm::Expected<std::string> readFile(const Twine &path) {
  auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer)
    return llvm::createFileError(path, buffer.getError());
  return (*buffer)->getBuffer().str();
}

static llvm::Expected<std::string> link(const Objects &objects) {
  llvm::ErrorOr<std::string> linker = findLinker();
  if (!linker)
    return llvm::createStringError("ld.lld is neither beside this program nor on the PATH");
  llvm::Expected<std::set<std::string>> libraries = librariesFor(objects);
  if (!libraries)
    return libraries.takeError();

  SmallString<128> folder;
  if (std::error_code problem = llvm::sys::fs::createUniqueDirectory("strew", folder))
    return llvm::createFileError("a temporary folder", problem);
  auto cleanUp = llvm::make_scope_exit([&] { (void)llvm::sys::fs::remove_directories(folder); });
  std::string output = (folder + "/program.so").str(), log = (folder + "/log").str();
  std::vector<std::string> inputs;
  for (StringRef object : objects) {
    inputs.push_back((folder + "/" + Twine(inputs.size()) + ".o").str());
    if (::strew::FileError error = ::strew::writeFileAtomically(inputs.back(), object))
      return llvm::createStringError(*error);
  }

  SmallVector<StringRef> arguments = {
      *linker, "-shared", "-z", "defs", "-z", "noexecstack", "--allow-shlib-undefined",
      "-o",    output};
  llvm::append_range(arguments, inputs);
  llvm::append_range(arguments, *libraries);
  std::string problem;
  if (llvm::sys::ExecuteAndWait(*linker, arguments, std::nullopt, {"", log, log}, 0, 0, &problem) ==
      0)
    return readFile(output);
  llvm::Expected<std::string> said = readFile(log);
  return said ? llvm::createStringError(problem + *said) : said.takeError();
}

FailureOr<std::string> linkSharedLibrary(const Objects &objects, Location location) {
  llvm::Expected<std::string> library = link(objects);
  if (!library)
    return emitError(location) << "cannot link the library: "
                               << llvm::toString(library.takeError());
  ::strew::abi::seal(*library);
  return std::move(*library);
}

static llvm::Expected<LoadedLibrary> load(const Objects &objects) {
  using llvm::orc::LLJIT;
  llvm::Expected<std::unique_ptr<LLJIT>> jit =
      llvm::orc::LLJITBuilder().setPlatformSetUp(llvm::orc::setUpInactivePlatform).create();
  if (!jit)
    return jit.takeError();
  // The JIT sees only global symbols, which leaves out those of a library that was opened locally.
  llvm::Expected<std::set<std::string>> libraries = librariesFor(objects);
  if (!libraries)
    return libraries.takeError();
  for (const std::string &path : *libraries) {
    llvm::Expected<llvm::orc::JITDylib &> library =
        (*jit)->loadPlatformDynamicLibrary(path.c_str());
    if (!library)
      return library.takeError();
    (*jit)->getMainJITDylib().addToLinkOrder(*library);
  }
  for (StringRef object : objects)
    if (llvm::Error error = (*jit)->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(object)))
      return std::move(error);
  llvm::Expected<llvm::orc::ExecutorAddr> address = (*jit)->lookup(::strew::abi::kLibrarySymbol);
  if (!address)
    return address.takeError();
  return LoadedLibrary{address->toPtr<const void *>(),
                       [](void *owner) { delete static_cast<LLJIT *>(owner); }, jit->release()};
}

FailureOr<LoadedLibrary> loadObjects(const Objects &objects, Location location) {
  llvm::Expected<LoadedLibrary> loaded = load(objects);
  if (!loaded)
    return emitError(location) << "cannot load the compiled code: "
                               << llvm::toString(loaded.takeError());
  return *loaded;
}

} // namespace mlir::strew
