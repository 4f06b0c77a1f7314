"""The product of runs of rows, each with a matrix of its own, as in a mixture of experts."""

from typing import Any

import torch

# The operands are those of `strew.grouped_matmul` and of its gradient.
_OPS = torch.library.Library("strew", "FRAGMENT")
_OPS.define("grouped_matmul(Tensor rows, Tensor matrices, Tensor ends) -> Tensor")
_OPS.define("grouped_matmul_grad(Tensor rows, Tensor others, Tensor ends) -> Tensor")
torch.library.register_fake(
    "strew::grouped_matmul", lambda x, w, _: x.new_empty(x.shape[0], w.shape[2]), lib=_OPS
)
torch.library.register_fake(
    "strew::grouped_matmul_grad",
    lambda x, y, ends: x.new_empty(ends.shape[0], x.shape[1], y.shape[1]),
    lib=_OPS,
)


class GroupedProduct(torch.autograd.Function):  # type: ignore[misc]
    """transformers' own gradient reads the runs' lengths in Python."""

    @staticmethod
    def forward(context: Any, rows: Any, matrices: Any, ends: Any) -> Any:
        context.save_for_backward(rows, matrices, ends)
        return torch.ops.strew.grouped_matmul(rows, matrices.to(rows.dtype), ends)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, gradient: Any) -> Any:
        rows, matrices, ends = context.saved_tensors
        transposed = matrices.to(rows.dtype).transpose(1, 2)
        return (
            torch.ops.strew.grouped_matmul(gradient, transposed, ends),
            torch.ops.strew.grouped_matmul_grad(rows, gradient, ends),
            None,
        )


def find_operands(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
    """Those of `GroupedProduct`, if the call is one."""
    name = getattr(function, "__name__", "").partition(".")[0]
    if name not in ("grouped_mm_fallback", "_grouped_mm", "grouped_mm"):
        return None
    given = [each for each in (*args, *kwargs.values()) if each is not None]
    ranks = [getattr(each, "ndim", None) for each in given]
    return tuple(given) if ranks == [2, 3, 1] and not given[2].is_floating_point() else None
