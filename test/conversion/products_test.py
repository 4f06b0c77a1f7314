"""Contractions and convolutions against NumPy."""

import sys

import numpy as np
import pytest
from harness import check, count, draw, generic, tensor

SIZES = {"a": 2, "b": 3, "m": 5, "p": 4, "n": 7, "q": 2, "k": 6, "l": 3, "z": 0, "u": 1}


def einsum(equation, element="f32", result=None, dynamic=""):
    """The program and its inputs."""
    *operands, output = equation.replace("->", ",").split(",")
    shapes = [
        ["?" if letter in dynamic else SIZES[letter] for letter in each]
        for each in [*operands, output]
    ]
    x, y, z = (
        tensor(shapes[0], element),
        tensor(shapes[1], element),
        tensor(shapes[2], result or element),
    )
    program = f"""func.func @main(%x: {x}, %y: {y}) -> {z} {{
      %z = strew.einsum "{equation}" %x, %y : ({x}, {y}) -> {z}
      return %z : {z}
    }}"""
    return program, [
        draw(*map(SIZES.get, each), element=element, seed=seed)
        for seed, each in enumerate(operands)
    ]


@pytest.mark.parametrize(
    ("equation", "products", "copies"),
    [
        ("mk,kn->mn", 1, 0),
        ("km,nk->nm", 1, 0),
        ("mk,k->m", 1, 0),
        ("k,kn->n", 1, 0),
        ("abmk,abkn->abmn", 1, 0),
        ("ambk,bank->mban", 1, 0),
        ("mpk,knq->mpnq", 1, 0),
        ("mpk,knq->pnmq", 1, 0),
        ("mkl,kln->mn", 1, 0),
        ("mkl,lkn->mn", 1, 1),
        ("mkb,bkn->bmn", 1, 1),
        ("bmk,bkn->mnb", 1, 1),
        ("mkb,knb->mnb", 1, 3),
        ("umk,ukn->mnu", 1, 0),
        ("k,k->", 0, 0),
        ("m,n->mn", 0, 0),
        ("mkl,kn->mn", 0, 0),
    ],
)
def test_einsum(equation, products, copies):
    program, inputs = einsum(equation)
    check(program, inputs, np.einsum(equation, *inputs))
    assert count(program, "product", "copy") == [products, copies]


@pytest.mark.parametrize("equation", ["mz,zn->mn", "zk,kn->zn", "zmk,zkn->zmn"])
@pytest.mark.parametrize("dynamic", ["", "z"])
def test_empty(equation, dynamic):
    program, inputs = einsum(equation, dynamic=dynamic)
    check(program, inputs, np.einsum(equation, *inputs))


@pytest.mark.parametrize("equation", ["bmk,kn->bmn", "bmk,bnk->mbn", "mkl,lkn->nm"])
def test_dynamic(equation):
    program, inputs = einsum(equation, dynamic="bmk")
    done = check(program, inputs, np.einsum(equation, *inputs))
    assert done.statistics["matmul_flops"] == 2 * np.prod(
        [SIZES[letter] for letter in set(equation) & set(SIZES)]
    )


@pytest.mark.parametrize(
    ("element", "result", "tolerance"),
    [
        ("f64", "f64", 1e-14),
        ("f16", "f16", 1e-3),
        ("f16", "f32", 1e-6),
        ("bf16", "bf16", 8e-3),
        ("bf16", "f32", 1e-6),
        ("i8", "i32", 0),
        ("i64", "i64", 0),
        ("complex<f32>", "complex<f32>", 1e-6),
    ],
)
def test_element_types(element, result, tolerance):
    program, inputs = einsum("bmk,bkn->bmn", element, result)
    x, y = (each.astype(np.complex128) for each in inputs)
    check(program, inputs, x @ y, tolerance=tolerance)


@pytest.mark.parametrize("shapes", [("4096", "4096", ""), ("1x4096", "4096x2", "1x2")])
def test_bf16_sums_in_f32(shapes):
    x, y, z = (f"tensor<{shape}{'x' if shape else ''}bf16>" for shape in shapes)
    program = f"""func.func @main(%x: {x}, %y: {y}) -> {z} {{
      %z = strew.matmul %x, %y : ({x}, {y}) -> {z}
      return %z : {z}
    }}"""
    inputs = [np.ones([int(size) for size in shape.split("x")], np.float32) for shape in shapes[:2]]
    check(program, inputs, inputs[0] @ inputs[1], tolerance=0)


