// To XLA, a donated argument is only memory that any result of its type may have. To strew, the
// result that aliases it is its next value. So the pairs are chosen with more care than JAX takes:
//
//   arguments   state['w'], state['b'], batch     both of the state's are donated
//   results     result[0]['w'], result[0]['b']    the gradients
//               result[1]['w'], result[1]['b']    the new state
//
// The candidates for state['w'] have its type, and paths that end in ['w']. There are two, of which
// only the second is computed from it element by element.

#include "dialect/Dialect.h"
#include "transforms/import/Foreign.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

namespace mlir::strew {
namespace {

struct Donor {
  BlockArgument argument;
  /// Its name without the parameter's.
  StringRef path;
  /// The result that JAX chose.
  std::optional<uint64_t> proposed;
  bool isPaired = false;
};

class DonationImporter {
public:
  explicit DonationImporter(func::FuncOp function) : function(function) {
    function.getAllResultAttrs(resultAttrs);
    for (DictionaryAttr attrs : resultAttrs) {
      auto name = attrs.getAs<StringAttr>("jax.result_info");
      resultNames.push_back(name ? name.getValue() : "");
      isTaken.push_back(attrs.contains(kAliasAttr));
    }
  }

  void run() {
    takeDonors();
    if (donors.empty())
      return;
    // A longer path may end in a shorter one.
    llvm::stable_sort(donors,
                      [](const Donor &x, const Donor &y) { return x.path.size() > y.path.size(); });
    pairByPaths();
    llvm::sort(donors, [](const Donor &x, const Donor &y) {
      return x.argument.getArgNumber() < y.argument.getArgNumber();
    });
    for (Donor &donor : donors)
      donor.path = "";
    pairByPaths();
    function.setAllResultAttrs(resultAttrs);
  }

private:
  void takeDonors() {
    SmallVector<DictionaryAttr> all;
    function.getAllArgAttrs(all);
    for (auto [argument, attrs] : llvm::zip(function.getArguments(), all)) {
      NamedAttrList rest(attrs);
      auto proposed = dyn_cast_if_present<IntegerAttr>(rest.erase("tf.aliasing_output"));
      auto offered = dyn_cast_if_present<BoolAttr>(rest.erase("jax.buffer_donor"));
      if ((!proposed && !(offered && offered.getValue())) ||
          !isa<RankedTensorType>(argument.getType()))
        continue;
      attrs = rest.getDictionary(function.getContext());
      Donor &donor = donors.emplace_back(argument);
      if (auto name = dyn_cast<NameLoc>(argument.getLoc()))
        donor.path =
            name.getName().getValue().drop_until([](char c) { return c == '[' || c == '.'; });
      if (proposed)
        donor.proposed = proposed.getValue().getLimitedValue();
    }
    if (!donors.empty())
      function.setAllArgAttrs(all);
  }

  void pairByPaths() {
    llvm::MapVector<std::pair<Type, StringRef>, SmallVector<Donor *>> groups;
    for (Donor &donor : donors)
      if (!donor.isPaired)
        groups[{donor.argument.getType(), donor.path}].push_back(&donor);
    for (auto &[key, group] : groups) {
      SmallVector<unsigned> candidates;
      for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
        if (!isTaken[index] && type == key.first && resultNames[index].ends_with(key.second))
          candidates.push_back(index);
      if (candidates.size() > group.size())
        for (Donor *donor : group)
          pairWithFirst(*donor, findUpdates(*donor, candidates));
      for (Donor *donor : group)
        if (donor->proposed && llvm::is_contained(candidates, *donor->proposed))
          pairWithFirst(*donor, static_cast<unsigned>(*donor->proposed));
      for (Donor *donor : group)
        pairWithFirst(*donor, candidates);
    }
  }

  /// The candidates to which ops that keep the donor's shape, and reduce nothing, lead from it. The
  /// nearest come first, since a gradient with a weight decay is such a result too.
  SmallVector<unsigned> findUpdates(const Donor &donor, ArrayRef<unsigned> candidates) {
    ArrayRef<int64_t> shape = cast<RankedTensorType>(donor.argument.getType()).getShape();
    llvm::MapVector<Value, int> distances;
    distances[donor.argument] = 0;
    for (size_t next = 0; next < distances.size(); ++next) {
      const auto [value, distance] = distances.getArrayRef()[next];
      for (Operation *user : value.getUsers()) {
        if (auto loops = dyn_cast<linalg::LinalgOp>(user); loops && loops.getNumReductionLoops())
          continue;
        for (Value result : user->getResults())
          if (auto type = dyn_cast<RankedTensorType>(result.getType());
              type && type.getShape() == shape)
            distances.try_emplace(result, distance + 1);
      }
    }
    ValueRange results = function.front().back().getOperands();
    auto distanceOf = [&](unsigned index) {
      return index < results.size() ? distances.lookup(results[index]) : 0;
    };
    SmallVector<unsigned> updates = llvm::filter_to_vector(candidates, distanceOf);
    llvm::stable_sort(updates, [&](unsigned x, unsigned y) {
      return std::pair(distanceOf(x), x != donor.proposed) <
             std::pair(distanceOf(y), y != donor.proposed);
    });
    return updates;
  }

  void pairWithFirst(Donor &donor, ArrayRef<unsigned> candidates) {
    const unsigned *free = llvm::find_if(candidates, [&](unsigned each) { return !isTaken[each]; });
    if (donor.isPaired || free == candidates.end())
      return;
    donor.isPaired = isTaken[*free] = true;
    const unsigned number = donor.argument.getArgNumber();
    NamedAttrList attrs(resultAttrs[*free]);
    Attribute before = function.getArgAttr(number, kShardingAttr);
    if (Attribute after = attrs.get(kShardingAttr); before && after && before != after) {
      auto name = dyn_cast<NameLoc>(donor.argument.getLoc());
      emitWarning(function.getLoc())
          << "the donated argument " << (name ? name.getName().str() : std::to_string(number))
          << " is not updated in place, since its new value has another sharding";
      return;
    }
    attrs.set(kAliasAttr, Builder(function).getI64IntegerAttr(number));
    resultAttrs[*free] = attrs.getDictionary(function.getContext());
  }

  func::FuncOp function;
  SmallVector<DictionaryAttr> resultAttrs;
  SmallVector<StringRef> resultNames;
  SmallVector<bool> isTaken;
  SmallVector<Donor> donors;
};

} // namespace

void importDonations(ModuleOp module) {
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (function.isPublic() && !function.isExternal() && !function->hasAttr(kPartitionedAttr))
      DonationImporter(function).run();
}

} // namespace mlir::strew
