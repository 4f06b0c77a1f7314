"""Every layout and type of matrix product, on one rank."""

import itertools

import numpy as np

from programs.kernels import TOLERANCE
from programs.program import case


@case("f16", "bf16", "f32", "f64", "complex<f32>", "complex<f64>")
def matrix_layouts(p, element):
    p.tolerance = TOLERANCE.get(element, p.tolerance)
    for a, b, c in itertools.product([(1, 0), (0, 1)], repeat=3):
        left, right = p.input((5, 24), element, order=a), p.input((24, 9), element, order=b)
        p.output(p.einsum("mk,kn->mn", left, right), order=c)


@case("f16", "bf16")
def wide_results(p, element):
    p.output(p.einsum("mk,kn->mn", p.input((16, 40), element), p.input((40, 8), element), "f32"))


@case()
def batch_layouts(p):
    """Among them, results whose batches interleave, and those that cuBLAS cannot write."""
    for order in itertools.permutations(range(3)):
        left, right = p.input((3, 5, 7), order=order), p.input((3, 7, 4), order=order[::-1])
        p.output(p.einsum("bmk,bkn->bmn", left, right), order=order)


@case()
def broadcast_batches(p):
    p.output(p.einsum("amk,bkn->abmn", p.input((2, 5, 7)), p.input((3, 7, 4))))
    p.output(p.einsum("mk,bkn->bmn", p.input((5, 7)), p.input((3, 7, 4))))
    p.output(p.einsum("bsghd,btgd->bghst", p.input((2, 6, 2, 3, 8)), p.input((2, 5, 2, 8))))


@case()
def thin_products(p):
    for spec, left, right in [
        ("k,k->", (30,), (30,)),
        ("mk,k->m", (5, 30), (30,)),
        ("k,kn->n", (30,), (30, 5)),
        ("m,n->mn", (6,), (5,)),
        ("mk,kn->mn", (1, 6), (6, 1)),
        ("mk,kn->mn", (4, 0), (0, 3)),
        ("mk,kn->mn", (0, 4), (4, 3)),
    ]:
        p.output(p.einsum(spec, p.input(left), p.input(right)))


@case()
def accumulated_products(p):
    body = "%m = arith.mulf %a, %b : f32; %r = arith.addf %m, %out : f32"
    for depth in 12, 0:
        a, b = p.input((2, 5, depth), dynamic=(2,)), p.input((2, depth, 7), dynamic=(1,))
        c = p.input((2, 5, 7))
        p.output(p.generic("bmk,bkn->bmn", [a, b], body, a.value @ b.value + c.value, init=c))
        p.output(p.generic("bmk,bkn->bmn", [a, b], body, a.value @ b.value, init="0.0"))


@case("f16", "bf16", "f32", "f64")
def biases(p, element):
    """Added after the product and before it. cublasLt may decline odd sizes, and gets no k of 0."""
    p.tolerance = TOLERANCE.get(element, p.tolerance)
    added = "%m = arith.mulf %a, %b : {E}; %r = arith.addf %m, %out : {E}"
    for rows, depth, width, order in (
        (5, 24, 16, None),
        (3, 8, 7, (0, 1)),
        (1, 8, 6, (0, 1)),
        (3, 0, 4, None),
    ):
        x, bias = (
            p.input((2, rows, depth), element, dynamic=(2,) * (depth == 0)),
            p.input((width,), element),
        )
        w = p.input((depth, width), element, order=order, dynamic=(0,) * (depth == 0))
        y = p.generic("bmk,kn->bmn", [x, w], added, x.value @ w.value, init="0.0")
        p.output(
            p.generic("n,bmn->bmn", [bias, y], "%r = arith.addf %a, %b : {E}", y.value + bias.value)
        )
        start = p.op("tensor.empty() : {T}", element, y.value)
        text = f"linalg.broadcast ins({bias.name} : {bias.type}) outs({start.name} : {{T}}) dimensions = [0, 1]"
        start = p.op(text, element, y.value)
        x = p.generic("bmk->bmk", [x], "%r = arith.negf %a : {E}", -x.value)
        p.output(p.generic("bmk,kn->bmn", [x, w], added, bias.value - y.value, init=start))


