"""A module's program is called as the module is, and keeps state as it does."""

import copy

import numpy as np
import pytest
import strew
import torch
from strew import _stored
from torch.export import Dim

MESH = {"tp": 2}


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Tied(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(4, 4, bias=False), torch.nn.Linear(4, 4))
        self[1].weight = self[0].weight


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_close(actual, expected):
    torch.testing.assert_close(torch.as_tensor(actual), expected.detach(), atol=1e-4, rtol=1e-4)


def test_inputs_bind_as_in_forward():
    model = Function(lambda x, mask=1, bias=0, *, scale=None: x * mask + bias)
    x, y = torch.randn(2, 4)
    program = strew.compile(model, x, kwargs={"bias": x})
    for args, kwargs in [((x, 1, y), {}), ((), {"bias": y, "x": x}), ((x, 1), {"bias": y})]:
        assert_close(program(*args, **kwargs, scale=None), x + y)
    with pytest.raises(TypeError, match="not mask"):
        program(x, y)
    for mask in None, 1.0, 2:
        with pytest.raises(ValueError, match="mask=1,"):
            program(x, mask, y)
    with pytest.raises(TypeError, match="bias, which is missing"):
        program(x)
    with pytest.raises(TypeError, match="multiple values"):
        program(x, x=x, bias=y)
    with pytest.raises(TypeError, match="positional"):
        program(x, 1, y, None)


def test_containers_and_extra_arguments():
    def forward(*terms, dims=(0,), **named):
        return (terms[0] - terms[1] * named["a"] + named["b"]).sum(dims)

    x, y, a, b = torch.randn(4, 2, 3)
    program = strew.compile(Function(forward), x, x, kwargs={"a": x, "b": x, "dims": (0, 1)})
    wanted = forward(x, y, a=a, b=b, dims=(0, 1))
    assert_close(program(x, y, b=b, a=a, dims=(0, 1)), wanted)
    with pytest.raises(TypeError, match=r"dims\.1, which is missing"):
        program(x, y, a=a, b=b, dims=(0,))
    with pytest.raises(TypeError, match=r"not named\.c"):
        program(x, y, a=a, b=b, c=b, dims=(0, 1))
    with pytest.warns(UserWarning, match=r"dims, which stays \(0, 1\)") as said:
        assert_close(program(x, y, a=a, b=b), wanted)
    assert said[0].filename == __file__
    program.place({"terms.0": x, "named.b": b})
    assert_close(program(y, a=a, dims=(0, 1)), wanted)


def fused_step(model):
    model.weight.grad = torch.randn_like(model.weight)
    torch.optim.AdamW([model.weight], lr=1, fused=True).step()


CHANGES = {
    "a checkpoint": lambda m: m.load_state_dict(torch.nn.Linear(512, 256).state_dict()),
    "assigned": lambda m: m.load_state_dict(torch.nn.Linear(512, 256).state_dict(), assign=True),
    "a fused optimizer": fused_step,
    "one element": lambda m: m.weight.detach()[7, 9].fill_(5),
    "a row of .data": lambda m: m.weight.data[201].zero_(),
    "a column through NumPy": lambda m: m.weight.detach().numpy()[:, 333].fill(1),
    "an element of a small .data": lambda m: m.bias.data[3].fill_(4),
    "new .data": lambda m: setattr(m.weight, "data", torch.randn(512, 256).T),
    "a new parameter": lambda m: setattr(m, "bias", torch.nn.Parameter(torch.randn(256))),
}