def test_accumulator_is_added_and_kept():
    program = """func.func @main(%x: tensor<4x4xf32>, %y: tensor<4x4xf32>) -> (tensor<4x4xf32>, tensor<4x4xf32>) {
      %c = linalg.matmul ins(%x, %y : tensor<4x4xf32>, tensor<4x4xf32>) outs(%x : tensor<4x4xf32>) -> tensor<4x4xf32>
      %d = linalg.matmul ins(%c, %y : tensor<4x4xf32>, tensor<4x4xf32>) outs(%c : tensor<4x4xf32>) -> tensor<4x4xf32>
      %e = linalg.matmul ins(%x, %x : tensor<4x4xf32>, tensor<4x4xf32>) outs(%d : tensor<4x4xf32>) -> tensor<4x4xf32>
      return %e, %c : tensor<4x4xf32>, tensor<4x4xf32>
    }"""
    x, y = draw(4, 4), draw(4, 4, seed=1)
    c = x @ y + x
    check(program, [x, y], x @ x + c @ y + c, c)


def test_views_fold_into_strides():
    program = """func.func @main(%x: tensor<3x8x10xf32>, %w: tensor<7x6xf32>) -> tensor<3x4x7xf32> {
      %s = tensor.extract_slice %x[0, 0, 2] [3, 4, 6] [1, 2, 1] : tensor<3x8x10xf32> to tensor<3x4x6xf32>
      %e = tensor.empty() : tensor<6x7xf32>
      %t = linalg.transpose ins(%w : tensor<7x6xf32>) outs(%e : tensor<6x7xf32>) permutation = [1, 0]
      %f = tensor.empty() : tensor<3x6x7xf32>
      %b = linalg.broadcast ins(%t : tensor<6x7xf32>) outs(%f : tensor<3x6x7xf32>) dimensions = [0]
      %z = arith.constant dense<0.0> : tensor<3x4x7xf32>
      %y = linalg.batch_matmul ins(%s, %b : tensor<3x4x6xf32>, tensor<3x6x7xf32>) outs(%z : tensor<3x4x7xf32>)
          -> tensor<3x4x7xf32>
      return %y : tensor<3x4x7xf32>
    }"""
    x, w = draw(3, 8, 10), draw(7, 6)
    check(program, [x, w], x[:, ::2, 2:8] @ w.T)
    assert count(program, "product", "copy", "kernel", "alloc") == [1, 0, 0, 0]


def test_convolution_and_pooling():
    program = """func.func @main(%x: tensor<2x3x9x21xf32>, %w: tensor<4x3x3x2xf32>, %bias: tensor<2x4x4x19xf32>)
        -> (tensor<2x4x4x19xf32>, tensor<2x4x2x9xf32>) {
      %y = linalg.conv_2d_nchw_fchw {strides = dense<[2, 1]> : vector<2xi64>, dilations = dense<[1, 2]> : vector<2xi64>}
          ins(%x, %w : tensor<2x3x9x21xf32>, tensor<4x3x3x2xf32>) outs(%bias : tensor<2x4x4x19xf32>)
          -> tensor<2x4x4x19xf32>
      %low = arith.constant dense<0xFF800000> : tensor<2x4x2x9xf32>
      %window = tensor.empty() : tensor<2x2xf32>
      %p = linalg.pooling_nchw_max {strides = dense<2> : vector<2xi64>, dilations = dense<1> : vector<2xi64>}
          ins(%y, %window : tensor<2x4x4x19xf32>, tensor<2x2xf32>) outs(%low : tensor<2x4x2x9xf32>)
          -> tensor<2x4x2x9xf32>
      return %y, %p : tensor<2x4x4x19xf32>, tensor<2x4x2x9xf32>
    }"""
    x, w, bias = draw(2, 3, 9, 21), draw(4, 3, 3, 2), draw(2, 4, 4, 19)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2, :, :, ::2]
    y = np.einsum("nchwij,fcij->nfhw", windows, w) + bias
    done = check(program, [x, w, bias], y, y[..., :18].reshape(2, 4, 2, 2, 9, 2).max((3, 5)))
    assert done.statistics["matmul_flops"] == 2 * y.size * 3 * 3 * 2


