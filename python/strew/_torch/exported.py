"""What `torch.export` has traced already, or saved to a .pt2, as a function of its tensors and its inputs."""

import inspect
import json
import operator
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree

from .. import _aten
from .._native import Error
from .._source import Source
from .inputs import SYMBOLIC, Inputs, Outputs
from .modules import name_rules, to_source
from .slots import Slot, first_names

_PROGRAM = re.compile(r"(.*/)?(models/[^/]+|serialized_exported_program)\.json")
_HELD = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def _find_slots(exported: Any) -> dict[str, Slot]:
    """The parameters and buffers, and the constants that have no values."""
    slots: dict[str, Slot] = {}
    for spec in exported.graph_signature.input_specs:
        if spec.kind in _HELD:
            name = spec.target
            holder = exported.state_dict if name in exported.state_dict else exported.constants
            if spec.kind is not InputKind.CONSTANT_TENSOR or holder[name].is_meta:
                slots[name] = Slot(
                    holder[name],
                    holder,
                    (name,),
                    is_registered=True,
                    is_saved=holder is exported.state_dict,
                )
    return slots


def _signature(exported: Any, count: int, keywords: Mapping[str, Any]) -> inspect.Signature:
    known = exported.module_call_graph[0].signature.forward_arg_names or []
    names = [name for name in known if name not in keywords]
    if len(names) != count:
        names = [f"arg{index}" for index in range(count)]
    # The file does not say at which positions `forward` would take the keywords.
    return inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in keywords]
    )


def _example(spec: Any, node: Any) -> Any:
    if isinstance(spec.arg, ConstantArgument):
        return spec.arg.value
    value = node.meta["val"]
    if not torch.is_tensor(value):
        raise Error(f"the input {node.name} is a symbolic number; export it as a tensor")
    sizes = [size if isinstance(size, int) else size.node.hint for size in value.shape]
    return torch.empty(sizes, dtype=value.dtype, device="meta")


def _to_dim(size: Any, ranges: Mapping[Any, Any]) -> Any:
    expression = size.node.expr
    if len(expression.free_symbols) != 1:
        return torch.export.Dim.AUTO
    (symbol,) = expression.free_symbols
    offset, term = expression.as_coeff_Add()
    scale, rest = term.as_coeff_Mul()
    if rest != symbol or not scale.is_Integer:
        return torch.export.Dim.AUTO
    bounds = ranges.get(symbol) or size.node.shape_env.var_to_range[symbol]
    # As in PyTorch's own check, a least size of 2 only says how the program was traced.
    least = int(bounds.lower) if bounds.lower > 2 or offset < 0 else None
    dim = torch.export.Dim(
        str(symbol), min=least, max=int(bounds.upper) if bounds.upper.is_Integer else None
    )
    return dim if expression == symbol else int(scale) * dim + int(offset)


def _on_cpu(arguments: Any) -> Any:
    return torch.fx.node.map_aggregate(
        arguments, lambda each: torch.device("cpu") if isinstance(each, torch.device) else each
    )


def _flatten(exported: Any, first: Mapping[str, str]) -> tuple[Any, Outputs]:
    """A graph that takes only tensors, changes them in place, and returns only the user's results."""
    graph, attributes = torch.fx.Graph(), {}
    held = {name: graph.placeholder("state") for name in dict.fromkeys(first.values())}
    targets = {name: held[primary] for name, primary in first.items()}
    placeholders = exported.graph.find_nodes(op="placeholder")
    pairs = list(zip(exported.graph_signature.input_specs, placeholders, strict=True))
    copies = {}
    for spec, node in sorted(pairs, key=lambda pair: pair[0].kind is not InputKind.USER_INPUT):
        if isinstance(spec.arg, ConstantArgument):
            copies[node] = spec.arg.value
        elif spec.kind is InputKind.USER_INPUT:
            copies[node] = graph.placeholder("given")
        elif spec.kind not in _HELD:
            raise Error(f"the program takes {node.name}, which is not a tensor")
        elif spec.target in first:
            copies[node] = targets[spec.target]
        else:
            attributes[node.name] = exported.constants[spec.target]
            copies[node] = graph.get_attr(node.name)
    # Their targets are the parameters' names in the graph's Python code.
    for node in graph.find_nodes(op="placeholder"):
        node.target = node.name
    for node in exported.graph.find_nodes(op="get_attr"):
        attributes[node.target] = operator.attrgetter(node.target)(exported.graph_module)
    inputs = {node.name: copies[node] for node in placeholders}
    returned = graph.graph_copy(exported.graph, copies)
    for node in graph.nodes:
        node.args, node.kwargs = _on_cpu(node.args), _on_cpu(node.kwargs)

    aten, leaves, results, changes = torch.ops.aten, [], [], []
    specs, (originals,) = exported.graph_signature.output_specs, exported.graph.output_node().args
    for spec, old, node in zip(specs, originals, returned, strict=True):
        if spec.kind.name.endswith("_MUTATION"):
            named = inputs if spec.kind is OutputKind.USER_INPUT_MUTATION else targets
            changes.append((named[spec.target], graph.call_function(aten.clone.default, (node,))))
            continue
        if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.LOSS_OUTPUT):
            raise Error(f"the program has a result of the kind {spec.kind.name}")
        value = old.meta["val"] if isinstance(node, torch.fx.Node) else node
        leaves.append(value)
        if torch.is_tensor(value):  # It may be a view of what is about to change.
            results.append(graph.call_function(aten.clone.default, (node,)))
        elif Outputs.is_computed(value):
            dtype = {"dtype": SYMBOLIC[type(value)]}
            results.append(graph.call_function(aten.scalar_tensor.default, (node,), dtype))
    for change in changes:
        graph.call_function(aten.copy_.default, change)
    graph.output(tuple(results))
    outputs = Outputs(exported.call_spec.out_spec.unflatten(leaves))
    return torch.fx.GraphModule(attributes, graph), outputs


