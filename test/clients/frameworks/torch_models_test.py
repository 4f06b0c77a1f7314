"""Small models of many kinds, and the ways to call a module, against PyTorch."""

import json

import numpy as np
import pytest
import strew
import torch
import transformers as hf
from torch.utils import _pytree

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4}
SIZES["intermediate_size"] = 24


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def tokens():
    return torch.randint(3, 50, (4, 6))


def assert_same(actual, expected):
    assert _pytree.tree_structure(actual) == _pytree.tree_structure(expected)
    for ours, theirs in zip(*map(_pytree.tree_leaves, (actual, expected)), strict=True):
        if not torch.is_tensor(theirs):
            assert ours == theirs
            continue
        wanted = theirs.detach().numpy()
        assert ours.dtype == wanted.dtype
        np.testing.assert_allclose(ours, wanted, atol=1e-4 * np.nanmax(np.abs(wanted)), rtol=0)


@pytest.fixture
def check(tmp_path):
    """On a machine whose links are so fast that all work is shared out."""
    profile = {"flops": 1e3, "memory_bandwidth": 1e3, "link_bandwidth": 1e15, "link_latency": 0}
    (hardware := tmp_path / "hardware.json").write_text(json.dumps(profile))
    torch.manual_seed(0)

    def compare(model, *args, **kwargs):
        options = {"mesh": {"dp": 2, "tp": 2}, "auto": True, "hardware": str(hardware)}
        program = strew.compile(model.eval(), *args, kwargs=kwargs, **options)
        assert_same(program(*args, **kwargs), model(*args, **kwargs))

    return compare


def test_bert(check):
    model = hf.BertForMaskedLM(hf.BertConfig(vocab_size=51, **SIZES))
    check(model, tokens(), attention_mask=(tokens() > 9).long(), labels=tokens())


def test_vit(check):
    config = hf.ViTConfig(image_size=16, patch_size=4, **SIZES)
    check(hf.ViTForImageClassification(config), torch.randn(4, 3, 16, 16))


def test_resnet(check):
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    check(hf.ResNetForImageClassification(config), torch.randn(4, 3, 32, 32))


def test_t5(check):
    config = hf.T5Config(vocab_size=51, d_model=16, d_kv=4, d_ff=24, num_layers=1, num_heads=4)
    model = hf.T5ForConditionalGeneration(config)
    check(model, input_ids=tokens(), decoder_input_ids=tokens(), use_cache=False)


def test_a_mixture_of_experts(check):
    config = hf.MixtralConfig(vocab_size=51, num_key_value_heads=2, num_local_experts=4, **SIZES)
    check(hf.MixtralForCausalLM(config), tokens(), use_cache=False)


FUNCTIONS = {
    "scans": lambda x: (x.cumsum(0), x.cumprod(1), (x > 0).cumsum(1)),
    "sorts": lambda x: (x.round().sort(dim=0, stable=True), x.log().sort(descending=True)[0]),
    "scatters": lambda x: (
        x.scatter_add(1, (x > 0).long(), x),
        x.index_put((torch.tensor([-1, 2]),), x[:2]),
    ),
    "bytes": lambda x: (y := (x.tanh() * 99 + 150).to(torch.uint8), y.max(), y > 130, y / 2, y * 2),
    "searches with NaN": lambda x: ((x + 1).log().argmax(1), *(x + 1).log().min(0), x.argmin()),
    "masked assignment": lambda x: x.index_put((x[:, 0] > 0,), torch.tensor(2.0)),
    "plain results": lambda x: {"x": x, "n": 3, "no": None},
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(check, name):
    check(Function(FUNCTIONS[name]), torch.randn(11, 6))


def test_inputs_are_matched_by_name():
    model = Function(lambda pair, scale=1: (pair["a"] - pair["b"]) * scale)
    a, b = torch.randn(4), torch.randn(4)
    program = strew.compile(model, {"a": a, "b": a}, 3)
    assert_same(program(pair={"b": b, "a": a}), (a - b) * 3)
    with pytest.raises(ValueError, match="scale=3"):
        program({"a": a, "b": b}, 2)
    with pytest.raises(TypeError, match=r"not pair\.c"):
        program({"a": a, "c": b})


def test_a_tied_weight_goes_by_either_name():
    model = torch.nn.Sequential(torch.nn.Embedding(50, 8), torch.nn.Linear(8, 50, bias=False))
    model[1].weight, x = model[0].weight, tokens()
    for names in ["1.weight"], ["0.weight", "1.weight"]:
        program = strew.compile(model, x, mesh={"tp": 2}, placements=dict.fromkeys(names, "S(0)"))
        assert program.report["arguments"][0]["sharding"] == "shard(0)"
    assert_same(program(x), model(x))


def test_a_cache_is_refused():
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=51, **SIZES)).eval()
    with pytest.raises(TypeError, match="use_cache=False"):
        strew.compile(model, tokens())
