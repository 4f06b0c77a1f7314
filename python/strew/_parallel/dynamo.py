"""Sets Dynamo up for the length of a call, so that it can trace usual models as one graph."""

import contextlib
import functools
import logging
import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._dynamo import exc
from torch._dynamo.variables import BuiltinVariable, ConstantVariable, TensorVariable
from torch.fx.experimental import _config as size_config

from .._aten.tracing import Place, users_frame
from .._native import Error

_MOST_GRAPHS = 256
_LOGGING = ("debug", "info", "warning", "warning_once", "info_once", "warning_advice", "error")
_call_builtin, _requires_grad = BuiltinVariable.call_function, TensorVariable.method_requires_grad_


def _fold_layer_drop(variable: Any, tracer: Any, args: Any, kwargs: Any) -> Any:
    """Models branch on `torch.rand([]) < layerdrop` even if that is 0."""
    if variable.fn is operator.lt and len(args) == 2:
        drawn, limit = (each.realize() for each in args)
        is_number = isinstance(drawn, TensorVariable) and not drawn.ndim
        is_draw = is_number and drawn.proxy.node.target is torch.rand
        if is_draw and limit.is_python_constant() and limit.as_python_constant() == 0:
            return ConstantVariable.create(False)
    return _call_builtin(variable, tracer, args, kwargs)


def _ignore_requires_grad(variable: Any, requires_grad: Any = True) -> Any:
    """transformers asks this of frozen embeddings, for a kind of checkpointing that is not traced."""
    is_intermediate = variable.source is None
    asks = requires_grad is True or requires_grad.as_python_constant()
    return variable if is_intermediate and asks else _requires_grad(variable, requires_grad)


# By the identity of a config of transformers that has both: its decoder's part and its encoder's.
_text_configs: dict[int, tuple[Any, Any]] = {}


def note_configs(model: Any) -> None:
    """transformers makes those parts as deep copies, which Dynamo cannot."""
    for module in model.modules():
        config = vars(module).get("config")
        if getattr(config, "is_encoder_decoder", False) and id(config) not in _text_configs:
            parts = config.get_text_config(decoder=True), config.get_text_config(encoder=True)
            _text_configs[id(config)] = parts
            weakref.finalize(config, _text_configs.pop, id(config))


def _patch_text_config(original: Any) -> Any:
    def get_text_config(self: Any, decoder: Any = None, encoder: Any = None) -> Any:
        if decoder != encoder and self.is_encoder_decoder and id(self) in _text_configs:
            return _text_configs[id(self)][0 if decoder else 1]
        return original(self, decoder, encoder)

    return get_text_config


# Each has an owner, an attribute, its own value, and what takes its place.
_patches: list[tuple[Any, str, Any, Any]] = [
    (BuiltinVariable, "call_function", _call_builtin, _fold_layer_drop),
    (TensorVariable, "method_requires_grad_", _requires_grad, _ignore_requires_grad),
]


def _add_patches_of_transformers() -> None:
    """For those of its modules that are loaded."""

    def add(owner: Any, name: str, patch: Any) -> None:
        if hasattr(owner, name) and all(each[1] != name for each in _patches):
            _patches.append((owner, name, getattr(owner, name), patch(getattr(owner, name))))

    configs = sys.modules.get("transformers.configuration_utils")
    add(getattr(configs, "PreTrainedConfig", None), "get_text_config", _patch_text_config)
    # It asks for addresses, to choose between two ops that strew compiles alike.
    add(sys.modules.get("transformers.integrations.moe"), "_can_use_grouped_mm", lambda _: _never)


def _never(*_: Any) -> bool:
    return False


@functools.lru_cache(maxsize=1)
def _setters_of_options(ignored: frozenset[Any]) -> list[Callable[[], Callable[[], None]]]:
    """Each gives the function that undoes it. `config.patch` is too slow for every token."""
    loggers = {getattr(logging.Logger, name, None) for name in _LOGGING} - {None}
    return [
        torch._dynamo.config._make_closure_patcher(
            recompile_limit=_MOST_GRAPHS,
            specialize_float=True,
            # Or else a hook that is added later would never run.
            skip_nnmodule_hook_guards=False,
            ignore_logger_methods=loggers | ignored,
        ),
        # Sizes that happen to be equal in the first call need not stay so.
        size_config._make_closure_patcher(use_duck_shape=False),
    ]


@contextlib.contextmanager
def configured() -> Iterator[None]:
    _add_patches_of_transformers()
    ignored = frozenset(torch._dynamo.config.ignore_logger_methods)
    undoers = [change() for change in _setters_of_options(ignored)]
    try:
        for owner, name, _, replacement in _patches:
            setattr(owner, name, replacement)
        yield
    finally:
        for owner, name, own, _ in _patches:
            setattr(owner, name, own)
        for undo in undoers:
            undo()


def hook_outputs(model: Any, kwargs: Mapping[str, Any]) -> None:
    """transformers hooks a model when it is first asked for more outputs, under a lock."""
    capturing = sys.modules.get("transformers.utils.output_capturing")
    if capturing and getattr(model, "_can_record_outputs", None):
        names = [f"output_{name}" for name in model._can_record_outputs]
        options = vars(model.config)
        if any(kwargs.get(name) or options.get(name) or options.get(f"_{name}") for name in names):
            capturing.maybe_install_capturing_hooks(model)


def locate(error: Any) -> Exception:
    """Dynamo's refusal, at the user's line."""
    stack = exc.get_real_stack(error) or []
    place = Place("", "", *users_frame((each.filename, each.lineno) for each in reversed(stack)))
    lines = [each.strip() for each in str(getattr(error, "msg", error)).strip().splitlines()]
    details = (each for each in lines if each.startswith("Developer debug context:"))
    reason = ": ".join(
        [lines[0], *filter(None, (x.partition(":")[2].strip()[:300] for x in details))]
    )
    return Error(str(place.refuse(f"cannot be traced as one graph: {reason}")))