@pytest.mark.parametrize(("placement", "copies"), [("shard(0)", []), ("shard(1)", ["weight"])])
def test_changed_weights_reach_the_ranks(monkeypatch, placement, copies):
    model, x = torch.nn.Linear(512, 256), torch.randn(2, 512)
    program = strew.compile(model, x, mesh=MESH, placements={"weight": placement})
    for change in CHANGES.values():
        program(x)
        change(model)
        assert_close(program(x), model(x))

    # The ranks read rows of a contiguous weight where they lie.
    model.weight.data = model.weight.data.contiguous()
    program(x)
    copied, scatter = [], _stored.Stored.scatter

    def note(self, *args, **kwargs):
        copied.append(self.tensor.name)
        scatter(self, *args, **kwargs)

    monkeypatch.setattr(_stored.Stored, "scatter", note)
    model.weight.data += 1
    assert_close(program(x), model(x))
    program(x)
    assert copied == [*copies, "input", "input"]

    model.double()
    with pytest.raises(ValueError, match="weight must be float32"):
        program(x)
    model.float()
    assert_close(program(x), model(x))
    model.bias = None
    with pytest.raises(strew.Error, match="lost bias"):
        program(x)


def test_place_fixes_weights_until_the_modules_own_are_placed():
    model, other, x = Tied(), Tied(), torch.randn(3, 4)
    program = strew.compile(model, x, mesh=MESH, placements={"1.weight": "shard(0)"})
    program.place(other.state_dict())
    model.load_state_dict(Tied().state_dict())
    assert_close(program(x), other(x))
    program.place(model.state_dict())
    assert_close(program(x), model(x))
    model.load_state_dict(Tied().state_dict(), assign=True)
    assert_close(program(x), model(x))
    with pytest.raises(ValueError, match=r"tied to 0\.weight"):
        program.place({"0.weight": torch.ones(4, 4), "1.weight": torch.zeros(4, 4)})
    model[1].weight = torch.nn.Parameter(torch.ones(4, 4))
    with pytest.raises(strew.Error, match=r"tied to 0\.weight"):
        program(x)


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(4)
        self.register_buffer("total", torch.ones(4))
        self.register_buffer("previous", torch.zeros(4), persistent=False)
        self.gain, self.last_input = torch.ones(4), torch.zeros(0)

    def forward(self, x):
        before, self.last_input = self.previous, x
        self.previous, self.total = self.total, self.total + x.sum(0)
        self.gain *= 2
        return self.norm(x) * self.gain, before


def test_buffers_change_as_in_pytorch():
    model = Stateful()
    eager, first_total, mean = copy.deepcopy(model), model.total, model.norm.running_mean
    program = strew.compile(model, torch.ones(6, 4), mesh=MESH, placements={"x": "shard(0)"})
    assert "last_input" not in program.argument_names
    for step, x in enumerate(torch.randn(4, 6, 4)):
        if step == 2:
            model.total, eager.total = torch.ones(4), torch.ones(4)
        for actual, expected in zip(program(x), eager(x), strict=True):
            assert_close(actual, expected)
        torch.testing.assert_close(dict(model.named_buffers()), dict(eager.named_buffers()))
    assert_close(model.gain, eager.gain)
    assert model.norm.running_mean is mean
    assert first_total.tolist() == [1, 1, 1, 1]


def test_state_in_containers_and_parameters():
    class Recurrent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(4), requires_grad=False)
            self.pair, self.caches = (torch.ones(4), torch.zeros(4)), {"k": [torch.zeros(4)]}

        def forward(self, x):
            self.pair = self.pair[1] + x, self.pair[0]
            self.caches["k"][0][1:] += x[:3]
            self.weight *= 2
            self.weight.data -= x
            return self.pair[0] * self.weight + self.caches["k"][0]

    model, eager = Recurrent(), Recurrent()
    program = strew.compile(model, torch.ones(4), mesh=MESH, placements={"caches.k.0": "S(0)"})
    with torch.no_grad():
        for x in torch.randn(3, 4):
            assert_close(program(x), eager(x))
    torch.testing.assert_close(
        [model.weight, model.pair, model.caches], [eager.weight, eager.pair, eager.caches]
    )


