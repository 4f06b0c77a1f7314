"""A whole parameter whose place a DTensor has taken. Whatever still holds it would train nothing."""

import functools
from typing import Any

from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._native import Error

_NAME = "_strew_replaced_as"


def refuse_if_replaced(tensor: Any, how: str) -> None:
    if name := getattr(tensor, _NAME, None):
        raise Error(f"strew.parallelize has replaced the parameter {name}, but {how}")


def _check_optimizer(optimizer: Any, *_: Any) -> None:
    for group in optimizer.param_groups:
        for each in group["params"]:
            refuse_if_replaced(each, "this optimizer has the old one: make it afterwards")


@functools.cache
def _watch_optimizers() -> None:
    register_optimizer_step_pre_hook(_check_optimizer)


def hand_over(name: str, old: Any, new: Any) -> None:
    """Gives the new parameter the attributes and hooks of the old one, which is then refused."""
    vars(new).update(vars(old))
    vars(new).pop(_NAME, None)
    for hook in (old._backward_hooks or {}).values():
        new.register_hook(hook)
    for hook in (old._post_accumulate_grad_hooks or {}).values():
        new.register_post_accumulate_grad_hook(hook)
    setattr(old, _NAME, name)
    _watch_optimizers()
