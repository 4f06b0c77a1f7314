"""PyTorch's attention becomes `strew.attention`: the same values, in memory linear in the length."""

import numpy as np
import pytest
import strew
import torch
import transformers as hf
from torch.nn.functional import scaled_dot_product_attention

SIZES = {"vocab_size": 51, "hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "max_position_embeddings": 2**14}
CONFIGS = {
    "llama": hf.LlamaConfig(num_key_value_heads=2, use_cache=False, **SIZES),
    "mistral": hf.MistralConfig(num_key_value_heads=1, sliding_window=3, use_cache=False, **SIZES),
    "bert": hf.BertConfig(**SIZES),
}


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def test_each_way_to_call_it():
    def attend(q, k, v, sees, bias):
        return [
            scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
            scaled_dot_product_attention(q, k, v[:, :1], sees, scale=0.7, enable_gqa=True),
            scaled_dot_product_attention(q, k[:1, :1], v[0, 0], bias),
            scaled_dot_product_attention(q[0, 0], k, v, (bias[0] * sees[0, 0]).expand(2, 3, 5, 7)),
            scaled_dot_product_attention(q[0, 0].double(), k[0, 0].double(), v[0, 0].double()),
        ]

    torch.manual_seed(0)
    sees = torch.rand(2, 1, 5, 7) < 0.5
    sees[1, 0, 2] = False
    inputs = torch.randn(2, 6, 5, 8), torch.randn(2, 3, 7, 8), torch.randn(2, 3, 7, 4)
    inputs += sees, torch.randn(6, 1, 7)
    program = strew.compile(Function(attend), *inputs, mesh={"cp": 2}, placements={"k": "shard(2)"})
    for ours, theirs in zip(program(*inputs), attend(*inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_sizes_that_calls_choose():
    def attend(q, k):
        return scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True)

    torch.manual_seed(0)
    free = dict.fromkeys([0, 2, 3], torch.export.Dim.DYNAMIC)
    examples = torch.randn(3, 4, 5, 8), torch.randn(3, 2, 7, 8)
    program = strew.compile(Function(attend), *examples, dynamic_shapes=(free, free))
    q, k = torch.randn(2, 4, 600, 6), torch.randn(2, 2, 9, 6)
    np.testing.assert_allclose(program(q, k), attend(q, k), atol=1e-5)


def batch(length, masks):
    """Padding on the left and on the right, or else sequences that are packed into one row."""
    places = torch.arange(length).expand(2, -1)
    inputs = {"input_ids": places % 50}
    if masks == "padding":
        return inputs | {"attention_mask": torch.stack([places[0] > 2, places[0] < 6]).long()}
    return inputs | {"position_ids": places % 5}


@pytest.mark.parametrize(
    ("name", "masks"), [("llama", "segments"), ("mistral", "padding"), ("bert", "padding")]
)
def test_the_masks_of_transformers(name, masks):
    torch.manual_seed(0)
    model, inputs = hf.AutoModel.from_config(CONFIGS[name]).eval(), batch(9, masks)
    options = {"mesh": {"cp": 2}, "placements": {"input_ids": "shard(1)"}}
    ours = strew.compile(model, kwargs=inputs, **options)(**inputs)
    with torch.no_grad():
        np.testing.assert_allclose(ours[0], model(**inputs)[0], atol=1e-5)

    length = 2**14
    report = strew.compile(model, kwargs=batch(length, masks), **options).report
    # A rank's half of a mask of booleans would take this much.
    assert report["peak_bytes"] < length**2 / 2
