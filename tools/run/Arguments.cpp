#include "tools/run/Arguments.h"

#include "runtime/Errors.h"
#include "runtime/collectives/Elements.h"
#include "tools/formats/Npy.h"
#include "tools/run/InputFile.h"
#include "tools/run/RandomInput.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

namespace strew::run {
namespace {

using runtime::at;
using runtime::invalid;
using runtime::shapeText;

constexpr int64_t kDefaultSize = 16;

std::string nameOfStored(abi::ElementType type) {
  return type == kBoolean ? "bool" : toString(type);
}

absl::Status checkFit(const StoredArray &array, const Tensor &argument) {
  auto fits = [](int64_t size, int64_t declared) {
    return declared == kDynamic || size == declared;
  };
  if (!std::ranges::equal(array.shape, argument.shape, fits))
    return invalid("the file has the shape ", shapeText(array.shape), ", but the program declares ",
                   shapeText(argument.shape));
  if (array.type.isInteger() != argument.type.isInteger() ||
      array.type.isComplex() != argument.type.isComplex())
    return invalid("the file holds ", nameOfStored(array.type), ", but the program declares ",
                   toString(argument.type));
  return absl::OkStatus();
}

class Chooser {
public:
  Chooser(const Options &options, const Function &function)
      : options(options), declared(function.arguments) {
    chosen.inputs.resize(declared.size());
  }

  absl::StatusOr<Arguments> choose() {
    for (const Weights &weights : options.weights)
      STREW_RETURN_IF_ERROR(takeWeights(weights));
    STREW_RETURN_IF_ERROR(checkThatWeightsAreUsed());
    if (!options.inputs.empty() && !options.sizes.empty())
      return invalid("--sizes is for random inputs; files give their own sizes");
    STREW_RETURN_IF_ERROR(options.inputs.empty() ? drawTheRest() : takeNpyFiles());
    for (const Tensor &argument : declared)
      STREW_RETURN_IF_ERROR(addSizes(argument, *chosen.inputs[argument.index]));
    return std::move(chosen);
  }

private:
  std::vector<const Tensor *> missing() const {
    std::vector<const Tensor *> arguments;
    for (const Tensor &argument : declared)
      if (!chosen.inputs[argument.index])
        arguments.push_back(&argument);
    return arguments;
  }

  absl::Status take(const Tensor &argument, const std::string &path,
                    const absl::StatusOr<StoredArray> &array) {
    const std::string place = absl::StrCat(path, ": ", argument.label());
    STREW_RETURN_IF_ERROR(at(place, array.ok() ? checkFit(*array, argument) : array.status()));
    if (array->type != npyTypeFor(argument.type))
      chosen.notes.push_back(absl::StrCat(place, ": converting ", nameOfStored(array->type), " to ",
                                          toString(argument.type)));
    chosen.inputs[argument.index] = inputFromFile(path, *array);
    chosen.inputs[argument.index]->origin = path;
    return absl::OkStatus();
  }

  absl::StatusOr<const NamedArrays *> arraysIn(const std::string &path) {
    if (!headers.contains(path)) {
      absl::StatusOr<NamedArrays> arrays = readNamedHeaders(path);
      STREW_RETURN_IF_ERROR(at(path, arrays.status()));
      headers[path] = *std::move(arrays);
    }
    return &headers[path];
  }

  absl::Status takeWeights(const Weights &weights) {
    const bool isIndex = !weights.shards.empty();
    if (!isIndex)
      STREW_RETURN_IF_ERROR(arraysIn(weights.path).status());
    for (const Tensor &argument : declared) {
      if (argument.name.empty() || (isIndex && !weights.shards.contains(argument.name)))
        continue;
      const std::string &path = isIndex ? weights.shards.at(argument.name) : weights.path;
      STREW_ASSIGN_OR_RETURN(const NamedArrays *arrays, arraysIn(path));
      const auto found = arrays->find(argument.name);
      if (found == arrays->end() && isIndex)
        return invalid(path, ": ", argument.label(), " is not there, though ", weights.path,
                       " says so");
      if (found == arrays->end())
        continue;
      if (const std::unique_ptr<Input> &earlier = chosen.inputs[argument.index])
        return invalid(path, ": ", argument.label(), " is also in ", earlier->origin);
      STREW_RETURN_IF_ERROR(take(argument, path, found->second));
    }
    return absl::OkStatus();
  }

