#include "transforms/cost/Hardware.h"

#include "dialect/Elements.h"
#include "support/Text.h"
#include "transforms/cost/Profiles.h"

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

  double share(StringRef key, double otherwise) {
    double value = number(key, otherwise);
    if (value > 1)
      fail("'" + path + key + "' must be at most 1");
    return value;
  }

  double count(StringRef key, double otherwise) {
    double value = number(key, otherwise);
    if (value != std::floor(value))
      fail("'" + path + key + "' must be a whole number");
    return std::clamp(value, 0.0, 1e9);
  }

  bool flag(StringRef key, bool otherwise) {
    const json::Value *value = find(key);
    if (value && !value->getAsBoolean())
      fail("'" + path + key + "' must be true or false");
    return value ? value->getAsBoolean().value_or(otherwise) : otherwise;
  }

  /// Empty if the field is absent.
  StringRef choice(StringRef key, ArrayRef<StringRef> choices) {
    const json::Value *value = find(key);
    StringRef text = value ? value->getAsString().value_or("") : "";
    const auto *found =
        llvm::find_if(choices, [&](StringRef each) { return each.equals_insensitive(text); });
    if (value && found == choices.end())
      fail("'" + path + key + "' must be one of " + llvm::join(choices, ", "));
    return found == choices.end() ? "" : *found;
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

static void readRates(Fields &fields, Hardware &hardware, bool hasBase) {
  auto required = [&](StringRef key, double inherited) {
    return fields.number(key, hasBase ? std::optional(inherited) : std::nullopt);
  };
  hardware.flops = required("flops", hardware.flops);
  hardware.memoryBandwidth = required("memory_bandwidth", hardware.memoryBandwidth);
  hardware.link = {required("link_bandwidth", hardware.link.bandwidth),
                   required("link_latency", hardware.link.latency)};
  Link network = hardware.nodeSize > 0 ? hardware.network : hardware.link;
  hardware.network = {fields.number("network_bandwidth", network.bandwidth),
                      fields.number("network_latency", network.latency)};
  hardware.nodeSize =
      static_cast<int64_t>(fields.count("node_size", static_cast<double>(hardware.nodeSize)));
  hardware.hopLatency = fields.number("hop_latency", hardware.hopLatency);
  hardware.switchReduces = fields.flag("switch_reduces", hardware.switchReduces);
  hardware.memory = fields.number("memory", hardware.memory);
  hardware.launchLatency = fields.number("launch_latency", hardware.launchLatency);
  hardware.kernelRate = fields.number("kernel_rate", hardware.kernelRate);
  Chip &chip = hardware.chip;
  chip.multiprocessors = fields.count("multiprocessors", chip.multiprocessors);
  chip.cacheBandwidth =
      fields.number("cache_bandwidth",
                    chip.cacheBandwidth > 0 ? chip.cacheBandwidth : 3 * hardware.memoryBandwidth);
  chip.sustainedShare = fields.share("sustained_share", chip.sustainedShare);
  chip.attentionShare = fields.share("attention_share", chip.attentionShare);
}

static Hardware readProfile(const json::Value &profile, std::string &fault) {
  // No core of a CPU reads its memory this fast, and every GPU that strew runs on does.
  constexpr double kLeastGpuBandwidth = 2e11;
  Fields fields(profile, "", fault);
  if (fields.number("version", 1) != 1)
    fields.fail("this release reads profiles of version 1");
  std::optional<Hardware> base = getBuiltInProfile(fields.choice("base", kBuiltInProfiles));
  Hardware hardware = base.value_or(Hardware());
  readRates(fields, hardware, base.has_value());
  if (StringRef device = fields.choice("device", {"cpu", "gpu"}); !device.empty())
    hardware.isGpu = device == "gpu";
  else if (!base)
    hardware.isGpu = hardware.memoryBandwidth >= kLeastGpuBandwidth;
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
    for (StringRef name : {"f8", "f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64"})
      if (double rate = elements.number(name, 0); rate > 0)
        hardware.elementFlops[name] = rate;
    elements.rejectOthers();
  }
  fields.rejectOthers();
  return hardware;
}

Expected<Hardware> Hardware::load(StringRef name) {
  if (std::optional<Hardware> builtIn = getBuiltInProfile(name.lower()))
    return *builtIn;
  auto error = [&](const Twine &why) {
    return llvm::createStringError("hardware profile '" + name + "': " + why);
  };
  ::strew::TextOrError text = ::strew::readText(name);
  if (!text)
    return error("it is not one of " + llvm::join(ArrayRef(kBuiltInProfiles), ", ") +
                 ", nor a readable file: " + toString(text.takeError()));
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
  // Without units for 8-bit floats, the back ends multiply them as bf16.
  if (isFloat8(element))
    name = elementFlops.contains("f8") ? "f8" : "bf16";
  else
    llvm::raw_string_ostream(name) << element;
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
