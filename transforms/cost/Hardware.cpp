#include "transforms/cost/Hardware.h"

#include "dialect/Elements.h"
#include "support/Text.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <string>

namespace mlir::strew {

using llvm::Error;
using llvm::Expected;
namespace json = llvm::json;

/// docs/planning.md gives the source of each figure.
static std::optional<Hardware> getBuiltIn(StringRef name) {
  if (name == "cpu")
    return Hardware{8e10, 2e10, {8e9, 2e-6}};
  if (name == "h100")
    return Hardware{
        67e12, 3.35e12, {370e9, 1e-5}, 8, {50e9, 3e-5}, {}, {{"f16", 989e12}, {"bf16", 989e12}},
        true};
  if (name == "a100")
    return Hardware{
        19.5e12, 2.04e12, {200e9, 1e-5}, 8, {25e9, 3e-5}, {}, {{"f16", 312e12}, {"bf16", 312e12}},
        true};
  return std::nullopt;
}

namespace {

/// Reads the fields of one JSON object, and keeps the first fault.
class Fields {
public:
  Fields(const json::Value &value, std::string path, std::string &fault)
      : object(value.getAsObject()), path(std::move(path)), fault(fault) {
    if (!object)
      fail(this->path.empty()
               ? "the profile must be a JSON object"
               : "'" + this->path.substr(0, this->path.size() - 1) + "' must be an object");
  }

  const json::Value *find(StringRef key) {
    known.push_back(key.str());
    return object ? object->get(key) : nullptr;
  }

  /// A positive number, or for a latency one that is not negative.
  double number(StringRef key, std::optional<double> otherwise = std::nullopt) {
    const json::Value *value = find(key);
    if (!value) {
      if (!otherwise)
        fail("'" + path + key + "' is missing");
      return otherwise.value_or(0);
    }
    bool mayBeZero = key.ends_with("latency");
    double number = value->getAsNumber().value_or(-1);
    if (!std::isfinite(number) || number < 0 || (number == 0 && !mayBeZero))
      fail("'" + path + key + "' must be a number above" + (mayBeZero ? " or at 0" : " 0"));
    return number;
  }

  SmallVector<std::string> keys() const {
    SmallVector<std::string> names;
    if (object)
      for (const auto &entry : *object)
        names.push_back(entry.first.str());
    llvm::sort(names);
    return names;
  }

  /// A misspelt field explains a missing one better than the other way round.
  void rejectOthers() {
    for (const std::string &key : keys())
      if (!llvm::is_contained(known, key) &&
          (fault.empty() || StringRef(fault).ends_with("missing")))
        fault = "unknown field '" + path + key + "'; the fields are " + llvm::join(known, ", ");
  }

  void fail(const Twine &message) {
    if (fault.empty())
      fault = message.str();
  }

private:
  const json::Object *object;
  std::string path;
  std::string &fault;
  SmallVector<std::string> known;
};

} // namespace

static Hardware readProfile(const json::Value &profile, std::string &fault) {
  Fields fields(profile, "", fault);
  Hardware hardware;
  if (fields.number("version", 1) != 1)
    fields.fail("this release reads profiles of version 1");
  hardware.flops = fields.number("flops");
  hardware.memoryBandwidth = fields.number("memory_bandwidth");
  hardware.link = {fields.number("link_bandwidth"), fields.number("link_latency")};
  double nodeSize = fields.number("node_size", 0);
  if (nodeSize != std::floor(nodeSize))
    fields.fail("'node_size' must be a whole number");
  hardware.nodeSize = static_cast<int64_t>(std::clamp(nodeSize, 0.0, 1e9));
  hardware.network = {fields.number("network_bandwidth", hardware.link.bandwidth),
                      fields.number("network_latency", hardware.link.latency)};
  if (const json::Value *axes = fields.find("axes")) {
    Fields names(*axes, "axes.", fault);
    for (const std::string &name : names.keys()) {
      Fields axis(*names.find(name), "axes." + name + ".", fault);
      hardware.axisLinks[name] = {axis.number("link_bandwidth", hardware.link.bandwidth),
                                  axis.number("link_latency", hardware.link.latency)};
      axis.rejectOthers();
    }
  }
  if (const json::Value *rates = fields.find("element_flops")) {
    Fields elements(*rates, "element_flops.", fault);
    for (StringRef name : {"f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64"})
      hardware.elementFlops[name] = elements.number(name, hardware.flops);
    elements.rejectOthers();
  }
  fields.rejectOthers();
  return hardware;
}

Expected<Hardware> Hardware::load(StringRef name) {
  if (std::optional<Hardware> builtIn = getBuiltIn(name.lower()))
    return *builtIn;
  auto error = [&](const Twine &why) {
    return llvm::createStringError("hardware profile '" + name + "': " + why);
  };
  ::strew::TextOrError text = ::strew::readText(name);
  if (!text)
    return error("it is not cpu, h100 or a100, nor a readable file: " + toString(text.takeError()));
  Expected<json::Value> profile = json::parse((*text)->getBuffer());
  if (!profile)
    return error("invalid JSON at " + toString(profile.takeError()));
  std::string fault;
  Hardware hardware = readProfile(*profile, fault);
  if (!fault.empty())
    return error(fault);
  return hardware;
}

double Hardware::flopsFor(Type element) const {
  if (elementFlops.empty())
    return flops;
  std::string name;
  // The back ends multiply 8-bit floats as bf16.
  llvm::raw_string_ostream(name) << (isFloat8(element) ? BFloat16Type::get(element.getContext())
                                                       : element);
  auto rate = elementFlops.find(name);
  return rate == elementFlops.end() ? flops : rate->second;
}

Link Hardware::linkOver(const ::strew::Mesh &mesh, const ::strew::Axes &axes) const {
  Link slowest{std::numeric_limits<double>::infinity(), 0};
  for (const ::strew::SubAxis &axis : axes) {
    bool leavesNode = nodeSize > 0 && mesh.rankCount() > nodeSize && nodeSize % axis.span() != 0;
    Link used = leavesNode ? network : link;
    if (auto given = axisLinks.find(mesh.names[axis.axis]); given != axisLinks.end())
      used = given->second;
    slowest = {std::min(slowest.bandwidth, used.bandwidth),
               std::max(slowest.latency, used.latency)};
  }
  return slowest;
}

} // namespace mlir::strew
