"""Times a Llama training step as a pipeline of two processes, beside one rank and PyTorch's own.

./dev clients torchrun --standalone --nproc-per-node=2 -m bench.pipeline
"""

from collections.abc import Callable
from typing import Any

import strew
import torch
import torch.distributed as dist
import transformers
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

from bench.turns import medians_in_turns

BATCH, SEQUENCE, MICROBATCHES = 16, 128, 8
SIZES = {
    "vocab_size": 8192,
    "hidden_size": 512,
    "intermediate_size": 1536,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
}
# The head is about as much work as a layer and a third.
FIRST_STAGE_LAYERS = 3


def build() -> Any:
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES))


def with_strew(batch: dict[str, Any], mesh: Any, **options: Any) -> Callable[[], None]:
    model = strew.parallelize(build(), kwargs=batch, mesh=mesh, **options)

    def step() -> None:
        model.zero_grad()
        model(**batch).loss.backward()

    return step


class Stage(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, is_first: bool) -> None:
        super().__init__()
        self.whole, self.is_first = build(), is_first
        body = self.whole.model
        body.layers = (
            body.layers[:FIRST_STAGE_LAYERS] if is_first else body.layers[FIRST_STAGE_LAYERS:]
        )
        body.norm = torch.nn.Identity() if is_first else body.norm

    def forward(self, given: Any) -> Any:
        if self.is_first:
            return self.whole.model(input_ids=given, use_cache=False).last_hidden_state
        return self.whole(inputs_embeds=given, use_cache=False).logits


def with_pytorch(tokens: Any) -> Callable[[], None]:
    module = Stage(dist.get_rank() == 0)

    def loss(logits: Any, labels: Any) -> Any:
        return module.whole.loss_function(logits, labels, SIZES["vocab_size"])

    stage = PipelineStage(module, dist.get_rank(), 2, torch.device("cpu"))
    schedule = Schedule1F1B(stage, MICROBATCHES, loss)

    def step() -> None:
        module.zero_grad()
        schedule.step(tokens) if module.is_first else schedule.step(target=tokens)

    return step


def main() -> None:
    torch.set_num_threads(1)
    mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("pp",))
    alone = DeviceMesh("cpu", [0])
    tokens = torch.randint(SIZES["vocab_size"], (BATCH, SEQUENCE), generator=torch.manual_seed(0))
    batch = {"input_ids": tokens, "labels": tokens.clone(), "use_cache": False}
    steps = {
        "strew on one rank": with_strew(batch, alone) if dist.get_rank() == 0 else lambda: None,
        "torch.distributed.pipelining": with_pytorch(tokens),
    }
    for order in "1f1b", "zero-bubble":
        options = {"pipeline": "pp", "microbatches": MICROBATCHES, "order": order}
        steps[f"strew, {order}"] = with_strew(batch, mesh, **options)
    medians = medians_in_turns(steps)
    for name, seconds in medians.items() if dist.get_rank() == 0 else ():
        speed = medians["strew on one rank"] / seconds
        print(f"{name}: {1e3 * seconds:.0f} ms, {speed:.2f} times as fast as one rank")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
