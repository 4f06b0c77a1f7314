"""What takes the place of a parallelized module's `forward`, and of its submodules' calls."""

import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo import exc
from torch.distributed.tensor import DTensor
from torch.utils import _pytree

from .._native import Error
from . import dynamo, layouts, setting
from .backend import compile_graph
from .held import Contents, Held
from .parameters import Parameters
from .recorded import note_result
from .setting import Setting


def _note_results(value: Any) -> None:
    if isinstance(value, torch.Tensor):
        note_result(value)
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            _note_results(each)


def _traced(module: Any, inner: Any, args: Any, kwargs: Any) -> Any:
    if not torch.compiler.is_dynamo_compiling():
        raise Error("a parallelized module needs Dynamo, which is turned off")
    results = module(*args, **kwargs) if inner is None else inner(*args, **kwargs)
    _note_results(results)
    return results


def _to_held(tensor: Any, mesh: Any) -> Any:
    if tensor.device_mesh != mesh:
        raise Error(f"an input is on {tensor.device_mesh}, not on the model's {mesh}")
    tensor = layouts.with_known_placements(tensor)
    contents = Contents(layouts.piece_of(tensor), mesh, tensor.placements, dtensor=tensor)
    return Held.of(contents, tensor.shape).requires_grad_(tensor.requires_grad)


class Entry:
    """`inner` is the function that it replaces, or None for the module's own call."""

    def __init__(self, parameters: Parameters, module: Any, path: str, inner: Any) -> None:
        self.parameters, self._module, self._path, self._inner = parameters, module, path, inner
        # transformers reads the signature of `forward`.
        functools.update_wrapper(self, inner or module.forward, updated=())
        self._names = [
            name
            for name, each in inspect.signature(self).parameters.items()
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        ]
        self._compiled: dict[bool, Callable[..., Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": {}}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() and self.parameters.is_hidden:
            return self._inner(*args, **kwargs)
        return self.enter(args, kwargs)

    def name_inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(zip(self._names, args, strict=False)) | dict(kwargs)
        return {name: value for name, value in given.items() if torch.is_tensor(value)}

    def _function(self, is_dynamic: bool) -> Callable[..., Any]:
        if is_dynamic not in self._compiled:
            # Dynamo keeps its graphs with the code, and counts them there.
            code = _traced.__code__.replace(co_name=f"{type(self._module).__name__}_{id(self)}")
            self._compiled[is_dynamic] = torch.compile(
                types.FunctionType(code, _traced.__globals__),
                backend=compile_graph,
                fullgraph=True,
                dynamic=is_dynamic or None,
            )
        return self._compiled[is_dynamic]

    @torch.compiler.disable(recursive=True)  # type: ignore[untyped-decorator]
    def enter(self, args: Any, kwargs: Any, is_example: bool = False) -> Any:
        parameters = self.parameters
        dynamo.hook_outputs(self._module, kwargs)
        leaves = _pytree.tree_leaves((args, kwargs))
        has_dtensors = any(isinstance(each, DTensor) for each in leaves)
        if has_dtensors:
            hold = functools.partial(_to_held, mesh=parameters.mesh)
            args, kwargs = _pytree.tree_map_only(DTensor, hold, (args, kwargs))
        # A decoder meets a new length with each token. Other sizes become symbolic once they vary.
        is_decoder = not (torch.is_grad_enabled() or is_example) and not any(
            type(each) is torch.Tensor and each.is_floating_point() for each in leaves
        )
        now = Setting(
            parameters.mesh,
            parameters.options,
            parameters,
            self._path,
            {id(tensor): name for name, tensor in self.name_inputs(args, kwargs).items()},
            has_dtensors,
            is_example,
            self._module.training,
        )
        token = setting.current.set(now)
        try:
            with parameters.hidden(is_example), dynamo.configured():
                results = self._function(is_decoder)(self._module, self._inner, args, kwargs)
                return self._without_stand_ins(results)
        except (exc.Unsupported, exc.UserError) as error:
            raise dynamo.locate(error) from error
        finally:
            setting.current.reset(token)

    def _without_stand_ins(self, results: Any) -> Any:
        """A module may return one of its parameters or inputs as it is."""

        def real(each: Any) -> Any:
            is_input = isinstance(each, Held) and each.contents.dtensor is not None
            return each.contents.dtensor if is_input else self.parameters.real(each)

        if all(real(each) is each for each in _pytree.tree_leaves(results)):
            return results
        return _pytree.tree_map(real, results)