  absl::Status checkThatWeightsAreUsed() const {
    if (options.weights.empty() || missing().size() < declared.size())
      return absl::OkStatus();
    const auto named =
        std::ranges::find_if(declared, [](const Tensor &tensor) { return !tensor.name.empty(); });
    auto appendPath = [](std::string *text, const Weights &weights) { *text += weights.path; };
    return invalid(absl::StrJoin(options.weights, ", ", appendPath),
                   ": no tensor has an argument's name",
                   named == declared.end() ? "; the program names none of its arguments"
                                           : ", such as '" + named->name + "'");
  }

  absl::Status takeNpyFiles() {
    const std::vector<const Tensor *> arguments = missing();
    if (options.inputs.size() != arguments.size())
      return invalid("got ", options.inputs.size(), " --input files for ", arguments.size(),
                     " arguments", options.weights.empty() ? "" : " that --weights does not give");
    for (size_t index = 0; index < arguments.size(); ++index)
      STREW_RETURN_IF_ERROR(
          take(*arguments[index], options.inputs[index], readNpyHeader(options.inputs[index])));
    return absl::OkStatus();
  }

  absl::StatusOr<Shape> sizesToDraw() const {
    size_t count = 0;
    for (const Tensor *argument : missing())
      count += std::ranges::count(argument->shape, kDynamic) + (argument->isSize ? 1 : 0);
    if (options.sizes.size() == count)
      return options.sizes;
    if (options.sizes.size() > 1)
      return invalid("--sizes gives ", options.sizes.size(), " sizes, but the random inputs have ",
                     count);
    return Shape(count, options.sizes.empty() ? kDefaultSize : options.sizes.front());
  }

  absl::Status drawTheRest() {
    STREW_ASSIGN_OR_RETURN(const Shape sizes, sizesToDraw());
    if (std::ranges::any_of(options.sizes, [](int64_t size) { return size < 0; }))
      return invalid("--sizes cannot be negative");
    const std::vector<const Tensor *> arguments = missing();
    auto nextSize = sizes.begin();
    std::vector<Shape> shapes;
    for (const Tensor &argument : declared) {
      std::unique_ptr<Input> &input = chosen.inputs[argument.index];
      if (!input && argument.isSize)
        input = constantInput(*nextSize++);
      shapes.push_back(input ? input->shape : argument.shape);
      for (int64_t &size : shapes.back())
        size = size == kDynamic ? *nextSize++ : size;
      STREW_RETURN_IF_ERROR(
          at(argument.label(), byteCount({argument.type, shapes.back()}).status()));
    }
    const int64_t bound = safeIndexBound(declared, shapes);
    for (const Tensor *argument : missing())
      chosen.inputs[argument->index] =
          randomInput(options.seed, argument->index, shapes[argument->index], bound);

    auto appendLabel = [](std::string *text, const Tensor *tensor) { *text += tensor->label(); };
    if (!arguments.empty())
      chosen.notes.push_back(absl::StrCat(
          "no --input, so using random inputs with --seed=", options.seed,
          sizes.empty() ? "" : " and --sizes=" + absl::StrJoin(sizes, ","),
          options.weights.empty() ? "" : " for " + absl::StrJoin(arguments, ", ", appendLabel)));
    return absl::OkStatus();
  }

  absl::Status addSizes(const Tensor &argument, Input &input) {
    for (size_t dim = 0; dim < argument.shape.size(); ++dim)
      if (argument.shape[dim] == kDynamic)
        chosen.sizes.push_back(input.shape[dim]);
    if (!argument.isSize)
      return absl::OkStatus();
    alignas(int64_t) std::array<std::byte, sizeof(int64_t)> value{};
    STREW_RETURN_IF_ERROR(
        at(placeOf(input, argument), input.read(0, 1, argument.type, value.data())));
    runtime::loadRow(argument.type, {value.data()}, 1, &chosen.sizes.emplace_back());
    return absl::OkStatus();
  }

  const Options &options;
  const std::vector<Tensor> &declared;
  std::map<std::string, NamedArrays> headers;
  Arguments chosen;
};

} // namespace

absl::StatusOr<Arguments> Arguments::choose(const Options &options, const Function &function) {
  return Chooser(options, function).choose();
}

std::string placeOf(const Input &input, const Tensor &argument) {
  return input.origin.empty() ? argument.label() : input.origin + ": " + argument.label();
}

} // namespace strew::run