def export(exported: Any, rules: Mapping[Any, str]) -> Source:
    slots = _find_slots(exported)
    first = first_names(slots)
    specs = exported.graph_signature.input_specs
    pairs = zip(specs, exported.graph.find_nodes(op="placeholder"), strict=True)
    given = [(spec, node) for spec, node in pairs if spec.kind is InputKind.USER_INPUT]
    args, kwargs = _pytree.tree_unflatten(
        [_example(*pair) for pair in given], exported.call_spec.in_spec
    )
    inputs = Inputs(_signature(exported, len(args), kwargs), args, kwargs, slots)
    state = [slots[name].tensor for name in dict.fromkeys(first.values())]
    dynamic: list[dict[int, Any]] = [{} for _ in state]
    dynamic += [
        {
            index: _to_dim(size, exported.range_constraints)
            for index, size in enumerate(node.meta["val"].shape)
            if isinstance(size, torch.SymInt)
        }
        for spec, node in given
        if not isinstance(spec.arg, ConstantArgument)
    ]
    function, outputs = _flatten(exported, first)
    examples = [*state, *inputs.examples.values()]
    graph = _aten.trace(function, examples, dynamic, rules=name_rules(rules))
    return to_source(
        "ExportedProgram", graph, lambda: _find_slots(exported), first, inputs, outputs
    )


def _tree_types(tree: Any) -> Iterator[str]:
    if tree["type"]:
        yield tree["type"]
    for child in tree["children_spec"]:
        yield from _tree_types(child)


def _find_containers(path: Path) -> Iterator[str]:
    """The names of the classes that hold the programs' inputs and results."""
    with zipfile.ZipFile(path) as archive:
        programs = [
            json.loads(archive.read(n)) for n in filter(_PROGRAM.fullmatch, archive.namelist())
        ]
    if not programs:
        raise ValueError("it holds no program")
    for program in programs:
        for entry in program["graph_module"]["module_call_graph"]:
            for field in ("in_spec", "out_spec") if entry.get("signature") else ():
                yield from _tree_types(json.loads(entry["signature"][field])[1])


def _register_stand_in(name: str) -> None:
    """For a class such as a Hugging Face output. A converted program is flat, so any will do."""

    class Container:
        def __init__(self, children: Any, context: Any) -> None:
            self.children, self.context = list(children), context

    _pytree.register_pytree_node(
        Container,
        lambda each: (each.children, each.context),
        Container,
        serialized_type_name=name,
        flatten_with_keys_fn=lambda each: (
            [(_pytree.SequenceKey(index), child) for index, child in enumerate(each.children)],
            each.context,
        ),
    )


def read(path: Path) -> Source:
    try:
        for name in set(_find_containers(path)) - _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.keys():
            _register_stand_in(name)
        with path.open("rb") as file:
            exported = torch.export.load(file)
    except Exception as error:  # What is raised depends on which part of the archive is wrong.
        raise Error(f"{path} is not a .pt2 that this PyTorch can read: {error}") from None
    source = export(exported, {})
    source.refuse_kernels("the tools")
    return source
