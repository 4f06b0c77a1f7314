"""Runs a function on fake tensors, and lists the functional ATen ops that it calls."""

import inspect
import operator
import os
import re
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import EllipsisType, NoneType
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._export.non_strict_utils import _NonStrictTorchFunctionHandler
from torch._export.utils import _compiling_state_context
from torch._subclasses import fake_tensor
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental import proxy_tensor, symbolic_shapes
from torch.utils import _pytree

from . import attention, experts
from .sizes import Shapes

aten = torch.ops.aten
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_TORCH, _STREW = (
    f"{each}{os.sep}" for each in (Path(torch.__file__).parent, Path(__file__).parents[1])
)
# While it traces, PyTorch changes flags and classes for the whole process.
_TRACING = threading.RLock()


@dataclass(frozen=True)
class Place:
    """Where the user called an op, and by which name."""

    op: str = ""
    module: str = ""
    file: str = ""
    line: int = 0

    def refuse(self, why: str) -> ValueError:
        where = f"{self.file}:{self.line}: " if self.file else ""
        what = f"'{self.op}'" if self.op else "the code"
        return ValueError(f"{where}{what}{self.module and ' in ' + self.module} {why}")


@dataclass(frozen=True)
class Call:
    """An op. Each fake tensor stands for one value; a real one is a constant."""

    op: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any
    place: Place
    # C++ does not lower it: it is control flow, or PyTorch runs it.
    stays_whole: bool = False

    @property
    def name(self) -> str:
        """Such as `aten::add`, for all overloads, or `cond`."""
        return str(self.op._schema.name if hasattr(self.op, "_schema") else self.op.__name__)

    def arguments(self) -> list[Any]:
        """All of them, in the schema's order."""
        rest = self.op._schema.arguments[len(self.args) :]
        return [*self.args, *(self.kwargs.get(each.name, each.default_value) for each in rest)]


@dataclass
class Block:
    inputs: list[Any]
    calls: list[Call]
    outputs: list[Any]


def tensors(structure: Any) -> list[Any]:
    if isinstance(structure, torch.Tensor):
        return [structure]
    if isinstance(structure, dict):
        return tensors(list(structure.values()))
    if isinstance(structure, list | tuple):
        return [tensor for each in structure for tensor in tensors(each)]
    return []


def depends_on_data(result: Any) -> bool:
    sizes = [size for each in tensors(result) for size in each.shape if type(size) is not int]
    return bool(sizes and symbolic_shapes.free_unbacked_symbols(sizes))


# PyTorch takes these apart before a tracer sees them, and so flattens batches and stores scores.
# The tracer gets twins of them, which it leaves whole.
_TWINS = torch.library.Library("strew", "FRAGMENT")
_TWIN_OF: dict[Any, Any] = {}
_ATTENTION = torch.nn.functional.scaled_dot_product_attention


def _define_twin(packet: Any, *functions: Any) -> None:
    op, name = packet.default, packet.__name__
    _TWINS.define(str(op._schema).removeprefix("aten::"))
    _TWINS.impl(name, op, "CompositeExplicitAutograd")
    torch.library.register_fake(f"strew::{name}", op.decompose, lib=_TWINS)
    _TWIN_OF.update(dict.fromkeys((packet, op, *functions), getattr(torch.ops.strew, name).default))


_define_twin(aten.linear, torch.nn.functional.linear)
_define_twin(aten.matmul, torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__)
_define_twin(aten.scaled_dot_product_attention, _ATTENTION)


def _is_transformed() -> bool:
    """Neither a twin nor strew's attention knows of `torch.func` or of forward gradients."""
    is_dual = torch.autograd.forward_ad._current_level >= 0
    return bool(is_dual or torch._C._are_functorch_transforms_active())


