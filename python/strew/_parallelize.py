"""The functions for PyTorch under torchrun. They import it only when they are called."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ._compiler import locate_hardware
from ._placements import Placements
from ._report import Report


def parallelize[Module](
    model: Module,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    mesh: Any,
    placements: Mapping[str, Placements] | None = None,
    auto: bool = False,
    memory_limit: int | str | None = None,
    hardware: str | os.PathLike[str] = "",
    recompute: str = "auto",
    compute_dtype: Any = None,
    pipeline: str = "",
    microbatches: int = 0,
    order: str = "1f1b",
    interleave: int = 1,
) -> Module:
    """Shards a module over processes, which all call this. It returns the same module.

    Its parameters become DTensors with the first rank's values, so make the optimizer afterwards.

    Args:
      args, kwargs: An example of a call. The plan is for a training step if gradients are on, and
        the module is in training mode or returns a loss.
      mesh: From `torch.distributed.device_mesh.init_device_mesh`.
      placements: By patterns of parameters' names, in which `*` fits any text, or by inputs' names.
      auto: Whether the solver chooses what is left open, within `memory_limit` on each rank.
      hardware: A profile's name or file, by which plans are priced.
      recompute: What the backward pass makes again: `auto`, `none`, `selective` or `full`.
      compute_dtype: The type to which parameters of floats are converted for each call.
      pipeline: The mesh axis whose ranks each hold some stages of the model.
      microbatches: Into how many parts a pipeline cuts the batch. By default one for each stage.
      order: Of a pipeline's passes: `gpipe`, `1f1b` or `zero-bubble`.
      interleave: The stages on each of its ranks.
    """
    from ._parallel import module, setting

    options = setting.Options(
        auto,
        memory_limit,
        locate_hardware(hardware),
        recompute,
        compute_dtype,
        pipeline,
        microbatches,
        order,
        interleave,
    )
    module.parallelize(model, args, kwargs or {}, mesh, placements or {}, options)
    return model


def report(model: Any) -> Report:
    """The plan of a parallelized module's last call, or before any that of its example."""
    from ._parallel import module

    parameters = module.parameters_of(model)
    found = parameters.report() if parameters.report else parameters.example_report
    assert found is not None
    return found


def load_weights(model: Any, path: str | os.PathLike[str]) -> None:
    """Fills a parallelized module from a .safetensors file, or from a folder of them.

    Each rank reads only its parts. The module may have been built on the meta device.
    """
    from ._parallel import weights

    weights.load_weights(model, Path(path))


def clip_grad_norm_(
    parameters: Iterable[Any] | Any,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Any:
    """PyTorch's function of this name, for the parameters of a pipeline. All processes call it."""
    from ._parallel import stages

    listed = [parameters] if hasattr(parameters, "grad") else parameters
    return stages.clip_grad_norm_(
        listed, float(max_norm), float(norm_type), error_if_nonfinite, foreach
    )
