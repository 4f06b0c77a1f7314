"""PyTorch's ops mean what they do there, and move no data that they need not."""

import math

import pytest
import strew
import torch
import torch.nn.functional as F
import transformers as hf
from strew._aten.lowered import LOWERED
from torch import nn
from torch_compare import assert_same, compare, divided


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def spoilt(*shape):
    """With ties, NaN and infinities."""
    x = normal(*shape).round()
    flat = x.view(-1)
    flat[3::17], flat[5::19], flat[::7] = math.nan, math.inf, -math.inf
    return x


def assigned(x):
    y = x.clone()
    y[:, 1:5:2] += 1
    y[-1].mul_(2)
    y.t()[0] = 3
    y.diagonal().zero_()
    y[y > 1] = 0
    y[torch.tensor([0, -2])] = x[:2]
    y[:, torch.tensor([True, False] * 3)] = x[:, :3]
    return y


def scatters(x):
    at = (x[:3, :4].abs() * 2).long().clamp(max=5)
    hows = ("sum", "prod", "mean", "amax", "amin")
    return (
        x.scatter(-1, at, -x),
        x.scatter(1, at, 2.0),
        [
            x.scatter_reduce(1, at, x, how, include_self=own)
            for how in hows
            for own in (True, False)
        ],
        x.index_add(1, at[0], x[:, :4]),
        x.index_put((torch.arange(4), at[0]), x[0, :4], accumulate=True),
        x.masked_scatter(x > 0, -x),
    )


def pools(x):
    return (
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        F.max_pool1d(x[0], 2, 1, dilation=2),
        F.adaptive_max_pool2d(x, (3, 4), return_indices=True),
        [F.avg_pool2d(x, 3, 2, 1, True, counts) for counts in (True, False)],
        F.adaptive_avg_pool2d(x, (3, 2)),
    )


def searches(x):
    both = x, x > 0, x.nan_to_num(0, 9, -9).to(torch.int8).view(torch.uint8)
    return (
        [(y.max(1), y.min(0), y.amax(), y.sort(dim=1, descending=True, stable=True)) for y in both],
        (x.argmax(), x.argmin(-1, keepdim=True), x.cummax(1), x.median(1), x.nanmedian(1).values),
        (x.topk(2).values, torch.searchsorted(torch.arange(-2.0, 3), x), x[0, 0].max(0)),
    )


def narrow_sums(x):
    return x.mean((1, 2)), x.var((1, 2)), x.norm(dim=(1, 2)), x.sum(dtype=torch.float32)


def at_a_number(x):
    i, y = x[0].argmax() % 4 - 2, x.clone()
    y[i], y[..., i] = x[1], 3
    y[1:, i] += 1
    return x[i], x[None, :, i], x[torch.tensor([0, 2]), i], y, x * x.max().item()


def empties(x):
    none = x[:, :0]
    return (
        none.reshape(4, 0, 3).sum((1, 2)),
        none.mean(1),
        none @ none.t(),
        torch.cat([none[1:].t().t(), x[1:]], 1),
    )


CASES = {
    "pads that crop": (lambda x: (F.pad(x, (1, -1)), F.pad(x, (-2, 3, 1, -3), value=2)), 4, 6),
    "long rolls": (lambda x: (x.roll(13, 1), x.roll((-9, 6), (0, 1)), x.roll(5)), 4, 6),
    "default epsilon": (lambda x: F.rms_norm(x * (x[:, :1] > 0), [6]), 4, 6),
    "an LSTM's state": (nn.LSTM(6, 3, bidirectional=True), 3, 4, 6),
    "a GRU's state": (nn.GRU(6, 3, 2), 2, 4, 6),
    "transposed edge": (nn.ConvTranspose1d(2, 4, 2, 3, 2, output_padding=2, groups=2), 4, 2, 6),
    "a Transformer's layer": (nn.TransformerEncoderLayer(8, 2, 16), 3, 4, 8),
    "a batch norm twice": (nn.Sequential(*[nn.BatchNorm1d(6)] * 2), 4, 6),
    "assignments": (assigned, 4, 6),
    "scatters": (scatters, 4, 6),
    "empty tensors": (empties, 4, 6),
    "strides": (lambda x: (x[1:].as_strided((2, 3), (1, 4), 2), x.t().as_strided([5], [2])), 4, 6),
    "complex numbers": (lambda x: torch.polar(x, x).conj() * torch.complex(x, -x) + 1j, 4, 6),
    "numbers from data": (at_a_number, 4, 6),
}


@pytest.mark.parametrize("name", CASES)
def test_ops(name):
    function, *shape = CASES[name]
    compare(function, normal(*shape))


def test_nan_and_ties():
    compare(pools, spoilt(2, 2, 8, 7), dim=2)
    compare(searches, spoilt(5, 9), dim=1)