def _takes_twin(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """A twin knows nothing of gradients or autocast either."""
    given = tensors((args, kwargs))
    return not (
        "out" in kwargs
        or (torch.is_grad_enabled() and any(each.requires_grad for each in given))
        or _is_transformed()
        or torch.is_autocast_enabled(given[0].device.type)
    )


def _select_first(x: Any, index: Any) -> tuple[Any, Any]:
    """Applies the integers in `x[index]` that only a call knows, which PyTorch would want now."""
    items = list(index) if isinstance(index, tuple) else [index]

    def is_mask(item: Any) -> bool:
        return torch.is_tensor(item) and item.dtype in (torch.bool, torch.uint8)

    def is_unknown(item: Any) -> bool:
        is_number = torch.is_tensor(item) and not item.dim() and not item.is_floating_point()
        return isinstance(item, torch.SymInt) or (is_number and not is_mask(item))

    if not any(map(is_unknown, items)):
        return x, index
    widths = [
        item.dim() if is_mask(item) else int(not isinstance(item, NoneType | EllipsisType | bool))
        for item in items
    ]
    widths = [x.dim() - sum(widths) if i is ... else n for i, n in zip(items, widths, strict=True)]
    for position in reversed(range(len(items))):
        if is_unknown(items[position]):
            item = items.pop(position)
            x = x.select(sum(widths[:position]), item.item() if torch.is_tensor(item) else item)
    return x, tuple(items)


def _mend_lstm(result: Any, args: Sequence[Any]) -> Any:
    """PyTorch's decomposition gives the last states a dimension too many."""
    firsts = next(each for each in args if isinstance(each, list | tuple))
    return result[0], *(x.reshape(first.shape) for x, first in zip(result[1:], firsts, strict=True))


# On integers, PyTorch's decompositions round otherwise than its kernels. This op has none.
_EAGER = torch.library.Library("strew_eager", "DEF")
_EAGER.define(
    "interpolate(Tensor x, SymInt[]? size, float[]? scale_factor, str mode, bool? align_corners, "
    "bool? recompute_scale_factor, bool antialias) -> Tensor"
)
_EAGER.impl("interpolate", torch.nn.functional.interpolate, "CompositeExplicitAutograd")
torch.library.register_fake("strew_eager::interpolate", torch.nn.functional.interpolate, lib=_EAGER)


def _interpolate(x: Any, *, size: Any, scale_factor: Any, mode: str, **options: Any) -> Any:
    """Where a size comes out the same or doubled, some kernels round the factor to 1 or 2."""
    size, factors = (
        each if each is None or isinstance(each, Sequence) else [each] * (x.dim() - 2)
        for each in (size, scale_factor)
    )
    if mode in ("bilinear", "bicubic") and x.dtype == torch.uint8:
        return torch.ops.strew_eager.interpolate(x, size, factors, mode, **options)
    if factors and len(factors) == x.dim() - 2 and not options["antialias"]:
        made = [torch.sym_int(n * factor) for n, factor in zip(x.shape[2:], factors, strict=True)]
        most = 1 if mode.endswith("linear") else 2 if mode == "nearest" else 0
        factors = list(factors)
        for dim, factor in enumerate(factors):
            whole = int(factor)
            rounds = 1 <= whole <= most and whole < factor and made[dim] <= whole * x.shape[2 + dim]
            if rounds and (mode != "nearest" or _takes_small_kernel(x, made)):
                factors[dim] = float(whole)
    return torch.nn.functional.interpolate(x, size, factors, mode, **options)


def _takes_small_kernel(x: Any, sizes: Sequence[Any]) -> bool:
    """Whether the CPU resizes `x` with its kernel for small images and for channels last."""
    is_last = x.dim() > 3 and x.shape[1] > 3 and x.movedim(1, -1).is_contiguous()
    return bool(is_last or (x.dim() == 4 and sum(sizes) <= 128))


def _call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls one of PyTorch's functions, in the way that traces best."""
    if function in _TWIN_OF and _takes_twin(args, kwargs):
        return _TWIN_OF[function](*args, **kwargs)
    if not _is_transformed() and (operands := experts.find_operands(function, args, kwargs)):
        return experts.GroupedProduct.apply(*operands)
    if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
        return function(*_select_first(*args[:2]), *args[2:])
    if function in (torch.lstm, aten.lstm.input, aten.lstm.data):
        return _mend_lstm(function(*args, **kwargs), args)
    if function is torch.nn.functional.interpolate:
        return _interpolate(*args, **kwargs)
    if function is torch.nn.functional.max_pool1d and not kwargs.get("return_indices"):
        # Without them, it fixes the sizes.
        return function(*args, **kwargs | {"return_indices": True})[0]
    return function(*args, **kwargs)


def users_frame(frames: Iterable[tuple[str, int]]) -> tuple[str, int]:
    """The first that is outside of PyTorch, or else the first in one of its layers."""
    layer = "", 0
    for file, line in frames:
        if file == __file__ and layer[0]:
            break
        if not file.startswith((_TORCH, _STREW, "<eval_with_key", "<frozen")):
            return file, line
        if not layer[0] and file.startswith(os.path.join(_TORCH, "nn", "modules")):
            layer = file, line
    return layer


class Locator(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Gives each node the place of the call that made it."""

    def __init__(self, root: Any) -> None:
        super().__init__()
        self.replayed: Place | None = None
        # Whether attention's dropout is to be drawn with `torch.rand`, and not left to PyTorch.
        self.draws_dropout = False
        self._graph = proxy_tensor.get_proxy_mode().tracer.graph
        self._paths = {id(each): path for path, each in (root.named_modules() if root else ())}
        self._repeats = attention.Repeats()

    @staticmethod
    def current() -> "Locator":
        """That of the trace in progress."""
        modes = torch.overrides._get_current_function_mode_stack()
        return next(each for each in modes if isinstance(each, Locator))

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **kwargs)
        if function in (torch.Tensor.backward, torch.autograd.backward):
            raise self._locate(function).refuse(
                "sets .grad, which a program lacks; use torch.autograd.grad or torch.func.grad"
            )
        if function is _ATTENTION and self._attends(args, kwargs):
            result = attention.attend(self._repeats, *args, **kwargs)
        else:
            result = _call(function, args, kwargs)
            self._repeats.note(function, args, result)
        self.place_new_nodes(function)
        return result

    def _attends(self, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        drops = args[4] if len(args) > 4 else kwargs.get("dropout_p")
        is_needed = self.draws_dropout if drops else not _takes_twin(args, kwargs)
        return is_needed and not _is_transformed() and attention.can_attend(*args, **kwargs)

    def place_new_nodes(self, function: Any = None) -> None:
        place = None
        for node in reversed(self._graph.nodes):
            if "place" in node.meta:
                break
            node.meta["place"] = place = place or self.replayed or self._locate(function)

    def _locate(self, function: Any) -> Place:
        frames, module = [], None
        for frame, line in traceback.walk_stack(inspect.currentframe()):
            frames.append((frame.f_code.co_filename, line))
            if module is None and frame.f_code is torch.nn.Module._call_impl.__code__:
                module = self._paths.get(id(frame.f_locals["self"]))
            if frame.f_code is capture.__code__:
                break
        name = getattr(function, "__name__", "").partition(".")[0]
        return Place(re.sub(r"^__(\w+)__$", r"\1", name), module or "", *users_frame(frames))


def recorded_place(node: Any) -> Place:
    """Of a node that Dynamo or export has made."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    return Place(
        name.partition(".")[0],
        paths[-1] if paths else "",
        *users_frame((file, int(line)) for file, line in reversed(frames)),
    )


class Replay(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a graph that was traced before, at the places that it recorded."""

    def __init__(self, module: Any, locator: Locator) -> None:
        super().__init__(module)
        self.extra_traceback, self.locator = False, locator

    def place_of(self, node: Any) -> Place:
        return recorded_place(node)

    def run_node(self, node: Any) -> Any:
        self.locator.replayed = self.place_of(node)
        return super().run_node(node)


@contextmanager
def faking() -> Iterator[Any]:
    """Makes new tensors fake, and gives the environment of their symbolic sizes."""
    shapes = Shapes()
    mode = fake_tensor.FakeTensorMode(
        shape_env=shapes, static_shapes=True, allow_non_fake_inputs=True
    )
    with _TRACING, torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings():
        # PyTorch says these of its own code.
        warnings.filterwarnings("ignore", ".*LeafSpec|You are calling torch.compile inside")
        # oneDNN's layers have no decompositions, and NNPACK would ask for the size of a batch.
        had_onednn = torch._C._get_mkldnn_enabled()
        torch._C._set_mkldnn_enabled(False)
        try:
            with mode, enable_python_dispatcher(), torch.backends.nnpack.flags(enabled=False):
                yield shapes
        finally:
            torch._C._set_mkldnn_enabled(had_onednn)


def capture(function: Any, fakes: Sequence[Any], root: Any) -> tuple[Block, list[int]]:
    """The block also gives the new values of the inputs that change, whose positions follow it."""
    mutated: list[int] = []

    def unwrap(tensor: Any) -> Any:
        return tensor.from_functional() if isinstance(tensor, FunctionalTensor) else tensor

    def functional(*inputs: Any) -> list[Any]:
        with FunctionalTensorMode(_allow_token_discovery=True), ExitStack() as stack:
            given = _pytree.tree_map_only(torch.Tensor, FunctionalTensor.to_functional, inputs)
            # Models leave out their checks of data when they are told that they are exported.
            stack.enter_context(_compiling_state_context())
            stack.enter_context(_NonStrictTorchFunctionHandler())
            locator = stack.enter_context(Locator(root))
            is_graph = isinstance(function, torch.fx.GraphModule)
            results = (Replay(function, locator).run if is_graph else function)(*given)
        results, ends = list(map(unwrap, results)), list(map(unwrap, given))
        for position, (start, end) in enumerate(zip(inputs, ends, strict=True)):
            if end is not start:
                if end.shape != start.shape:
                    raise ValueError(
                        "the module changes the shape of an input or a buffer in place"
                    )
                mutated.append(position)
        return results + [ends[position] for position in mutated]

    try:
        module = proxy_tensor.make_fx(functional, _error_on_data_dependent_ops=False)(*fakes)
    except (
        symbolic_shapes.GuardOnDataDependentSymNode,
        fake_tensor.DataDependentOutputException,
        fake_tensor.DynamicOutputShapeException,
    ) as error:
        frames = reversed(traceback.extract_tb(error.__traceback__))
        place = Place("", "", *users_frame((each.filename, each.lineno or 0) for each in frames))
        raise place.refuse(
            "has a size or a branch that depends on data; use torch.where or torch.cond"
        ) from error
    block = _read_graph(module, Place())
    del block.inputs[len(fakes) :]  # The tokens of ops with effects.
    return block, mutated


def _find_storage(node: Any) -> Any:
    while node.target is operator.getitem or getattr(node.target, "is_view", False):
        if node.target is operator.getitem and not getattr(node.args[0].target, "is_view", False):
            break
        node = node.args[0]
    return node


def _read_call(node: Any, value: Callable[[Any], Any], place: Place) -> Call:
    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), value)
    call = Call(node.target, args, dict(kwargs), node.meta.get("val"), place)
    if call.name == "with_effects":  # Ops keep their order here, so they need no tokens.
        return replace(call, op=args[1], args=args[2:], result=call.result[1:])
    if call.name in ("cond", "while_loop"):
        blocks = [_read_graph(x, place) if isinstance(x, torch.fx.GraphModule) else x for x in args]
        return replace(call, args=blocks)
    if call.name in ("aten::as_strided", "aten::as_strided_copy"):
        # It may reach elements that its operand, a view, does not have.
        view, sizes, strides, offset = call.arguments()
        offset = view.storage_offset() if offset is None else offset
        whole = value(_find_storage(node.args[0]))
        return Call(
            aten.as_strided.default, (whole, sizes, strides, offset), {}, call.result, place
        )
    return call


def _read_graph(module: Any, around: Place) -> Block:
    block, values = Block([], [], []), dict[Any, Any]()
    for node in module.graph.nodes:
        values[node] = node.meta.get("val")
        if node.op == "placeholder":
            block.inputs.append(values[node])
        elif node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(module)
        elif node.op == "output":
            outputs = torch.fx.node.map_arg(node.args[0], values.__getitem__)
            block.outputs = _pytree.tree_leaves(outputs)
        elif node.target is operator.getitem:
            values[node] = values[node.args[0]][node.args[1]]
        elif node.target is aten._local_scalar_dense.default or not isinstance(
            values[node], (*SYMBOLIC, int, float)
        ):
            block.calls.append(_read_call(node, values.__getitem__, node.meta.get("place", around)))
    return block
