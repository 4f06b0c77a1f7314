#ifndef STREW_DIALECT_RULES_RULE_INTERFACE_TD
#define STREW_DIALECT_RULES_RULE_INTERFACE_TD

include "mlir/IR/OpBase.td"

def Strew_ShardingRuleOpInterface : OpInterface<"ShardingRuleOpInterface"> {
  let cppNamespace = "::mlir::strew";
  let description = [{
    Lets strew shard an op of another dialect. Each rank runs the same op on its pieces, so the
    rule's dimensions must be `Direct` or `Digit`.
  }];
  let methods = [
    InterfaceMethod<"Gives the op's rule.", "::mlir::strew::Rule", "getShardingRule">,
  ];
}

#endif // STREW_DIALECT_RULES_RULE_INTERFACE_TD