def test_narrow_floats_are_added_in_f32():
    compare(narrow_sums, normal(2, 300, 300).abs().half(), dim=1)


def test_gradients():
    def loss(x, w, t):
        y = F.conv2d(x, w, stride=2, padding=1, groups=2)
        y = F.conv_transpose2d(F.group_norm(y, 2), t, stride=2, dilation=2)
        y = F.interpolate(F.pad(y, (1, 1, 2, 0), "replicate"), scale_factor=1.5, mode="bilinear")
        y = F.adaptive_avg_pool2d(F.avg_pool2d(F.max_pool2d(F.gelu(y), 2), 2, 1, 1), 4)
        y = F.scaled_dot_product_attention(y, y, F.layer_norm(y, [4]), is_causal=True)
        return F.cross_entropy(y.flatten(1), torch.tensor([3, 1]))

    inputs = normal(2, 4, 8, 7), normal(4, 2, 3, 3), normal(4, 2, 2, 2)
    compare(torch.func.grad(loss, (0, 1, 2)), *inputs)


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.max_pool2d(x, 3, 2, 1),
        lambda x: F.max_pool2d(x, (2, 3), (3, 1), (1, 0), (2, 1), ceil_mode=True),
        lambda x: F.max_pool2d(x, 4, 1, 2),
        lambda x: F.max_pool3d(x, 2),
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        lambda x: F.avg_pool2d(x, (2, 3), (3, 1), (1, 0), ceil_mode=True),
        lambda x: F.avg_pool2d(x, 4, 1, divisor_override=3),
    ],
)
def test_a_poolings_gradient_between_convolutions(pool):
    def loss(x, w):
        y = pool(F.conv2d(x, w, padding=1).relu())
        return (y * torch.arange(y.numel()).reshape(y.shape).sin()).sum()

    # Whole numbers, so that windows have ties.
    inputs = normal(4, 2, 8, 7).round(), normal(6, 2, 3, 3).round()
    compare(torch.func.grad(loss, (0, 1)), *inputs)


def test_an_optimizers_step():
    def step(weight, gradient):
        weight, mean, square = weight.clone(), gradient * 0.5, gradient.abs()
        torch.optim._functional.adamw(
            *([each] for each in (weight, gradient, mean, square)),
            [],
            [torch.tensor(3.0)],
            foreach=False,
            **{"beta1": 0.9, "beta2": 0.99, "lr": 0.1, "weight_decay": 0.1, "eps": 1e-8},
            **{"amsgrad": False, "maximize": False},
        )
        torch._foreach_addcmul_([mean], [square], [gradient], [0.5])
        return (
            weight,
            torch._foreach_norm([mean, square]),
            torch._foreach_lerp([mean], [square], 0.1),
        )

    compare(step, normal(4, 6), normal(6, 4).t())


def test_control_flow():
    def function(x):
        y = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x @ x, (x,))
        grow = lambda n, y: (n + 1, y * 2)  # noqa: E731
        return torch.while_loop(lambda n, y: y.abs().max() < 50, grow, (torch.tensor(0), y))

    x = normal(4, 4)
    assert_same(compare(function, x)(-x), function(-x))


@pytest.mark.parametrize(
    "lookup", [lambda x, at: x[:, at], lambda x, at: x.index_add(1, at, x[:, :2])]
)
def test_an_index_out_of_range_is_an_error(lookup):
    x = normal(4, 6)
    with pytest.raises(strew.Error, match="out of range"):
        compare(lookup, x, torch.tensor([0, 5]))(x, torch.tensor([0, 6]))


def each_image_alone(x):
    best, at = x.flatten(1).topk(4)
    return (
        [F.pad(x, (1, 2, 2, 1), mode) for mode in ("reflect", "replicate", "circular")],
        [F.interpolate(x, (9, 4), mode=mode) for mode in ("nearest", "bilinear", "bicubic")],
        (F.unfold(x, 2), x.unfold(2, 3, 2), x[:, :, torch.tensor([2, -1])], x.flip(3)),
        F.grid_sample(x, x.permute(0, 2, 3, 1), align_corners=False),
        torch.zeros_like(x.flatten(1)).scatter(1, at, best.softmax(1)),
        x.flatten(1)[torch.arange(x.shape[0]), at[:, 0]],
    )


@pytest.mark.parametrize("dynamic", [None, {"inputs": ({0: torch.export.Dim("batch")},)}])
def test_a_divided_batch_needs_no_traffic(dynamic):
    options = {"results": dict.fromkeys(range(13), "shard(0)"), "dynamic_shapes": dynamic}
    assert compare(each_image_alone, normal(4, 2, 6, 6), **options).report["collectives"] == []


