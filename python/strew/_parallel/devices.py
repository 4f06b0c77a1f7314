"""What strew takes over from PyTorch about a device."""

from typing import Any

import torch


def current(kind: str) -> Any:
    if kind not in ("cpu", "cuda"):
        raise ValueError(f"strew runs on 'cpu' or 'cuda', not on {kind!r}")
    return torch.device(kind, torch.cuda.current_device() if kind == "cuda" else None)


def find_gpu(device: Any) -> tuple[int, str] | None:
    """Its number, and the target for which to compile."""
    if device.type != "cuda":
        return None
    return device.index, "cuda:sm_{}{}".format(*torch.cuda.get_device_capability(device))


def current_stream(device: Any) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


def allows_tf32() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")