@case("f16", "bf16", "f32")
def epilogues(p, element):
    """An odd width has no algorithm on the simulated device, and so takes the other route."""
    p.tolerance = TOLERANCE.get(element, p.tolerance)
    relu = "%z = arith.constant 0.0 : {E}; %r = arith.maxnumf %s, %z : {E}"
    gelu = """%k = arith.constant 0.044715 : {E}; %root = arith.constant 0.7978845608 : {E}
        %half = arith.constant 0.5 : {E}; %one = arith.constant 1.0 : {E}
        %s2 = arith.mulf %s, %s : {E}; %s3 = arith.mulf %s2, %s : {E}; %t = arith.mulf %s3, %k : {E}
        %u = arith.addf %s, %t : {E}; %v = arith.mulf %u, %root : {E}; %w = math.tanh %v : {E}
        %gate = arith.addf %w, %one : {E}; %h = arith.mulf %s, %half : {E}
        %r = arith.mulf %h, %gate : {E}"""
    for width in 16, 7:

        def product(width=width):
            return p.einsum("mk,kn->mn", p.input((5, 8), element), p.input((8, width), element))

        bias, rest = p.input((width,), element), p.input((5, width), element)
        y = product()
        p.output(
            p.generic("mn,mn->mn", [y, rest], "%r = arith.addf %a, %b : {E}", y.value + rest.value)
        )
        y, added = product(), "%s = arith.addf %a, %b : {E}; "
        body = added + "%r = arith.addf %s, %c : {E}"
        p.output(p.generic("mn,n,mn->mn", [y, bias, rest], body, y.value + bias.value + rest.value))
        y = product()
        p.output(
            p.generic("mn,n->mn", [y, bias], added + relu, np.maximum(y.value + bias.value, 0))
        )
        y = product()
        s = y.value + bias.value
        value = s / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (s + 0.044715 * s**3)))
        p.output(p.generic("mn,n->mn", [y, bias], added + gelu, value))


@case()
def biases_that_stay_apart(p):
    """The product is needed too; the bias runs down columns. Then one row, whose bias is fused."""
    body = "%r = arith.addf %a, %b : f32"
    y, bias = p.einsum("mk,kn->mn", p.input((6, 8)), p.input((8, 6))), p.input((6,))
    p.output(p.generic("mn,n->mn", [y, bias], body, y.value + bias.value))
    p.output(p.generic("mn->nm", [y], "%r = arith.negf %a : f32", -y.value.T))
    y = p.einsum("mk,kn->mn", p.input((6, 8)), p.input((8, 6)))
    p.output(p.generic("mn,m->mn", [y, bias], body, y.value + bias.value[:, None]))
    y = p.einsum("k,kn->n", p.input((8,)), p.input((8, 6)))
    p.output(p.generic("n,n->n", [y, bias], body, y.value + bias.value))


@case()
def a_misaligned_bias(p):
    y, whole = p.einsum("mk,kn->mn", p.input((8, 8)), p.input((8, 8))), p.input((9,))
    text = f"tensor.extract_slice {whole.name}[1] [8] [1] : {whole.type} to {{T}}"
    bias = p.op(text, "f32", whole.value[1:])
    p.output(p.generic("mn,n->mn", [y, bias], "%r = arith.addf %a, %b : f32", y.value + bias.value))


@case()
def integer_products(p):
    a, b = p.input((5, 70), "i32"), p.input((70, 40), "i32")
    p.output(p.einsum("mk,kn->mn", a, b))


@case(tolerance=5e-3)
def tf32_products(p):
    p.flags.append("--tf32")
    p.output(p.einsum("mk,kn->mn", p.input((32, 64)), p.input((64, 16))))


@case(tolerance=2e-2)
def merged_products(p):
    """Of both layouts of weights. One is used again, as by a backward pass."""
    x = p.input((2, 5, 16), "bf16")
    for spec, shape_of in ("bmk,nk->bmn", lambda n: (n, 16)), ("bmk,kn->bmn", lambda n: (16, n)):
        for width in 24, 8, 3:
            wide = p.input(shape_of(width))
            w = p.generic(
                "ab->ab", [wide], "%r = arith.truncf %a : f32 to bf16", wide.value, "bf16"
            )
            y = p.einsum(spec, x, w)
            p.output(y)
        p.output(p.einsum(f"bmn,{spec[4:6]}->bmk", y, w))
