"""PyTorch modules, against PyTorch."""

import ml_dtypes
import numpy as np
import pytest
import strew
import torch
from torch.distributed.tensor import Partial, Replicate, Shard
from transformers import LlamaConfig, LlamaForCausalLM

from examples import gpt2


def assert_close(actual, expected, tolerance=1e-4):
    expected = expected.detach().float().numpy()
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


def assert_megatron(report, layers, activation_bytes):
    """One reduction for the embedding and two a layer, and only activations move."""
    collectives = report["collectives"]
    reductions = [each for each in collectives if each["kind"] in ("all_reduce", "reduce_scatter")]
    assert len(reductions) == 2 * layers + 1
    assert len(collectives) <= 2 * len(reductions)
    assert {each["bytes"] for each in collectives} == {activation_bytes}


def test_gpt2():
    assert_megatron(gpt2.main(auto=False), layers=12, activation_bytes=16 * 768 * 4)


def test_gpt2_auto():
    whole_flops = 2 * 32 * 123e6
    assert gpt2.main(auto=True)["matmul_flops"] < 0.6 * whole_flops


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("auto", [False, True])
def test_llama(attention, auto):
    torch.manual_seed(0)
    config = LlamaConfig(
        num_hidden_layers=2,
        hidden_size=256,
        intermediate_size=688,
        num_attention_heads=8,
        num_key_value_heads=2,
        vocab_size=1001,
        use_cache=False,
        attn_implementation=attention,
    )
    model, tokens = LlamaForCausalLM(config).eval(), torch.randint(1001, (4, 16))
    placements = {
        "input_ids": {"dp": Shard(0)},
        "*.o_proj.weight": {"tp": Shard(1)},
        "*.down_proj.weight": {"tp": Shard(1)},
        "*_proj.weight": {"tp": Shard(0)},
        "*.embed_tokens.weight": {"tp": Shard(0)},
        "lm_head.weight": {"tp": Shard(0)},
        "*": [Replicate(), Replicate()],
    }
    options = {"auto": True} if auto else {"placements": placements}
    program = strew.compile(model, tokens, mesh={"dp": 2, "tp": 2}, **options)
    assert_close(program(tokens).logits, model(tokens).logits)
    if not auto:
        assert_megatron(program.report, layers=2, activation_bytes=2 * 16 * 256 * 4)


def test_bfloat16_and_partial_inputs():
    torch.manual_seed(0)
    model, x = torch.nn.Linear(8, 6).bfloat16(), torch.randn(3, 8).bfloat16()
    y = strew.compile(model, x, mesh={"tp": 2}, placements={"input": Partial()})(x)
    assert y.dtype == ml_dtypes.bfloat16
    assert_close(y.astype(np.float32), model(x), tolerance=2e-2)
    with pytest.raises(ValueError, match="no placement like"):
        strew.compile(model, x, mesh={"tp": 2}, placements={"input": Partial("avg")})


def test_convolutions_with_buffers():
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 3, padding=1), torch.nn.BatchNorm2d(8), torch.nn.MaxPool2d(2)
    )
    x = torch.randn(2, 3, 12, 12)
    placements = {"input": [Shard(2), Replicate()], "0.weight": [Replicate(), Shard(0)]}
    program = strew.compile(model.eval(), x, mesh={"a": 2, "b": 2}, placements=placements)
    assert_close(program(x), model(x))


class Quantized(torch.nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.register_buffer("weight", torch.arange(64.0).reshape(8, 8).to(dtype))

    def forward(self, x):
        return (x * self.weight.float()).to(self.weight.dtype)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_8_bit_weights_and_results(dtype):
    model, x = Quantized(dtype), torch.linspace(-7, 7, 64).reshape(8, 8)
    got = strew.compile(model, x, mesh={"tp": 3}, placements={"weight": "shard(1)"})(x)
    np.testing.assert_array_equal(got.view(np.uint8), model(x).view(torch.uint8))


def test_a_weight_of_another_narrow_float_is_named():
    with pytest.raises(ValueError, match=r"weight is a tensor of torch\.float8_e4m3fnuz"):
        strew.compile(Quantized(torch.float8_e4m3fnuz), torch.ones(8, 8))


def test_the_report_and_errors_name_modules_and_parameters():
    layers = torch.nn.Sequential(*(torch.nn.Linear(64, 64, bias=False) for _ in range(2)))
    model, x = torch.nn.Sequential(layers, torch.nn.Tanh()), torch.ones(4, 64)
    placements = {"0.0.weight": "shard(0)", "*.weight": "shard(1)", "input": "replicate"}
    report = strew.compile(model, x, mesh={"tp": 2}, placements=placements).report
    cause = report["collectives"][0]["cause"]
    assert "'linear' in 0.1" in cause and ".weight' is annotated" in cause and "linalg" not in cause
    with pytest.raises(strew.Error, match=r"placements\['\*\.weight'\] = .*, for 0\.0\.weight: "):
        strew.compile(model, x, mesh={"tp": 2}, placements={"*.weight": "shard(2)"})
