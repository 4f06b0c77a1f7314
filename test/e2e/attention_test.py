"""strew.attention against NumPy, and its memory by the report."""

import json
import os
from dataclasses import dataclass

import numpy as np
import pytest

from test.conversion.harness import RunError, call, check, draw, generic, run, tensor
from test.e2e.sharded import check_plans, kinds, main, program

HIDE = """
    %hidden = arith.constant 0xFF800000 : f32
    %masked = arith.select %isSeen, %score, %hidden : f32
    strew.score %masked : f32
"""


def attend(q, k, v, scale, change=lambda scores: scores):
    """Keys and values broadcast against the queries' leading dimensions."""
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    scores = change(scale * q @ k.swapaxes(-1, -2))
    largest = scores.max(-1, keepdims=True, initial=-1e300)
    weights = np.exp(scores - largest)
    sums = weights.sum(-1, keepdims=True)
    with np.errstate(divide="ignore"):
        return weights @ v / np.where(sums == 0, 1, sums), (largest + np.log(sums))[..., 0]


def hide(sees):
    return lambda scores: np.where(sees, scores, -np.inf)


def attention(inputs: dict[str, str], loops: str, region: str, attributes: str = "") -> str:
    """%y and %lse from %q, %k and %v. `inputs` has each name's loops, as letters of `loops`."""
    maps = ", ".join(
        f"affine_map<({', '.join(loops)}) -> ({', '.join(at)})>" for at in inputs.values()
    )
    given = f"with ({', '.join('%' + name for name in inputs)}) at [{maps}]" if inputs else ""
    types = ", ".join("!" + name for name in ["q", "k", "v", *inputs])
    return f"""
    %y, %lse = strew.attention %q, %k, %v scale 0.5 {given} {attributes}
        : ({types}) -> (!y, !lse) {{
    {region}
    }}"""


