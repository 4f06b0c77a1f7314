"""Rings, buckets and the loss in chunks give NumPy's results."""

import numpy as np
import pytest

from test.conversion.harness import check
from test.e2e.sharded import check_on, kinds, main, program, reduce

# Products take about as long as their operands are on the wire, and nothing else takes any time.
RINGS = {
    "device": "gpu",
    "flops": 2e4,
    "memory_bandwidth": 1e15,
    "link_bandwidth": 1e4,
    "link_latency": 0,
}
LATENCY = {"flops": 1e15, "memory_bandwidth": 1e15, "link_bandwidth": 1e6, "link_latency": 1}
MESHES = [("x = 2", "{}"), ("x = 3", "{}"), ("x = 2, y = 3", "{0}, {0}")]


def normal(*shapes):
    numbers = np.random.default_rng(0)
    return [numbers.normal(size=shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize(("mesh", "placed"), MESHES)
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_a_gather_before_a_product(mesh, placed, dim):
    cut, whole = placed.format(f"shard({dim})"), placed.format("replicate")
    body = f"""
    %all = strew.redistribute %x to <@mesh, [{whole}]> : !x
    %y = strew.einsum "abc,cd->abd" %all, %w {{strew.operand_shardings = [#w, #w],
        strew.result_shardings = [#w]}} : (!x, !w) -> !y
    %z = arith.addf %all, %all {{strew.sharding = #w}} : !x
    """.replace("#w", f"#strew.sharding<@mesh, [{whole}]>")
    text = program(
        mesh, [f"x: 6x12x18xf32 @ {cut}", "w: 18x5xf32"], ["y: 6x12x5xf32", "z: 6x12x18xf32"], body
    )
    x, w = normal((6, 12, 18), (18, 5))
    assert set(kinds(check_on(RINGS, text, [x, w], x @ w, x + x, tolerance=1e-4))) == {"exchange"}


@pytest.mark.parametrize(("mesh", "placed"), MESHES)
@pytest.mark.parametrize(
    ("dim", "product"),
    [
        (0, "strew.matmul %x, %w : (!x, !w) -> !y"),
        (1, "linalg.matmul ins(%x, %w : !x, !w) outs(%zeros : !y) -> !y"),
    ],
)
def test_a_reduce_scatter_after_a_product(mesh, placed, dim, product):
    cut = [placed.format(f"shard({each})") for each in (1, 0, dim)]
    arguments = [f"x: 12x60xf32 @ {cut[0]}", f"w: 60x18xf32 @ {cut[1]}"]
    body = f"""
    %zeros = arith.constant dense<0.0> : !y
    %p = {product}
    %y = strew.redistribute %p to <@mesh, [{cut[2]}]> : !y
    """
    x, w = normal((12, 60), (60, 18))
    text = program(mesh, arguments, [f"y: 12x18xf32 @ {cut[2]}"], body)
    assert set(kinds(check_on(RINGS, text, [x, w], x @ w, tolerance=1e-4))) == {"exchange"}


@pytest.mark.parametrize("ranks", [2, 3])
def test_attention_and_its_gradient_over_sharded_keys(ranks):
    mask = """scale 1.0 with (%i, %j) at [affine_map<(h, i, j) -> (i)>, affine_map<(h, i, j) -> (j)>]
        : ({}, !i, !j) -> ({}) {{
    ^bb0(%score: f32, %row: i64, %column: i64):
      %hidden = arith.constant 0xFF800000 : f32
      %sees = arith.cmpi slt, %column, %row : i64
      %masked = arith.select %sees, %score, %hidden : f32
      strew.score %masked : f32
    }}"""
    body = f"""
    %k1 = strew.redistribute %k to <@mesh, [replicate]> : !k
    %v1 = strew.redistribute %v to <@mesh, [replicate]> : !v
    %y, %lse = strew.attention %q, %k1, %v1 {mask.format("!q, !k, !v", "!q, !lse")}
    %late:3 = strew.barrier %k, %v, %y : !k, !v, !y
    %k2 = strew.redistribute %late#0 to <@mesh, [replicate]> : !k
    %v2 = strew.redistribute %late#1 to <@mesh, [replicate]> : !v
    %dq, %dk, %dv = strew.attention_grad %q, %k2, %v2 gave %late#2, %lse from %dy
        {mask.format("!q, !k, !v, !q, !lse, !q", "!q, !k, !v")}
    """
    tensors = [
        f"{name}: 1x12x4xf32 @ shard(1)" for name in ("q", "k", "v", "dy", "y", "dq", "dk", "dv")
    ]
    arguments = [*tensors[:4], "i: 12xi64 @ shard(0)", "j: 12xi64 @ replicate"]
    text = program(f"cp = {ranks}", arguments, tensors[4:], body, lse="1x12xf32")
    q, k, v, dy = normal(*[(1, 12, 4)] * 4)
    # The first query sees nothing.
    weights = np.exp(q @ k.mT) * np.tri(12, k=-1)
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-30)
    y = weights @ v
    ds = weights * (dy @ v.mT - (y * dy).sum(-1, keepdims=True))
    inputs, wanted = [q, k, v, dy, *[np.arange(12)] * 2], [y, ds @ k, ds.mT @ q, weights.mT @ dy]
    done = check_on(RINGS, text, inputs, *wanted, tolerance=1e-4)
    assert kinds(done).count("exchange") == 4 * (ranks - 1) and "all_gather" not in kinds(done)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize(("mesh", "placed"), MESHES)
@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        ("all_gather", "shard({})", "replicate"),
        ("all_reduce", "partial(sum)", "replicate"),
        ("reduce_scatter", "partial(sum)", "shard({})"),
    ],
)
def test_a_bucket(device, mesh, placed, kind, before, after):
    shapes = [(6,), (5, 12), (2, 6, 3), (18, 2)]
    arguments, results, body = [], [], ""
    for i, (shape, dim) in enumerate(zip(shapes, [0, 1, 1, 0], strict=True)):
        type_ = "x".join(map(str, shape)) + "xf32"
        arguments.append(f"x{i}: {type_} @ {placed.format(before.format(dim))}")
        results.append(f"y{i}: {type_} @ {placed.format(after.format(dim))}")
        body += f"%m{i} = strew.redistribute %x{i} to <@mesh, [{placed.format(after.format(dim))}]> : !x{i}\n"
        body += f"%y{i} = math.absf %m{i} : !x{i}\n"
    inputs = normal(*shapes)
    text = program(mesh, arguments, results, body)
    done = check_on(LATENCY | {"device": device}, text, inputs, *map(np.abs, inputs))
    assert kinds(done) == [kind]


