"""What the back end knows of a call beside its graph."""

import contextvars
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from .._report import Report

if TYPE_CHECKING:
    from .parameters import Parameters


class Operand(NamedTuple):
    """A tensor that a graph takes."""

    # What autograd sees: a plain tensor, a DTensor or a held one.
    value: Any
    piece: Any
    # None for a whole tensor that the caller gave, which is compared among the ranks.
    sharding: str | None
    # The sharding in which the user wants it used, if that is another.
    wanted: str | None = None
    is_parameter: bool = False


@dataclass(frozen=True)
class Options:
    """As `parallelize` takes them."""

    auto: bool = False
    memory_limit: int | str | None = None
    hardware: str = ""
    recompute: str = "auto"
    compute_dtype: Any = None
    pipeline: str = ""
    microbatches: int = 0
    order: str = "1f1b"
    interleave: int = 1

    @property
    def saves_memory(self) -> bool:
        return not self.pipeline and (self.memory_limit is not None or self.recompute == "full")


@dataclass
class Setting:
    mesh: Any
    options: Options = field(default_factory=Options)
    # Set for a call of a parallelized module, or of the submodule at `path`.
    parameters: "Parameters | None" = None
    path: str = ""
    # The call's tensors by identity, with the names that `forward` has for them.
    input_names: Mapping[int, str] = field(default_factory=dict)
    gives_dtensors: bool = False
    # Whether the graph is only to be planned, which ends the call with `Planned`.
    is_example: bool = False
    is_training: bool = False


class Planned(BaseException):
    """No handler in the model's code is meant to see it."""

    def __init__(self, shardings: Mapping[str, str], report: Report) -> None:
        self.shardings, self.report = shardings, report


current: contextvars.ContextVar[Setting | None] = contextvars.ContextVar("setting", default=None)
