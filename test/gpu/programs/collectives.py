"""Every way in which a collective reaches NCCL."""

import numpy as np

from programs.kernels import TOLERANCE, softmax, total
from programs.program import case


@case("i8", "i16", "f32", "f64", "complex<f64>", x=1)
def packing(p, element):
    """The kernels that pack messages, as a local copy, so that one GPU can check them."""
    p.is_local = True
    a, b = p.input((6, 5, 3), element), p.input((6, 5, 4), element)
    text = f"strew.exchange {a.name}, {b.name} over [] from <@mesh, [replicate]> "
    text += "to <@mesh, [replicate]> shape 6x5x7 sources(6x5x3 at [0, 0, 0], 6x5x4 at [0, 0, 3]) "
    text += f": ({a.type}, {b.type}) -> {{T}}"
    p.output(p.op(text, element, np.concatenate([a.value, b.value], 2)))


@case(2, 4, 8)
def moves(p, ranks):
    """Even, uneven, empty and grouped shards, in words of every size."""
    p.mesh = {"x": ranks}
    for element, shape, source, target in [
        ("f32", (16, 32), "shard(0)", "replicate"),
        ("f32", (16, 32), "shard(1)", "replicate"),
        ("i8", (13, 37), "shard(0)", "replicate"),
        ("bf16", (13, 37), "shard(1)", "replicate"),
        ("f64", (1, 3), "shard(1)", "replicate"),
        ("f32", (5, 48, 6), "shard(1, groups = 3)", "replicate"),
        ("i16", (5, 56), "shard(1, groups = [32, 8, 16])", "shard(1)"),
        ("complex<f64>", (16, 24), "shard(0)", "shard(1)"),
        ("i1", (11, 5, 19), "shard(2)", "shard(0)"),
    ]:
        p.output(p.input(shape, element, source), target)
    p.output(p.input((21, 18), "f32", "shard(1)", dynamic=(0, 1)), "shard(0)")
    a, b = p.input((19, 6), "f32", "shard(0)"), p.input((10, 6), "f32", "shard(0)")
    text = f"strew.cat {a.name}, {b.name} dim = 0 : ({a.type}, {b.type}) -> {{T}}"
    p.output(p.op(text, "f32", np.concatenate([a.value, b.value])), "shard(0)")


@case(2, 4)
def run_time_origins(p, ranks):
    p.mesh = {"x": ranks}
    a, b = (p.input((rows, 6), "f32", "shard(0)", dynamic=(0,)) for rows in (19, 10))
    text = f"strew.cat {a.name}, {b.name} dim = 0 : ({a.type}, {b.type}) -> {{T}}"
    p.output(p.op(text, "f32", np.concatenate([a.value, b.value]), (0,)), "shard(0)")
    x, zero = p.input((32, 6), "f32", "shard(0)"), p.scalar("arith.constant 0 : index")
    start = p.scalar(f"tensor.dim {b.name}, {zero} : {b.type}")
    text = f"tensor.extract_slice {x.name}[{start}, 0] [21, 6] [1, 1] : {x.type} to {{T}}"
    p.output(p.op(text, "f32", x.value[10:31]), "shard(0)")


def reduced(p, element, op, init, ufunc, value=None):
    """One row on each rank, reduced to all ranks, and to even and uneven shards."""
    for shape, target in ((6, 70), "replicate"), ((8, 24), "shard(0)"), ((5, 67), "shard(1)"):
        shape = (p.ranks, *shape)
        x = p.input(shape, element, "shard(0)", value=value and value(shape))
        body = f"%r = {op} %a, %out : {{E}}"
        p.output(p.generic("ijk->jk", [x], body, ufunc.reduce(x.value), init=init), target)


@case(2, 4)
def sums(p, ranks):
    p.mesh, p.tolerance = {"x": ranks}, TOLERANCE["bf16"]
    for element in "f16", "bf16", "f32", "f64":
        reduced(p, element, "arith.addf", "0.0", np.add)
    for element in "i8", "i16", "i64":
        reduced(p, element, "arith.addi", "0", np.add)
    reduced(p, "complex<f32>", "complex.add", "[0.0 : f32, 0.0 : f32]", np.add)


@case(2, 4)
def reductions_that_nccl_lacks(p, ranks):
    def with_nan(shape):
        return np.where(p.random.random(shape) < 0.05, np.nan, p.draw(shape, "f32"))

    p.mesh = {"x": ranks}
    reduced(p, "f32", "arith.maximumf", "0xFF800000", np.maximum, with_nan)
    reduced(p, "bf16", "arith.minimumf", "0x7F80", np.minimum, with_nan)
    reduced(p, "i16", "arith.maxsi", "-32768", np.maximum)
    reduced(p, "i1", "arith.addi", "0", np.logical_xor)
    reduced(p, "i1", "arith.maxsi", "1", np.logical_and)
    reduced(p, "i1", "arith.minsi", "0", np.logical_or)
    reduced(p, "complex<f64>", "complex.mul", "[1.0, 0.0]", np.multiply)


@case(x=2, y=2)
def two_axes(p):
    p.output(p.input((10, 14), "f32", "shard(0), shard(1)"), "shard(1), shard(0)")
    p.output(p.input((5, 3), "f32", "shard(0), shard(0)"))
    x = p.input((6, 9, 20), "f32", "shard(0), shard(2)")
    p.output(total(p, "ijk->jk", x), "replicate, shard(1)")
    p.output(softmax(p, p.input((7, 101), "f32", "shard(0), shard(1)")), "shard(0), shard(1)")


@case(x=2)
def gathered_weights(p):
    """Each gather runs beside the product before it, and reuses an earlier one's memory."""
    x = p.input((256, 16), "f32", "shard(0)")
    for _ in range(4):
        weight = p.input((16, 16), "f32", "shard(0)")
        text = f"strew.redistribute {weight.name} to <@mesh, [replicate]> : {{T}}"
        x = p.einsum("mk,kn->mn", x, p.op(text, "f32", weight.value))
        p.output(total(p, "ij->j", x))
    p.output(x, "shard(0)")


@case(pp=3)
def pipeline(p):
    """The first layer's result also skips the middle stage."""
    p.flags += ["--pipeline=pp", "--microbatches=4"]
    layers = [p.input((10, 16), sharding="replicate")]
    for _ in range(3):
        layers.append(p.einsum("mk,kn->mn", layers[-1], p.input((16, 16), sharding="?")))
    last, first = layers[-1], layers[1]
    p.output(
        p.generic(
            "mn,mn->mn", [last, first], "%r = arith.addf %a, %b : f32", last.value + first.value
        )
    )