def test_state_that_cannot_be_kept():
    with pytest.raises(strew.Error, match=r"calls_test\.py:\d+: .* assignment to \.data"):
        strew.compile(Function(lambda x: setattr(x, "data", x + 1)), torch.ones(3))

    class Growing(torch.nn.Module):
        def __init__(self, cache):
            super().__init__()
            self.cache, self.steps = cache, 0

        def forward(self, x):
            self.cache = x if self.cache is None else torch.cat([self.cache, x])
            self.steps += 1
            return self.cache + 1

    with pytest.raises(strew.Error, match=r"turns cache from .*\[2\] into .*\[5\]"):
        strew.compile(Growing(torch.ones(2)), torch.ones(3))
    with pytest.warns(UserWarning, match="forward sets cache, steps"):
        strew.compile(model := Growing(None), torch.ones(3))
    assert (model.cache, model.steps) == (None, 0)


def test_inputs_change_as_in_pytorch():
    model = Function(lambda total, x: total.add_(x).float().sum())
    total, x = torch.zeros(2, 4).bfloat16().T, torch.ones(4, 2).bfloat16()
    program = strew.compile(model, total, x, mesh=MESH, placements={"total": "shard(0)"})
    assert not total.any()
    assert [program(total, x), program(total, x)] == [8, 16]
    assert (total == 2).all()
    with pytest.raises(ValueError, match="x cannot share its memory"):
        program(total, total)
    array = np.zeros((4, 2), strew._arrays.to_array(x).dtype)
    program(array, x)
    assert (array == 1).all()
    with pytest.raises(TypeError, match="writable"):
        program(np.broadcast_to(array[0], (4, 2)), x)
    program.place({"total": total})
    assert [program(x), program(x=x)] == [24, 32]
    assert (total == 2).all()


def test_dynamic_shapes():
    model = Function(lambda x, pair: (x * pair["w"] + pair["b"], x.shape[0]))
    rows = Dim("rows")

    def draw(count):
        return torch.randn(count, 4), {"w": torch.randn(count, 1), "b": torch.randn(4)}

    for shapes in (
        {"x": {0: rows}, "pair": {"w": (rows, None), "b": None}},
        ((rows, Dim.STATIC), {"w": {-2: rows}}),
    ):
        program = strew.compile(
            model, *draw(6), dynamic_shapes=shapes, mesh=MESH, placements={"x": "shard(0)"}
        )
        inputs = draw(9)
        y, count = program(*inputs)
        assert_close(y, model(*inputs)[0])
        assert (type(count), count) == (int, 9)
    with pytest.raises(ValueError, match=r"\['y'\] is for no example"):
        strew.compile(model, *draw(6), dynamic_shapes={"y": {0: rows}})
    with pytest.raises(ValueError, match="names dimension 2"):
        strew.compile(model, *draw(6), dynamic_shapes={"x": {2: rows}})


@pytest.mark.parametrize("is_functional", [False, True])
def test_an_exported_program(is_functional):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = Tied()
            self.register_buffer("calls", torch.zeros(()), persistent=False)

        def forward(self, x, power, *, total):
            self.calls += 1
            total += x.sum(0)
            return {"y": self.layers(x) ** power * self.calls + torch.tensor([1.0, 2, 3, 4])}

    model, totals = Model(), torch.zeros(2, 4)
    eager, shapes = copy.deepcopy(model), {"x": {0: 2 * Dim("half")}, "power": None, "total": None}
    exported = torch.export.export(
        model, (torch.randn(6, 4), 2), {"total": torch.zeros(4)}, dynamic_shapes=shapes
    )
    exported = exported.run_decompositions() if is_functional else exported
    program = strew.compile(exported, mesh=MESH, placements={"layers.1.weight": "shard(0)"})
    assert program.argument_names == ["layers.0.weight", "layers.1.bias", "calls", "x", "total"]
    for x in torch.randn(4, 4), torch.randn(10, 4):
        assert_close(program(x, 2, total=totals[0])["y"], eager(x, 2, total=totals[1])["y"])
    assert_close(totals[0], totals[1])
    assert exported.constants["calls"] == 2