def attention(batch, heads, queries, keys, element="f32", dynamic=False):
    """Causal, with keys and values shared by two heads, and the heads merged afterwards."""
    s, t = ("?", "?") if dynamic else (queries, keys)
    q, k = tensor([batch, heads, 2, s, 8], element), tensor([batch, heads, t, 8], element)
    scores, row = tensor([batch, heads, 2, s, t]), tensor([batch, heads, 2, s])
    narrow, out = tensor([batch, heads, 2, s, t], element), tensor([batch, s, heads, 2, 8], element)
    sizes = ("%s, %t", "%s") if dynamic else ("", "")
    rounding = (
        "%r = arith.addf %d, %zero : f32"
        if element == "f32"
        else f"%r = arith.truncf %d : f32 to {element}"
    )
    return f"""func.func @main(%q: {q}, %k: {k}, %v: {k}) -> {out} {{
      %c2 = arith.constant 2 : index
      %c3 = arith.constant 3 : index
      %s = tensor.dim %q, %c3 : {q}
      %t = tensor.dim %k, %c2 : {k}
      %zero = arith.constant 0.0 : f32
      %low = arith.constant 0xFF800000 : f32
      %full = tensor.empty({sizes[0]}) : {scores}
      %thin = tensor.empty({sizes[0]}) : {narrow}
      %rows = tensor.empty({sizes[1]}) : {row}
      %lows = linalg.fill ins(%low : f32) outs(%rows : {row}) -> {row}
      %zeros = linalg.fill ins(%zero : f32) outs(%rows : {row}) -> {row}
      %raw = strew.einsum "bgrsd,bgtd->bgrst" %q, %k : ({q}, {k}) -> {scores}
      {
        generic(
            "%masked",
            "bgrst->bgrst",
            {"%raw": scores},
            {"%full": scores},
            '''
        %i = linalg.index 3 : index
        %j = linalg.index 4 : index
        %seen = arith.cmpi ule, %j, %i : index
        %r = arith.select %seen, %a, %low : f32
        linalg.yield %r : f32''',
        )
    }
      %top = linalg.reduce {{ arith.maximumf }} ins(%masked : {scores}) outs(%lows : {
        row
    }) dimensions = [4]
      {
        generic(
            "%exp",
            "bgrst,bgrs->bgrst",
            {"%masked": scores, "%top": row},
            {"%full": scores},
            '''
        %d = arith.subf %a, %b : f32
        %r = math.exp %d : f32
        linalg.yield %r : f32''',
        )
    }
      %sum = linalg.reduce {{ arith.addf }} ins(%exp : {scores}) outs(%zeros : {
        row
    }) dimensions = [4]
      {
        generic(
            "%p",
            "bgrst,bgrs->bgrst",
            {"%exp": scores, "%sum": row},
            {"%thin": narrow},
            f'''
        %d = arith.divf %a, %b : f32
        {rounding}
        linalg.yield %r : {element}''',
        )
    }
      %mixed = strew.einsum "bgrst,bgtd->bsgrd" %p, %v : ({narrow}, {k}) -> {out}
      return %mixed : {out}
    }}"""


def masked_attention(q, k, v):
    scores = np.einsum("bgrsd,bgtd->bgrst", q.astype(float), k.astype(float))
    weights = np.exp(np.where(np.tri(*scores.shape[-2:]), scores, -np.inf))
    return np.einsum("bgrst,bgtd->bsgrd", weights / weights.sum(-1, keepdims=True), v.astype(float))


@pytest.mark.parametrize(
    ("queries", "keys", "element", "dynamic"),
    [
        (256, 512, "f32", False),
        (211, 700, "f32", False),
        (300, 600, "bf16", False),
        (250, 500, "f32", True),
    ],
)
@pytest.mark.parametrize("threads", [1, 3])
def test_attention_never_stores_its_scores(queries, keys, element, dynamic, threads):
    q = draw(2, 2, 2, queries, 8, element=element)
    k, v = (draw(2, 2, keys, 8, element=element, seed=seed) for seed in (1, 2))
    wanted, scores = masked_attention(q, k, v), 8 * queries * keys
    program = attention(2, 2, queries, keys, element, dynamic)
    tolerance = 1e-5 if element == "f32" else 2e-2
    done = check(
        program, [q, k, v], wanted, tolerance=tolerance, flags=[f"--rank-threads={threads}"]
    )
    assert done.statistics["allocated_bytes"] < 4 * scores / 3
    assert done.statistics["matmul_flops"] == 2 * 2 * 8 * scores


@pytest.mark.parametrize("element", ["f32", "bf16"])
def test_a_masked_key_is_ignored_but_its_value_still_meets_a_zero(element):
    q = draw(2, 2, 2, 256, 8, element=element)
    k, v = (draw(2, 2, 512, 8, element=element, seed=seed) for seed in (1, 2))
    k[0, 0, 200, 1] = k[0, 1, 400, 1] = np.nan
    v[1, 0, 500, 3], v[1, 1, 100, 5] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        wanted = masked_attention(q, k, v)
    assert np.isfinite(wanted[0, :200]).all() and np.isnan(wanted[1, :100, 1, :, 5]).all()
    check(attention(2, 2, 256, 512, element, False), [q, k, v], wanted, tolerance=2e-2)


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, *sys.argv[1:]]))
