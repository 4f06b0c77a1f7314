"""A model's real graph, traced without weights and with few layers."""

import collections
import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from .. import _aten, _compiler, _native
from .._parallel import dynamo
from .._parallel.joint import Joint, trace_joint
from .._parallel.parameters import make_stand_in
from .._parallel.recorded import Recorded, note_result
from .._placements import Flags, match
from .layout import Job, Layout
from .placements import describe, mark_activations, placements_of

_HOST = torch.device("cpu")
# While tracing, the batch has a size that no other dimension is likely to share.
_TRACED_BATCH = 7


def _with_layers(config: Any, count: int) -> Any:
    config = copy.deepcopy(config)
    config.num_hidden_layers = count
    if kinds := getattr(config, "layer_types", None):
        config.layer_types = (kinds * count)[:count]
    return config


def build(config: Any) -> Any:
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def _layers_of(model: Any) -> Any:
    count = model.config.get_text_config().num_hidden_layers
    lists = (x for x in model.modules() if isinstance(x, torch.nn.ModuleList) and len(x) == count)
    return next(lists, [])


def _shapes_of(layer: Any) -> tuple[Any, ...]:
    return tuple(each.shape for each in layer.parameters())


def shorten(model: Any, count: int) -> Any:
    """With so many layers: its first, and then some of the kind that it has most of."""
    short = build(_with_layers(model.config, count))
    kinds = collections.Counter(map(_shapes_of, _layers_of(model)))
    layers = _layers_of(short)
    for number in range(1, len(layers)) if kinds else ():
        usual = next(x for x in _layers_of(model) if _shapes_of(x) == kinds.most_common(1)[0][0])
        if _shapes_of(layers[number]) != _shapes_of(usual):
            layers[number] = copy.deepcopy(usual)
            for module in layers[number].modules():
                if hasattr(module, "layer_idx"):
                    module.layer_idx = number
    return short


def _move_to_host(model: Any) -> None:
    """PyTorch traces otherwise on the meta device. These tensors have no memory either."""
    made: dict[Any, Any] = {}
    for module in model.modules():
        for holder in module._parameters, module._buffers:
            for key, tensor in holder.items():
                if tensor is not None:
                    holder[key] = made.setdefault(
                        tensor, make_stand_in(tensor, tensor.dtype, _HOST)
                    )


class _Captured(BaseException):
    def __init__(self, recorded: Recorded, args: Sequence[Any]) -> None:
        self.recorded, self.given = recorded, args


def _capture(model: Any, inputs: Mapping[str, Any]) -> _Captured:
    def backend(module: Any, _: Any) -> Any:
        recorded = Recorded(module)

        def stop(*args: Any) -> None:
            raise _Captured(recorded, args)

        return stop

    def call(inputs: Mapping[str, Any]) -> Any:
        output = model(**inputs)
        if "labels" not in inputs:
            return output
        note_result(output.loss)
        return output.loss

    torch._dynamo.reset()
    try:
        with dynamo.configured():
            torch.compile(call, backend=backend, fullgraph=True)(inputs)
    except _Captured as captured:
        return captured
    except (torch._dynamo.exc.Unsupported, torch._dynamo.exc.UserError) as error:
        raise dynamo.locate(error) from error
    raise ValueError("the model computes nothing")


@dataclass(frozen=True)
class Traced:
    """One pass of a model, for any batch."""

    model: Any
    joint: Joint
    names: Sequence[str]
    # How many of its symbols stand for the batch.
    symbols: int

    def request(self, layout: Layout, hardware: str, recompute: str) -> _compiler.Request:
        graph = self.joint.graph_at([layout.replicas * layout.microbatch] * self.symbols)
        placements = placements_of(self.model, layout)
        placements = {n: x for n, x in placements.items() if n != "labels" or n in self.names}
        given = {i: placements[name] for i, name in match(placements, self.names, {}).items()}
        arguments = {i: ["strew.plain"] for i in range(len(self.names))}
        results = {}
        if self.joint.seeded:
            arguments[len(graph.inputs) - 1] = ["strew.plain", "strew.late"]
            for i, number in enumerate(self.joint.differentiated, len(self.joint.outputs)):
                results[i] = ["strew.late", f"strew.gradient_of = {number}"]
        text = graph.text(_aten.Marks(describe(layout), arguments, results))
        others = (f"input{i}" for i in range(len(self.names), len(graph.inputs)))
        return _compiler.Request(
            text.encode(),
            argument_names=[*self.names, *others],
            emit=_native.EMIT_SPMD,
            target="cuda",
            flags=Flags({f"{i}={text}": self.names[i] for i, text in given.items()}),
            hardware=hardware,
            recompute=recompute,
            counts_back_end=False,
        )


def _trace(model: Any, inputs: Mapping[str, Any], batched: Sequence[Any]) -> Traced:
    for tensor in batched:
        torch._dynamo.mark_dynamic(tensor, 0)
    captured = _capture(model, inputs)
    recorded, trains = captured.recorded, "labels" in inputs
    tensors = [captured.given[i] for i in recorded.tensor_positions]
    known = {id(x): name for name, x in (*model.named_buffers(), *model.named_parameters())}
    known |= {id(x): name for name, x in inputs.items()}
    names = [known.get(id(x), f"cache{i}") for i, x in enumerate(tensors)]
    stored = [
        torch.float32 if trains and isinstance(x, torch.nn.Parameter) else x.dtype for x in tensors
    ]
    symbols = recorded.symbol_values(captured.given)
    seeded = recorded.likely_seeded() if trains else ()
    joint = trace_joint(recorded, symbols, seeded, _HOST, "", stored)
    return Traced(model, joint, names, len(symbols))


def _tokens(count: int) -> Any:
    return torch.zeros((_TRACED_BATCH, count), dtype=torch.int64)


def _make_cache(model: Any, length: int) -> tuple[Any, list[Any]]:
    """That of a prefill, and its tensors, which are never written or read."""
    cache, held = transformers.DynamicCache(config=model.config), []
    mask = torch.empty((1, 1, length, length), dtype=torch.bool, device="meta")
    model(input_ids=_tokens(length).to("meta"), attention_mask=mask, past_key_values=cache)
    for layer in cache.layers:
        for name, value in vars(layer).items():
            if torch.is_tensor(value) and value.ndim:
                held.append(torch.empty(value.shape, dtype=value.dtype))
                setattr(layer, name, held[-1])
    return cache, held


def trace_passes(model: Any, job: Job) -> list[Traced]:
    """A training step, or else a prefill and then the decoding of one token."""
    tokens = _tokens(job.sequence)
    if not job.serves:
        _move_to_host(model)
        mark_activations(model)
        inputs = {"input_ids": tokens, "labels": _tokens(job.sequence), "use_cache": False}
        return [_trace(model.train(), inputs, [tokens, inputs["labels"]])]
    with torch.no_grad():
        cache, held = _make_cache(model.eval(), job.sequence)
        _move_to_host(model)
        mark_activations(model)
        options = {"use_cache": True, "logits_to_keep": 1}
        prefill = _trace(model, {"input_ids": tokens, **options}, [tokens])
        token = _tokens(1)
        inputs = {"input_ids": token, "past_key_values": cache, **options}
        return [prefill, _trace(model, inputs, [token, *held])]