def test_a_model_on_the_meta_device(tmp_path):
    with torch.device("meta"):
        model = Tied()
        program = strew.compile(model, torch.ones(3, 4), mesh=MESH, placements={"0.*": "S(0)"})
    assert program.report["arguments"][0]["bytes"] == 2 * 4 * 4
    x, real = torch.randn(3, 4), Tied()
    with pytest.raises(strew.Error, match="meta device"):
        program(x)
    program.save(tmp_path / "model.so")
    loaded = strew.load(tmp_path / "model.so")
    loaded.place(real.state_dict())
    assert_close(loaded(x), real(x))


def test_a_library_needs_only_the_state_dict(tmp_path):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", torch.tensor([1, 200, 3, 4]).byte(), persistent=False)
            self.register_buffer("calls", torch.zeros(()))
            self.layers, self.mask, self.scale = Tied(), torch.arange(4) != 2, torch.tensor(0.5)

        def forward(self, x):
            self.calls += 1
            return self.layers(x) * self.table * self.mask * self.scale + self.calls

    model, x = Model(), torch.randn(3, 4)
    strew.compile(model, x, mesh=MESH, placements={"x": "shard(1)"}).save(tmp_path / "model.so")
    loaded = strew.load(tmp_path / "model.so")
    loaded.place(copy.deepcopy(model).state_dict())
    for _ in range(2):
        y, calls = loaded(x)
        assert_close(y, model(x))
        assert_close(calls, model.calls)

    # As from a file, where a tied weight is a copy under each name.
    copies = {name: value.clone() for name, value in model.state_dict().items()}
    (tied,) = [name for name in copies if name not in loaded.argument_names]
    loaded.place(copies)
    assert_close(loaded(x)[0], model(x))
    copies[tied][-1, -1] += 1
    with pytest.raises(ValueError, match=f"no argument is named '{tied}'"):
        loaded.place(copies)


def test_a_rule_divides_a_custom_op(tmp_path):
    shapes = set()

    @torch.library.custom_op("calls_test::centre", mutates_args=())
    def centre(x: torch.Tensor) -> torch.Tensor:
        shapes.add(tuple(x.shape))
        return x - x.mean(1, keepdim=True)

    centre.register_fake(torch.empty_like)
    model, x = Function(lambda x: centre(x) * 2), torch.randn(6, 4)
    with pytest.warns(UserWarning, match="centre"):
        program = strew.compile(
            model, x, mesh=MESH, placements={"x": "shard(0)"}, rules={centre: "bD->bD"}
        )
    assert_close(program(x), 2 * (x - x.mean(1, keepdim=True)))
    assert shapes == {(3, 4)}
    with pytest.raises(strew.Error, match=r"library cannot call PyTorch.*centre"):
        program.save(tmp_path / "model.so")
    with pytest.raises(ValueError, match="center"):
        strew.compile(model, x, rules={"calls_test::center": "bD->bD"})


def test_programs_of_one_context_share_a_modules_weights():
    model, placements = torch.nn.Linear(6, 4, bias=False), {"weight": "shard(1)"}
    inputs, context = (torch.randn(5, 6), torch.randn(1, 6)), strew.Context()
    programs = [
        strew.compile(model, x, mesh={"tp": 2}, placements=placements, context=context)
        for x in inputs
    ]
    for _ in range(2):
        for program, x in zip(programs, inputs, strict=True):
            np.testing.assert_allclose(program(x), model(x).detach(), atol=1e-5)
        first, second = (each.placed["weight"].pieces[1] for each in programs)
        assert np.shares_memory(first, second)
        model.weight.data.add_(1)


def test_weights_that_trade_their_names():
    model, x = torch.nn.Linear(1, 1), torch.full((2, 1), 3.0)
    model.weight, model.bias = map(torch.nn.Parameter, torch.tensor([[[2.0]], [[5.0]]]))
    program = strew.compile(model, x, mesh=MESH)
    program(x)
    weight, bias = model.weight, model.bias
    del model.weight, model.bias
    model.bias, model.weight = weight, bias
    assert program(x).tolist() == model(x).tolist() == [[17.0]] * 2
