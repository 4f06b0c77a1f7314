"""Sets Dynamo up for the length of a call, so that it can trace usual models as one graph."""

import contextlib
import logging
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch._dynamo.variables.tensor import TensorVariable
from torch.fx.experimental import _config as size_config

_MOST_GRAPHS = 256
_LOGGING = ("debug", "info", "warning", "warning_once", "info_once", "warning_advice", "error")
_rand, _requires_grad = torch.rand, TensorVariable.method_requires_grad_


class _Uniform(torch.Tensor):  # type: ignore[misc]
    """One draw from [0, 1). Models branch on `torch.rand([]) < layerdrop` even if that is 0."""

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_less = function is torch.Tensor.__lt__ or function is torch.Tensor.lt or function is torch.lt
        if is_less and isinstance(args[1], int | float) and args[1] <= 0:
            return False
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))


def _draw(*sizes: Any, **options: Any) -> Any:
    drawn = _rand(*sizes, **options)
    is_traced_number = torch.compiler.is_dynamo_compiling() and drawn.dim() == 0
    return drawn.as_subclass(_Uniform) if is_traced_number else drawn


def _ignore_requires_grad(variable: Any, requires_grad: Any = True) -> Any:
    """transformers asks this of frozen embeddings, for a kind of checkpointing that is not traced."""
    is_intermediate = variable.source is None
    asks = requires_grad is True or requires_grad.as_python_constant()
    return variable if is_intermediate and asks else _requires_grad(variable, requires_grad)


_configs: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def note_configs(model: Any) -> None:
    for module in model.modules():
        if getattr(config := vars(module).get("config"), "is_encoder_decoder", False):
            _configs[id(config)] = config


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _find_text_config(identity: int, decoder: Any, encoder: Any) -> Any:
    config = _configs.get(identity)
    return config and config.get_text_config(decoder, encoder)


def _patch_text_config(original: Any) -> Any:
    def get_text_config(self: Any, decoder: Any = None, encoder: Any = None) -> Any:
        """That of an encoder and a decoder is a deep copy, which Dynamo cannot make."""
        if torch.compiler.is_dynamo_compiling() and self.is_encoder_decoder:
            found = _find_text_config(id(self), decoder, encoder)
            if found is not None:
                return found
        return original(self, decoder, encoder)

    return get_text_config


# Each has an owner, an attribute, its own value, and what takes its place.
_patches: list[tuple[Any, str, Any, Any]] = [
    (torch, "rand", _rand, _draw),
    (TensorVariable, "method_requires_grad_", _requires_grad, _ignore_requires_grad),
]


def _add_patch_of_transformers() -> None:
    owner = getattr(sys.modules.get("transformers.configuration_utils"), "PreTrainedConfig", None)
    if owner and _patches[-1][0] is not owner:
        own = owner.get_text_config
        _patches.append((owner, "get_text_config", own, _patch_text_config(own)))


@contextlib.contextmanager
def configured() -> Iterator[None]:
    loggers = {getattr(logging.Logger, name, None) for name in _LOGGING} - {None}
    options = torch._dynamo.config.patch(
        recompile_limit=_MOST_GRAPHS,
        specialize_float=True,
        ignore_logger_methods=loggers | torch._dynamo.config.ignore_logger_methods,
    )
    _add_patch_of_transformers()
    try:
        for owner, name, _, replacement in _patches:
            setattr(owner, name, replacement)
        # Sizes that happen to be equal in the first call need not stay so.
        with options, size_config.patch(use_duck_shape=False):
            yield
    finally:
        for owner, name, own, _ in _patches:
            setattr(owner, name, own)
