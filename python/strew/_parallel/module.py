"""Plans a module on an example, and spreads its parameters over a mesh."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, distribute_tensor

from .. import _native
from .._aten.printer import check_elements
from .._placements import Placements, match, spell, to_flags
from . import buffers, dynamo, layouts, replaced
from .entries import Entry
from .executable import ask_first_rank, key_of
from .group import group_of
from .moves import passing_on
from .parameters import Parameters
from .setting import Options, Planned


def _first_names(tensors: Mapping[str, Any]) -> dict[str, str]:
    first: dict[int, str] = {}
    return {name: first.setdefault(id(tensor), name) for name, tensor in tensors.items()}


def _read_placements(
    patterns: Mapping[str, Placements], tensors: Mapping[str, Any], mesh: Any
) -> tuple[dict[str, str], dict[str, str]]:
    """By name, each sharding that the user gave: as it is, and with what is open replicated."""
    first = _first_names(tensors)
    names, axes = list(dict.fromkeys(first.values())), list(layouts.axes_of(mesh))
    aliases = {name: primary for name, primary in first.items() if name != primary}
    matched = match(patterns, names, aliases)
    if not matched:
        return {}, {}
    unowned = {
        name: re.sub(r"\bon\(\d+\)", "?", x) if isinstance(x, str) else x
        for name, x in patterns.items()
    }
    flags = to_flags(unowned, {}, {"arguments": names, "axes": axes}, aliases)
    request = passing_on(mesh, {name: tensors[name] for name in names}, flags)
    report = ask_first_rank(group_of(mesh), request.emitting(_native.EMIT_SPMD)).report
    return (
        {names[i]: spell(patterns[pattern], axes) for i, pattern in matched.items()},
        {names[i]: report["arguments"][i]["sharding"] for i in matched},
    )


def _spread(parameters: Parameters, shardings: Mapping[str, str]) -> None:
    """Every rank gets its part of the first rank's tensors, and that rank's random state."""
    mesh, group = parameters.mesh, group_of(parameters.mesh)
    first = _first_names(parameters.tensors())
    names = list(dict.fromkeys(first.values()))

    def describe() -> bytes:
        tensors = parameters.tensors()
        states = [torch.get_rng_state(), *_device_state(group.device)]
        lacking = [name for name in names if tensors[name].is_meta]
        return json.dumps([lacking, [each.tolist() for each in states]]).encode()

    lacking, states = json.loads(group.from_first(describe))
    host_state, *device_state = (torch.tensor(x, dtype=torch.uint8, device="cpu") for x in states)
    slots: dict[str, list[tuple[Any, str]]] = {name: [] for name in names}
    for holder, key, name in parameters.slots:
        if name in first:
            slots[first[name]].append((holder, key))
    whole = ", ".join(["replicate"] * mesh.ndim)
    for name, places in slots.items():
        given = places[0][0][places[0][1]]
        data = given.detach()
        if name in lacking:
            data = data.to("meta")
        elif data.is_meta:
            data = torch.empty_like(data, device=group.device)
        sharding = shardings.get(name, whole)
        placements = layouts.without_partials(layouts.to_placements(sharding))
        if isinstance(given, torch.nn.Parameter):
            made = distribute_tensor(data.contiguous(), mesh, placements)
            if stages := parameters.stages:
                made = stages.to_dtensor(layouts.piece_of(made), sharding, made.shape)
                sharding = stages.spell(sharding, "replicate")
            made = torch.nn.Parameter(made, given.requires_grad)
            replaced.hand_over(name, given, made)
            if layouts.to_text(placements) != sharding:
                parameters.wanted[name] = sharding
        else:
            made = distribute_tensor(data.contiguous(), mesh, placements).to_local().detach()
        for holder, key in places:
            holder[key] = made
    torch.set_rng_state(host_state)
    for state in device_state:
        torch.cuda.set_rng_state(state, group.device)


def _device_state(device: Any) -> list[Any]:
    return [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []


def _plan(entry: Entry, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Planned:
    try:
        entry.enter(tuple(args), dict(kwargs), is_example=True)
    except Planned as planned:
        return planned
    raise ValueError("the module computes nothing from this example")


def parallelize(
    model: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    mesh: Any,
    placements: Mapping[str, Placements],
    options: Options,
) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected a torch.nn.Module, not {type(model).__name__}")
    if not isinstance(mesh, DeviceMesh):
        raise TypeError(f"mesh must come from init_device_mesh, not be a {type(mesh).__name__}")
    parameters = Parameters(model, mesh, options)
    tensors = parameters.tensors()
    for name, tensor in tensors.items():
        if isinstance(tensor, DTensor):
            raise ValueError(f"{name} is a DTensor already; parallelize a plain model, once")
    check_elements(tensors)
    shapes = [(name, each.dtype, tuple(each.shape)) for name, each in tensors.items()]
    group_of(mesh).meet("parallelizes a model", key_of(shapes))

    dynamo.note_configs(model)
    entry = Entry(parameters, model, "", model.forward)
    weights = {n: each for n, each in tensors.items() if isinstance(each, torch.nn.Parameter)}
    # A pattern such as `*` is meant for parameters, so inputs go by their exact names.
    inputs = {n: each for n, each in entry.name_inputs(args, kwargs).items() if n in placements}
    given, settled = _read_placements(placements, weights | inputs, mesh)
    parameters.wanted |= given
    planned = _plan(entry, args, kwargs)
    for name in weights:
        parameters.wanted.pop(name, None)
    chosen = settled | dict(planned.shardings)
    _spread(parameters, {name: chosen[name] for name in weights if name in chosen})
    parameters.example_report = planned.report

    model.forward = entry
    for path, module in model.named_modules():
        has_forward = type(module).forward is not torch.nn.Module.forward
        if path and has_forward and next(module.parameters(), None) is not None:
            parameters.entered.append((module, Entry(parameters, module, path, None)))
    parameters.enter_submodules()
    buffers.keep_through_to_empty(model)


def parameters_of(model: Any) -> Parameters:
    """Also finds a parallelized module within a wrapper."""
    for module in model.modules() if isinstance(model, torch.nn.Module) else ():
        for entry in vars(module).get("forward"), module._compiled_call_impl:
            if isinstance(entry, Entry):
                return entry.parameters
    raise ValueError("the model has not been through strew.parallelize")
