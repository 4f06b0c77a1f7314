"""PyTorch runs the ops that strew does not compile."""

import pytest
import strew
import torch
from torch_compare import assert_same, divided

pytestmark = pytest.mark.filterwarnings("ignore:.*not compiled")
shapes_seen = []


@torch.library.custom_op("tests::center", mutates_args=())
def center(x: torch.Tensor, scale: int) -> torch.Tensor:
    shapes_seen.append(tuple(x.shape))
    return (x - x.mean(-1, keepdim=True)) * scale


@torch.library.custom_op("tests::double", mutates_args=["x"])
def double(x: torch.Tensor) -> None:
    x.mul_(2)


center.register_fake(lambda x, scale: torch.empty_like(x))


def test_the_report_and_a_warning_name_them():
    def function(x):
        return torch.fft.rfft(x + 1).abs(), torch.linalg.svdvals(x)

    x, line = torch.randn(4, 6), function.__code__.co_firstlineno + 1
    with pytest.warns(UserWarning, match=r"aten\._fft_r2c"):
        program = divided(function, x)
    listed = program.report["framework_ops"]
    assert [each["op"] for each in listed] == ["aten._fft_r2c.default", "aten._linalg_svd.default"]
    assert {each["location"] for each in listed} == {f"{__file__}:{line}"}
    assert_same(program(x), function(x))


@pytest.mark.parametrize(("rules", "seen"), [({}, [(4, 6)]), ({center: "bD->bD"}, [(2, 6)] * 2)])
def test_a_rule_divides_a_custom_op(rules, seen):
    x = torch.randn(4, 6).bfloat16()
    expected = center(x, 2)
    shapes_seen.clear()
    assert_same(divided(lambda x: center(x, 2), x, rules=rules)(x), expected)
    assert shapes_seen == seen


def test_a_custom_op_may_change_its_operand():
    def function(x):
        double((y := x + 1)[1:])
        return y

    x = torch.randn(4, 6)
    assert_same(divided(function, x)(x), function(x))


def test_sizes_may_be_symbolic():
    def function(x):
        return torch.fft.rfft(x), center(x, x.shape[1])

    dynamic = {"inputs": ({1: torch.export.Dim("n")},)}
    x = torch.randn(4, 9)
    assert_same(divided(function, torch.randn(4, 6), dynamic_shapes=dynamic)(x), function(x))


def test_all_ranks_get_the_numbers_that_pytorch_would_draw():
    def function(x):
        return torch.dropout(x, 0.5, train=True) + torch.randn(4, 6)

    x = torch.ones(4, 6)
    program = divided(function, x, ranks=3)
    torch.manual_seed(1)
    actual = [program(x) for _ in range(3)]
    torch.manual_seed(1)
    assert_same(actual, [function(x) for _ in range(3)])


def test_bytes_are_resized_to_the_bit():
    def function(x):
        return torch.nn.functional.interpolate(x, 13, mode="bilinear")

    x = torch.randint(256, (2, 3, 8, 8), dtype=torch.uint8)
    assert_same(divided(function, x)(x), function(x))


def test_pytorchs_error_fails_the_call():
    program = divided(torch.linalg.inv, torch.eye(4))
    with pytest.raises(strew.Error) as caught:
        program(torch.zeros(4, 4))
    assert "singular" in str(caught.value.__cause__)
    assert_same(program(torch.eye(4)), torch.eye(4))


def test_they_are_refused_where_pytorch_cannot_be_called(tmp_path):
    x = torch.randn(4, 6)
    with pytest.raises(strew.Error, match="_fft_r2c"):
        divided(torch.fft.rfft, x, target="cuda:sm_90")
    with pytest.raises(strew.Error, match="_fft_r2c"):
        divided(torch.fft.rfft, x).save(tmp_path / "model.so")