@dataclass
class Layer:
    """As transformers writes it: one mask of queries by keys, and keys repeated for every head.

    Queries are the last positions. They see a window of keys of their own segment, padding aside.
    """

    queries: int
    keys: int
    window: int
    element: str = "f32"
    is_dynamic: bool = False
    batch: int = 2
    groups: int = 3
    features: int = 8

    def text(self, mesh: str = "tp = 1", q: str = "", kv: str = "") -> str:
        b, g, d, e = self.batch, self.groups, self.features, self.element
        i, j = ("?", "?") if self.is_dynamic else (self.queries, self.keys)

        def sizes(names: str) -> str:
            return f"({names})" if self.is_dynamic else "()"

        def repeat(name: str) -> str:
            return f"""
            %{name}_room = tensor.empty{sizes("%keys")} : !wide
            %{name}_wide = linalg.broadcast ins(%{name}0 : !{name}0) outs(%{name}_room : !wide)
                dimensions = [2]
            %{name} = tensor.collapse_shape %{name}_wide [[0], [1, 2], [3], [4]] : !wide into !{name}
            """

        mask = generic(
            "%mask",
            "bj,bi,bj->bij",
            {
                "%present": tensor([b, j], "i1"),
                "%own": tensor([b, i], "i32"),
                "%segments": tensor([b, j], "i32"),
            },
            {"%mask_room": tensor([b, i, j], "i1")},
            f"""
            %row = linalg.index 1 : index
            %i = arith.addi %row, %past : index
            %j = linalg.index 2 : index
            %window = arith.constant {self.window} : index
            %first = arith.subi %i, %window : index
            %isEarlier = arith.cmpi sle, %j, %i : index
            %isNear = arith.cmpi sgt, %j, %first : index
            %isOwn = arith.cmpi eq, %b, %c : i32
            %both = arith.andi %isEarlier, %isNear : i1
            %three = arith.andi %both, %isOwn : i1
            %all = arith.andi %three, %a : i1
            linalg.yield %all : i1""",
        )
        body = f"""
        %two = arith.constant 2 : index
        %queries = tensor.dim %q, %two : !q
        %keys = tensor.dim %k0, %two : !k0
        %past = arith.subi %keys, %queries : index
        %mask_room = tensor.empty{sizes("%queries, %keys")} : !mask
        {mask} {repeat("k")} {repeat("v")}
        {attention({"mask": "bij"}, "bhij", "^bb0(%score: f32, %isSeen: i1):" + HIDE)}
        """
        heads, shared = f"{b}x{2 * g}x{i}", f"{b}x{g}x{j}x{d}x{e}" + f" @ {kv}" * bool(kv)
        arguments = [f"q: {heads}x{d}x{e}" + f" @ {q}" * bool(q), f"k0: {shared}", f"v0: {shared}"]
        arguments += [f"present: {b}x{j}xi1", f"own: {b}x{i}xi32", f"segments: {b}x{j}xi32"]
        repeated = f"{b}x{2 * g}x{j}x{d}x{e}"
        return program(
            mesh,
            arguments,
            [f"y: {heads}x{d}x{e}", f"lse: {heads}xf32"],
            body,
            mask=f"{b}x{i}x{j}xi1",
            wide=f"{b}x{g}x2x{j}x{d}x{e}",
            k=repeated,
            v=repeated,
        )

    def case(self) -> tuple:
        """The inputs, and then the results."""
        q = draw(self.batch, 2 * self.groups, self.queries, self.features, element=self.element)
        k, v = (
            draw(self.batch, self.groups, self.keys, self.features, element=self.element, seed=seed)
            for seed in (1, 2)
        )
        j = np.arange(self.keys)
        i = j[self.keys - self.queries :, None]
        # The first sequence starts with so much padding that some of its rows see nothing.
        present = np.stack([j >= self.keys // 2, j % 5 != 3])[: self.batch]
        segments = np.stack([0 * j, j // 4 % 2])[: self.batch].astype(np.int32)
        own = np.ascontiguousarray(segments[:, i[:, 0]])
        sees = (
            (j <= i)
            & (j > i - self.window)
            & present[:, None]
            & (own[..., None] == segments[:, None])
        )
        wanted = attend(q, k.repeat(2, 1), v.repeat(2, 1), 0.5, hide(sees[:, None]))
        return [q, k, v, present, own, segments], *wanted


@pytest.mark.parametrize(
    ("mesh", "q", "kv"),
    [
        ("tp = 2", "shard(1, unit = 2)", "shard(1)"),
        ("dp = 3, cp = 2", "shard(0), shard(2)", "shard(0), shard(2)"),
    ],
)
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_masks_and_repeated_keys(mesh, q, kv, is_dynamic):
    layer = Layer(queries=7, keys=11, window=6, is_dynamic=is_dynamic)
    check_plans(layer.text(mesh, q, kv), *layer.case())


@pytest.mark.parametrize(("element", "tolerance"), [("bf16", 8e-3), ("f16", 1e-3)])
def test_16_bit_types_have_scores_in_f32(element, tolerance):
    layer = Layer(queries=5, keys=70, window=64, element=element)
    inputs, y, lse = layer.case()
    done = check(layer.text("cp = 3", kv="shard(2)"), inputs, y, lse, tolerance=tolerance)
    np.testing.assert_allclose(done.results[1], lse, atol=1e-5)


@pytest.mark.parametrize(("queries", "is_dynamic"), [(515, False), (515, True), (0, True)])
def test_several_tiles_or_none(queries, is_dynamic):
    layer = Layer(queries, keys=530, window=400, is_dynamic=is_dynamic, batch=1, groups=1)
    done = check(layer.text(), *layer.case())
    assert done.statistics["matmul_flops"] == 2 * (2 * queries * 530) * (8 + 8)


@pytest.mark.parametrize("loop", "bgijx")
def test_each_loop_divided_unevenly(loop):
    """Each loop has 5 steps, so the last of 4 ranks gets none. No tensor has the loop x."""
    loops = {
        "q": "bgid",
        "k": "bjd",
        "v": "bje",
        "first": "ib",
        "places": "j",
        "y": "bgie",
        "lse": "bgi",
    }
    lying = [
        f"#strew.sharding<@mesh, [{f'shard({at.index(loop)})' if loop in at else 'replicate'}]>"
        for at in loops.values()
    ]
    if loop == "j":
        lying[-2] = "#strew.sharding<@mesh, [partial(sum)]>"
    strategy = (
        f"{{strew.operand_shardings = [{', '.join(lying[:-2])}],"
        f" strew.result_shardings = [{', '.join(lying[-2:])}]}}"
    )
    region = f"""^bb0(%given: f32, %least: i32, %place: i32):
        %cap = arith.constant 3.0 : f32
        %small = arith.divf %given, %cap : f32
        %bounded = math.tanh %small : f32
        %score = arith.mulf %bounded, %cap : f32
        %isSeen = arith.cmpi sge, %place, %least : i32 {HIDE}"""
    text = program(
        "tp = 4",
        ["q: 5x5x5x4xf32", "k: 5x5x4xf32", "v: 5x5x3xf32", "first: 5x5xi32", "places: 5xi32"],
        ["y: 5x5x5x3xf32", "lse: 5x5x5xf32"],
        attention({"first": "ib", "places": "j"}, "bgij", region, strategy),
    )
    q, k, v = draw(5, 5, 5, 4), draw(5, 5, 4), draw(5, 5, 3)
    first, places = draw(5, 5, element="i32") + 2, np.arange(5, dtype=np.int32)
    mask = hide(places >= first.T[:, None, :, None])
    y, lse = attend(q, k[:, None], v[:, None], 0.5, lambda scores: mask(3 * np.tanh(scores / 3)))
    assert np.isinf(lse).any()
    check(text, [q, k, v, first, places], y, lse)


def test_decoding_leaves_a_divided_cache_where_it_lies():
    layer = Layer(queries=1, keys=64, window=64)
    done = check_plans(layer.text("cp = 2", "replicate", "shard(2)"), *layer.case())
    assert "all_gather" in kinds(done)
    assert all(each["bytes"] <= 2 * 6 * 8 * 4 for each in done.statistics["collectives"])


def test_a_bias_that_absorbs_the_scores_weighs_all_keys_alike():
    region = """^bb0(%score: f32, %shift: f32):
        %biased = arith.addf %score, %shift : f32
        strew.score %biased : f32"""
    arguments = ["q: 2x4xf32", "k: 7x4xf32 @ shard(0)", "v: 7x4xf32 @ shard(0)", "bias: 2xf32"]
    text = program(
        "cp = 2", arguments, ["y: 2x4xf32"], attention({"bias": "i"}, "ij", region), lse="2xf32"
    )
    q, k, v = draw(2, 4), draw(7, 4), draw(7, 4, seed=1)
    wanted = np.stack([attend(q, k, v, 0.5)[0][0], v.mean(0)])
    check_plans(text, [q, k, v, np.float32([0, -1e30])], wanted)


def test_f64_with_any_number_of_keys():
    arguments = ["q: 3x4xf64", "k: ?x4xf64 @ shard(0)", "v: ?x2xf64 @ shard(0)"]
    body = attention({}, "ij", "^bb0(%score: f64): strew.score %score : f64")
    text = program("cp = 2", arguments, ["y: 3x2xf64", "lse: 3xf64"], body)
    for keys in (0, 9):
        q, k, v = (draw(*shape, element="f64") for shape in [(3, 4), (keys, 4), (keys, 2)])
        check(text, [300 * q, k, v], *attend(300 * q, k, v, 0.5), tolerance=1e-12)


@pytest.mark.parametrize("flag", ["--check", "--auto"])
def test_under_the_tools_flags(flag):
    layer = Layer(queries=7, keys=11, window=6)
    check(layer.text("tp = 2", "shard(2)", "shard(2)"), *layer.case(), flags=[flag])


def test_check_allows_for_16_bit_terms_that_cancel():
    """Each rank rounds the mean of its own values. The mean of all is exactly 0."""
    arguments = ["q: 2x4xf16", "k: 5x4xf16 @ shard(0)", "v: 5x1xf16 @ shard(0)"]
    body = attention({}, "ij", "^bb0(%score: f32): strew.score %score : f32")
    text = program("cp = 2", arguments, ["y: 2x1xf16 @ partial(sum)"], body, lse="2xf32")
    inputs = [
        np.zeros((2, 4), np.float16),
        draw(5, 4, element="f16"),
        np.float16([[1, 0, 0, -1, 0]]).T,
    ]
    (y,) = run(text, inputs, flags=["--check"]).results
    assert 0 < np.abs(y).max() < 1e-3


def test_nan_reaches_only_the_rows_that_see_it():
    layer = Layer(queries=11, keys=11, window=3)
    (q, k, v, *masks), y, lse = layer.case()
    k[0, 0, 7] = y[0, :2, 7:10] = lse[0, :2, 7:10] = np.nan
    check_plans(layer.text("cp = 2", kv="shard(2)"), [q, k, v, *masks], y, lse)


def test_a_folded_mask_must_still_fit():
    layer = Layer(queries=7, keys=11, window=6, is_dynamic=True)
    inputs = layer.case()[0]
    inputs[3] = inputs[3][:, :9].copy()
    with pytest.raises(RunError, match=r"sizes of the operands of .* must agree"):
        run(layer.text(), inputs, 2)


@pytest.mark.parametrize("element", ["f32", "bf16"])
def test_memory_is_linear_in_the_length(element, tmp_path):
    def peak(length: int) -> int:
        layer = Layer(length, length, window=4096, element=element, features=64)
        (tmp_path / "layer.mlir").write_text(layer.text("tp = 3", "shard(1)", "shard(1)"))
        flags = [*os.environ.get("STREW_FLAGS", "").split(), f"--report={tmp_path}/report.json"]
        done = call("strew-compile", tmp_path / "layer.mlir", *flags, "--emit=spmd", "-o", "-")
        assert done.returncode == 0, done.stderr
        report = json.loads((tmp_path / "report.json").read_text())
        assert report["matmul_flops"] == 2 * (2 * 2 * length**2) * (64 + 64)
        return report["peak_bytes"]

    assert peak(16384) <= 16 * peak(1024)


if __name__ == "__main__":
    main(__file__)