def test_a_llama_of_any_batch_and_length_needs_no_traffic():
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "vocab_size": 50}
    config = hf.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, use_cache=False, **sizes)
    model = hf.LlamaForCausalLM(config).eval()

    def inputs(*shape):
        tokens = torch.randint(50, shape)
        return {"input_ids": tokens, "attention_mask": (tokens > 5).long()}

    dims = dict(enumerate(torch.export.dims("batch", "length")))
    program = strew.compile(
        model,
        kwargs=inputs(4, 6),
        dynamic_shapes=dict.fromkeys(inputs(4, 6), dims),
        mesh={"dp": 2},
        placements=dict.fromkeys(inputs(4, 6), "shard(0)") | {"*": "replicate"},
        results={0: "shard(0)"},
    )
    assert program.report["collectives"] == []
    for given in inputs(3, 9), inputs(1, 1):
        assert_same(program(**given).logits, model(**given).logits)


def test_symbolic_sizes():
    def function(x, y):
        n = x.shape[1]
        joined = torch.cat([x, y], 1)[:, n // 2 : -1] / n**0.5
        return joined.roll(1, 1).var(1), x.flatten().argmax(), torch.arange(n), x[:, -1]

    n = torch.export.Dim("n", max=20)
    dynamic = {"inputs": ({1: n}, {1: 2 * n + 1})}
    program = compare(function, normal(4, 5), normal(4, 11), dynamic_shapes=dynamic)
    assert_same(program(normal(4, 8), normal(4, 17)), function(normal(4, 8), normal(4, 17)))
    for wrong in (8, 16), (30, 61):
        with pytest.raises((strew.Error, ValueError), match=r"2\*n \+ 1|20"):
            program(*(normal(4, each) for each in wrong))


def test_only_the_users_branches_restrict_sizes():
    layers = nn.Sequential(nn.Conv1d(2, 2, 3, padding=1), nn.MaxPool1d(2))

    def function(x):
        return layers(x), x[..., :2].contiguous() * (2 if x.shape[0] == 3 else 1)

    dynamic = {"inputs": ({0: torch.export.Dim("batch"), 2: torch.export.Dim("length")},)}
    program = compare(function, normal(4, 2, 8), dynamic_shapes=dynamic)
    for x in normal(20, 2, 7), normal(1, 2, 2):
        assert_same(program(x), function(x))
    with pytest.raises(strew.Error, match="batch != 3"):
        program(normal(3, 2, 8))


def test_a_factor_is_rounded_where_pytorch_rounds_it():
    def function(x):
        modes = "nearest", "bilinear"
        planes = [F.interpolate(x, scale_factor=(1.1, 2.1), mode=mode) for mode in modes]
        return planes, F.interpolate(x[0], scale_factor=2.1)

    compare(function, normal(2, 1, 9, 9))


def test_gradients_and_filters_keep_images_apart():
    def function(x):
        padded = lambda x: (F.pad(F.pad(x, (1, 2), "reflect"), (1, 1), "circular") ** 2).sum()  # noqa: E731
        return (
            torch.func.grad(padded)(x[:, 0]),
            [F.interpolate(x, (4, 7), mode=m, antialias=True) for m in ("bilinear", "bicubic")],
            F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
            x.as_strided((4, 3, 4), (72, 2, 1)),
        )

    program = compare(function, normal(4, 2, 6, 6), results=dict.fromkeys(range(5), "shard(0)"))
    assert program.report["collectives"] == []


def test_a_dynamic_size_of_1_is_not_squeezed_in_silence():
    dynamic = {"inputs": ({1: torch.export.Dim("n")},)}
    with pytest.raises(strew.Error, match="n != 1"):
        compare(lambda x: x.squeeze(1), normal(4, 6), dynamic_shapes=dynamic)(normal(4, 1))


def test_a_change_of_mode_is_refused():
    model, x = nn.BatchNorm1d(6), normal(4, 6)
    program = strew.compile(model, x)
    model.eval()
    with pytest.raises(strew.Error, match=r"compiled in train\(\) mode"):
        program(x)


def test_backward_is_refused():
    with pytest.raises(ValueError, match=r"torch_ops_test\.py:\d+: .*torch\.func\.grad"):
        divided(lambda x: x.sum().backward(), normal(4))


def test_a_size_or_branch_that_depends_on_data_is_refused():
    for function in lambda x: x[x > 0] + 1, lambda x: x if x.sum() > 0 else -x:
        line = function.__code__.co_firstlineno
        with pytest.raises(ValueError, match=rf"torch_ops_test\.py:{line}: .*depends on data"):
            divided(function, normal(4))


def test_cpp_lowers_each_op_that_python_keeps():
    for name in LOWERED:
        # An op without a lowering gets another error.
        with pytest.raises(strew.Error, match="do not fit together"):
            strew.compile(f'func.func @main() {{ "aten.{name}"() : () -> () return }}')
