"""Times a training step of a mixture of experts on two processes, with 2 and with all of 16 chosen.

./dev clients torchrun --standalone --nproc-per-node=2 -m bench.experts
"""

from collections.abc import Callable
from typing import Any

import strew
import torch
import torch.distributed as dist
import transformers
from torch.distributed.device_mesh import init_device_mesh

from bench.turns import medians_in_turns

BATCH, SEQUENCE, EXPERTS = 4, 256, 16
SIZES = {
    "vocab_size": 1024,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_local_experts": EXPERTS,
}
PLACEMENTS = {"input_ids": "shard(0)", "labels": "shard(0)", "*.experts.*": "shard(0)"}


def build(chosen: int) -> Any:
    torch.manual_seed(0)
    config = transformers.MixtralConfig(**SIZES, num_experts_per_tok=chosen)
    return transformers.AutoModelForCausalLM.from_config(config)


def stepper(model: Any, batch: dict[str, Any], threads: int = 1) -> Callable[[], None]:
    def step() -> None:
        torch.set_num_threads(threads)
        model.zero_grad()
        model(**batch).loss.backward()

    return step


def main() -> None:
    mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("ep",))
    tokens = torch.randint(SIZES["vocab_size"], (BATCH, SEQUENCE), generator=torch.manual_seed(0))
    batch = {"input_ids": tokens, "labels": tokens.clone(), "use_cache": False}
    sparse, dense = (
        strew.parallelize(build(chosen), kwargs=batch, mesh=mesh, placements=PLACEMENTS)
        for chosen in (2, EXPERTS)
    )
    is_first = dist.get_rank() == 0
    medians = medians_in_turns(
        {
            "strew, 2 chosen": stepper(sparse, batch),
            "strew, all chosen": stepper(dense, batch),
            "PyTorch on two threads, 2 chosen": stepper(build(2), batch, 2)
            if is_first
            else lambda: None,
        }
    )
    if is_first:
        for name, seconds in medians.items():
            print(f"{name}: {1e3 * seconds:.0f} ms")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
