#include "transforms/plan/Record.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"

#include <unordered_map>
#include <utility>

namespace mlir::strew {

void recordStrategies(const Graph &graph, ArrayRef<Strategy> strategies) {
  func::FuncOp function = graph.function;
  Builder builder(function.getContext());
  std::unordered_map<Sharding, Attribute, ::strew::ShardingHash> known;
  auto toAttr = [&](const Sharding &sharding) {
    Attribute &attr = known[sharding];
    return attr ? attr : attr = ShardingAttr::from(graph.meshName, graph.mesh, sharding);
  };
  SmallVector<DictionaryAttr> arguments;
  SmallVector<DictionaryAttr> results;
  function.getAllArgAttrs(arguments);
  function.getAllResultAttrs(results);
  auto annotate = [&](DictionaryAttr &attributes, Attribute sharding) {
    NamedAttrList list(attributes);
    list.set(kShardingAttr, sharding);
    attributes = list.getDictionary(builder.getContext());
  };
  llvm::MapVector<std::pair<Operation *, StringRef>, SmallVector<Attribute>> lists;

  for (auto [node, strategy] : llvm::zip(graph.nodes, strategies)) {
    auto shardings = llvm::map_to_vector(strategy.shardings, toAttr);
    if (node.op) {
      ArrayRef<Attribute> all = shardings;
      int operands = node.rule->operandCount;
      node.op->setDiscardableAttr(kOperandShardingsAttr,
                                  builder.getArrayAttr(all.take_front(operands)));
      node.op->setDiscardableAttr(kResultShardingsAttr,
                                  builder.getArrayAttr(all.drop_front(operands)));
    }
    for (const Slot &slot : node.slots) {
      // An annotation with nothing left open stays as its author spelt it.
      bool isGiven = node.pin && !node.pin->isOpen();
      Attribute sharding = isGiven ? toAttr(*node.pin) : shardings.front();
      if (slot.kind == Slot::Kind::Argument)
        annotate(arguments[slot.index], sharding);
      else if (slot.kind == Slot::Kind::Result)
        annotate(results[slot.index], sharding);
      else if (slot.kind == Slot::Kind::Redistribute)
        cast<RedistributeOp>(slot.op).setShardingAttr(cast<ShardingAttr>(sharding));
      else
        lists[{slot.op,
               slot.kind == Slot::Kind::OperandList ? kOperandShardingsAttr : kResultShardingsAttr}]
            .push_back(sharding);
    }
  }
  for (auto &[key, list] : lists)
    key.first->setDiscardableAttr(key.second, builder.getArrayAttr(list));
  function.setAllArgAttrs(arguments);
  function.setAllResultAttrs(results);
}

} // namespace mlir::strew
