// Compiles kernels with LLVM and NVIDIA's tools, none of which needs a GPU.

#include "conversion/gpu/Assemble.h"

#include "conversion/gpu/Passes.h"
#include "conversion/gpu/ToNvvm.h"
#include "conversion/native/Installation.h"
#include "support/OutputFile.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"

namespace mlir::strew::cuda {
namespace {

using gpu::CompilationTarget;

struct Chip {
  StringLiteral name;
  /// The oldest version of PTX that has it, bf16 arithmetic, and 32 KiB of parameters.
  StringLiteral features;
};

constexpr Chip kChips[] = {{"sm_80", "+ptx81"},  {"sm_86", "+ptx81"},  {"sm_87", "+ptx81"},
                           {"sm_89", "+ptx81"},  {"sm_90", "+ptx81"},  {"sm_100", "+ptx86"},
                           {"sm_103", "+ptx88"}, {"sm_120", "+ptx87"}, {"sm_121", "+ptx88"}};

ImageMaker imageMaker = nullptr;

SmallVector<Chip> chipsNamed(StringRef name) {
  return llvm::filter_to_vector(kChips, [&](const Chip &chip) {
    return name.empty() ? chip.name == "sm_80" || chip.name == "sm_90" : chip.name == name;
  });
}

FailureOr<std::string> findToolkit(Location location) {
  llvm::Expected<std::string> toolkit = findCudaToolkit();
  if (!toolkit)
    return emitError(location) << toString(toolkit.takeError());
  return *toolkit;
}

NVVM::NVVMTargetAttr targetOf(MLIRContext *context, const Chip &chip) {
  return NVVM::NVVMTargetAttr::get(context, /*optLevel=*/3, "nvptx64-nvidia-cuda", chip.name,
                                   chip.features);
}

/// Gives the PTX too, which comes on the way to a cubin.
FailureOr<std::string> serialize(gpu::GPUModuleOp kernels, const Chip &chip,
                                 CompilationTarget format, std::string &ptx) {
  FailureOr<std::string> toolkit = findToolkit(kernels.getLoc());
  if (failed(toolkit))
    return failure();
  auto keep = [&](StringRef assembly) { ptx = assembly; };
  gpu::TargetOptions options(*toolkit, {}, {}, {}, format, {}, {}, {}, {}, keep);
  auto target = cast<gpu::TargetAttrInterface>(targetOf(kernels.getContext(), chip));
  std::optional<SmallVector<char, 0>> bytes = target.serializeToObject(kernels, options);
  if (!bytes)
    return emitError(kernels.getLoc()) << "the kernels did not compile for " << chip.name;
  return std::string(bytes->begin(), bytes->end());
}

FailureOr<SmallVector<gpu::ObjectAttr>> objectsOf(gpu::GPUModuleOp kernels, StringRef name) {
  MLIRContext *context = kernels.getContext();
  SmallVector<gpu::ObjectAttr> objects;
  std::string ptx;
  for (const Chip &chip : chipsNamed(name)) {
    FailureOr<std::string> cubin = serialize(kernels, chip, CompilationTarget::Binary, ptx);
    if (failed(cubin))
      return failure();
    objects.push_back(gpu::ObjectAttr::get(targetOf(context, chip), CompilationTarget::Binary,
                                           StringAttr::get(context, *cubin)));
  }
  objects.push_back(gpu::ObjectAttr::get(objects.back().getTarget(), CompilationTarget::Assembly,
                                         StringAttr::get(context, ptx)));
  return objects;
}

/// One file, from which the driver picks what suits the device.
FailureOr<std::string> bundle(Location location, ArrayRef<gpu::ObjectAttr> objects) {
  FailureOr<std::string> toolkit = findToolkit(location);
  if (failed(toolkit))
    return failure();
  SmallString<128> folder;
  if (std::error_code error = llvm::sys::fs::createUniqueDirectory("strew", folder))
    return emitError(location) << "cannot make a temporary folder: " << error.message();
  auto cleanUp = llvm::make_scope_exit([&] { (void)llvm::sys::fs::remove_directories(folder); });

  std::string output = (folder + "/kernels.fatbin").str();
  std::vector<std::string> arguments = {*toolkit + "/bin/fatbinary", "--64", "--create=" + output};
  for (auto [number, object] : llvm::enumerate(objects)) {
    std::string path = (folder + "/" + Twine(number)).str();
    if (auto error = ::strew::writeFileAtomically(path, object.getObject().getValue()))
      return emitError(location) << *error;
    StringRef kind = object.getFormat() == CompilationTarget::Binary ? "elf" : "ptx";
    StringRef sm = cast<NVVM::NVVMTargetAttr>(object.getTarget()).getChip().drop_front(3);
    arguments.push_back(("--image3=kind=" + kind + ",sm=" + sm + ",file=" + path).str());
  }
  int status = llvm::sys::ExecuteAndWait(arguments[0], llvm::to_vector_of<StringRef>(arguments));
  auto bytes = llvm::MemoryBuffer::getFile(output);
  if (status != 0 || !bytes)
    return emitError(location) << arguments[0] << " failed with status " << status;
  return (*bytes)->getBuffer().str();
}

} // namespace

void setImageMaker(ImageMaker maker) { imageMaker = maker; }

LogicalResult checkChip(Location location, StringRef chip) {
  if (!chipsNamed(chip).empty())
    return success();
  InFlightDiagnostic error = emitError(location) << "unknown chip '" << chip << "'; use one of ";
  llvm::interleaveComma(kChips, error, [&](const Chip &known) { error << known.name; });
  return error;
}

FailureOr<std::string> makeImage(gpu::GPUModuleOp kernels, StringRef chip) {
  if (failed(convertToNvvm(kernels)))
    return failure();
  if (imageMaker)
    return imageMaker(kernels);
  FailureOr<SmallVector<gpu::ObjectAttr>> objects = objectsOf(kernels, chip);
  if (failed(objects))
    return failure();
  return bundle(kernels.getLoc(), *objects);
}

LogicalResult assembleKernels(ModuleOp module, StringRef chip) {
  if (failed(checkChip(module.getLoc(), chip)))
    return failure();
  for (auto kernels : llvm::make_early_inc_range(module.getOps<gpu::GPUModuleOp>())) {
    if (failed(convertToNvvm(kernels)))
      return failure();
    FailureOr<SmallVector<gpu::ObjectAttr>> objects = objectsOf(kernels, chip);
    if (failed(objects))
      return failure();
    OpBuilder(kernels).create<gpu::BinaryOp>(kernels.getLoc(), kernels.getName(), Attribute(),
                                             llvm::to_vector_of<Attribute>(*objects));
    kernels.erase();
  }
  return success();
}

FailureOr<std::string> compileToPtx(ModuleOp module, StringRef chip) {
  if (failed(checkChip(module.getLoc(), chip)))
    return failure();
  // A program of products alone has no kernels, and gives an empty PTX module.
  auto builder = OpBuilder::atBlockEnd(module.getBody());
  auto all = module.getOps<gpu::GPUModuleOp>();
  auto kernels =
      all.empty() ? builder.create<gpu::GPUModuleOp>(module.getLoc(), "kernels") : *all.begin();
  std::string ptx;
  if (failed(convertToNvvm(kernels)) ||
      failed(serialize(kernels, chipsNamed(chip).front(), CompilationTarget::Assembly, ptx)))
    return failure();
  return ptx;
}

} // namespace mlir::strew::cuda