@pytest.mark.parametrize("rows", ["64", "67", "?"])
@pytest.mark.parametrize("placed", [("shard(0)", "replicate"), ("replicate", "shard(1)")])
def test_the_loss_in_chunks(rows, placed):
    def by_rows(result, inputs, lines):
        maps = ", ".join(f"affine_map<(r, v) -> ({x})>" for x in ("r, v", "r", "r, v"))
        return f"""
        %{result} = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel", "parallel"]}}
            ins({inputs} : !z, !sums) outs(%z : !z) {{
        ^bb0(%a: f32, %b: f32, %c: f32):
          {lines}
          linalg.yield %r : f32
        }} -> !z"""

    body = f"""
    %z = strew.matmul %h, %w : (!h, !w) -> !z
    %e = math.exp %z : !z
    %sums = linalg.reduce {{ arith.addf }} ins(%e : !z) outs(%zeros : !sums) dimensions = [1]
    {by_rows("p", "%e, %sums", "%r = arith.divf %a, %b : f32")}
    %dh = strew.einsum "rv,dv->rd" %p, %w : (!z, !w) -> !h
    %dw = strew.einsum "rd,rv->dv" %h, %p : (!h, !z) -> !w
    {reduce("db", "p", [0])}
    """
    ofs = [f"{rows}x4xf32 @ {placed[0]}", f"4x501xf32 @ {placed[1]}", f"{rows}xf32 @ {placed[0]}"]
    text = program(
        "x = 2",
        [f"{name}: {type_}" for name, type_ in zip(["h", "w", "zeros"], ofs, strict=True)],
        [f"dh: {ofs[0]}", f"dw: {ofs[1]}", f"sums: {ofs[2]}", "db: 501xf32"],
        body,
        z=f"{rows}x501xf32",
        p=f"{rows}x501xf32",
    )
    count = 5 if rows == "?" else int(rows)
    h, w = normal((count, 4), (4, 501))
    e = np.exp(h @ w)
    p = e / e.sum(1, keepdims=True)
    inputs, wanted = [h, w, np.zeros(count, np.float32)], [p @ w.T, h.T @ p, e.sum(1), p.sum(0)]
    done = check(
        text, inputs, *wanted, tolerance=1e-4, flags=["--recompute=full", "--hardware=cpu"]
    )
    assert rows == "?" or done.statistics["allocated_bytes"] < p.nbytes / 2


if __name__ == "__main__":
    main(__file__)
