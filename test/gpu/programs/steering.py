"""Scalars that come from tensors' elements. The host waits for none of them."""

import numpy as np

from programs.kernels import TOLERANCE, arithmetic, softmax, total
from programs.program import case


def element_of(p, x, *indices):
    at = ", ".join(p.scalar(f"arith.constant {index} : index") for index in indices)
    return p.scalar(f"tensor.extract {x.name}[{at}] : {x.type}")


def position(p, number):
    """An index that a new argument holds."""
    held = p.input((), "i32", value=number)
    return p.scalar(f"arith.index_cast {element_of(p, held)} : i32 to index")


def rows(p, x, start, first, count):
    text = f"tensor.extract_slice {x.name}[{start}, 0] [{count}, {x.value.shape[1]}] [1, 1]"
    return p.op(f"{text} : {x.type} to {{T}}", x.element, x.value[first : first + count])


def with_rows(p, x, update, start, first):
    value, (count, width) = x.value.copy(), update.value.shape
    value[first : first + count] = update.value
    text = f"tensor.insert_slice {update.name} into {x.name}[{start}, 0] [{count}, {width}] [1, 1]"
    return p.op(f"{text} : {update.type} into {{T}}", x.element, value)


def negated(p, x):
    letters = "ijk"[: x.value.ndim]
    return p.generic(f"{letters}->{letters}", [x], "%r = arith.negf %a : {E}", -x.value)


@case(1, 2, 4)
def cache_update(p, ranks):
    """The update straddles two ranks' slots, and the position advances in place."""
    p.mesh, p.tolerance = {"x": ranks}, TOLERANCE["bf16"]
    cache, held = p.input((14, 16), "bf16", "shard(0)"), p.input((), "i32", value=6)
    start = p.scalar(f"arith.index_cast {element_of(p, held)} : i32 to index")
    body = "%n = arith.constant 3 : i32; %r = arith.addi %a, %n : i32"
    p.output(p.generic("->", [held], body, held.value + 3), alias=1)
    cache = with_rows(p, cache, negated(p, p.input((3, 16), "bf16")), start, 6)
    p.output(cache, "shard(0)", alias=0)
    p.output(rows(p, cache, start, 6, 5))


@case()
def steered_kernels(p):
    x, start = p.input((70, 48)), position(p, 9)
    part = rows(p, x, start, 9, 40)
    p.output(part)
    p.output(part, order=(0, 1))
    p.output(softmax(p, part))
    p.output(total(p, "ij->j", part))
    text = f"tensor.extract_slice {x.name}[1, {start}] [20, 32] [2, 1] : {x.type} to {{T}}"
    p.output(negated(p, p.op(text, "f32", x.value[1:41:2, 9:41])))
    order = p.input((70,), "i64", value=p.random.permutation(70))
    chosen = p.scalar(f"tensor.extract {order.name}[{start}] : {order.type}")
    chosen = p.scalar(f"arith.index_cast {chosen} : i64 to index")
    p.output(rows(p, x, chosen, order.value[9], 1))


@case(1, 2)
def steered_libraries(p, ranks):
    """cuBLAS and NCCL read and write at offsets that only the device knows."""
    p.mesh = {"x": ranks}
    stack, x, start = p.input((30, 8), "f32", "shard(1)"), p.input((8, 5)), position(p, 11)
    weight = rows(p, stack, start, 11, 8)
    p.output(weight)
    p.output(p.einsum("km,kn->mn", weight, x), "shard(0)")
    sums, a = negated(p, p.input((20, 5))), p.input((6, 8))
    old = rows(p, sums, start, 11, 6)
    text = f"linalg.matmul ins({a.name}, {x.name} : {a.type}, {x.type}) "
    text += f"outs({old.name} : {{T}}) -> {{T}}"
    p.output(p.op(text, "f32", old.value + a.value @ x.value))


@case(0, 7)
def steered_size(p, length):
    x, wanted = p.input((12, 20)), position(p, length)
    zero, most = (p.scalar(f"arith.constant {n} : index") for n in (0, 12))
    size = p.scalar(f"arith.minsi {wanted}, {most} : index")
    size = p.scalar(f"arith.maxsi {size}, {zero} : index")
    text = f"tensor.extract_slice {x.name}[0, 0] [{size}, 20] [1, 1] : {x.type} to {{T}}"
    part = p.op(text, "f32", x.value[:length], dynamic=(0,))
    body = "%r = arith.mulf %a, %b : f32"
    sums = total(p, "ij->j", part)
    scaled = p.generic("ij,j->ij", [part, sums], body, part.value * sums.value)
    p.output(total(p, "ij->j", softmax(p, scaled), init="1.0"))


@case()
def computed_scalars(p):
    """One fills a tensor, starts a sum, and scales the tensor that it came from, in place."""
    x = p.input((9, 300))
    sums = total(p, "ij->i", x)
    factor = p.scalar(f"arith.mulf {element_of(p, sums, 4)}, {element_of(p, x, 8, 299)} : f32")
    factor, number = p.scalar(f"math.tanh {factor} : f32"), np.tanh(sums.value[4] * x.value[8, 299])
    filled = p.op(f"tensor.splat {factor} : {{T}}", "f32", np.full(300, number))
    p.output(filled)
    body = "%r = arith.addf %a, %out : f32"
    p.output(p.generic("ij->j", [x], body, x.value.sum(0) + number, init=filled))
    body = f"%r = arith.mulf %a, {factor} : f32"
    p.output(p.generic("ij->ij", [x], body, x.value * number), alias=0)


@case()
def carried_scalars(p):
    """A loop chases indices and swaps two sums, and another adds up elements on its own."""
    x, links = p.input((10, 6)), p.input((10,), "i64", value=np.roll(np.arange(10), 3))
    zero, one, four = (p.scalar(f"arith.constant {n} : index") for n in (0, 1, 4))
    start, nothing = position(p, 2), p.scalar("arith.constant 0.0 : f32")
    at, a, b, value = 2, 0.0, 0.0, x.value.copy()
    for _ in range(4):
        value[at], at, a, b = a, links.value[at], b, a + value[at, 0]
    p.lines.append(f"""%end:4 = scf.for %i = {zero} to {four} step {one}
        iter_args(%at = {start}, %a = {nothing}, %b = {nothing}, %x = {x.name})
        -> (index, f32, f32, {x.type}) {{
      %element = tensor.extract %x[%at, {zero}] : {x.type}
      %sum = arith.addf %a, %element : f32
      %row = tensor.splat %a : tensor<6xf32>
      %y = tensor.insert_slice %row into %x[%at, 0] [1, 6] [1, 1] : tensor<6xf32> into {x.type}
      %link = tensor.extract {links.name}[%at] : {links.type}
      %next = arith.index_cast %link : i64 to index
      scf.yield %next, %b, %sum, %y : index, f32, f32, {x.type}
    }}""")
    head = p.scalar(f"""scf.for %i = {zero} to %end#0 step {one} iter_args(%s = %end#1) -> f32 {{
      %element = tensor.extract %end#3[%i, {one}] : {x.type}
      %sum = arith.addf %s, %element : f32
      scf.yield %sum : f32
    }}""")
    both = [a + value[:at, 1].sum(), b]
    p.output(p.op(f"tensor.from_elements {head}, %end#2 : {{T}}", "f32", both))
    p.output(p.op("arith.negf %end#3 : {T}", "f32", -value))


@case(1, 5, 1 << 30)
def branches(p, number):
    """What is out of bounds, or would fail, lies only in branches that are not taken."""
    x, start = p.input((8, 40)), position(p, number)
    four, eight = (p.scalar(f"arith.constant {n} : index") for n in (4, 8))
    value, scale = (-x.value, 2.0) if number >= 8 else (x.value.copy(), x.value[number, 4])
    if number < 4:
        value[number] = 0
    p.lines.append(f"""%exists = arith.cmpi ult, {start}, {eight} : index
    %chosen:2 = scf.if %exists -> ({x.type}, f32) {{
      cf.assert %exists, "the wrong branch ran"
      %element = tensor.extract {x.name}[{start}, {four}] : {x.type}
      %is_early = arith.cmpi ult, {start}, {four} : index
      %y = scf.if %is_early -> {x.type} {{
        %zeros = arith.constant dense<0.0> : tensor<40xf32>
        %cleared = tensor.insert_slice %zeros into {x.name}[{start}, 0] [1, 40] [1, 1]
            : tensor<40xf32> into {x.type}
        scf.yield %cleared : {x.type}
      }} else {{
        scf.yield {x.name} : {x.type}
      }}
      scf.yield %y, %element : {x.type}, f32
    }} else {{
      %y = arith.negf {x.name} : {x.type}
      %two = arith.constant 2.0 : f32
      scf.yield %y, %two : {x.type}, f32
    }}""")
    scales = p.op("tensor.splat %chosen#1 : {T}", "f32", np.full((8, 40), scale))
    p.output(p.op(f"arith.mulf %chosen#0, {scales.name} : {{T}}", "f32", value * scale))


def scatter(p, spec, table, ids, updates, combined, value):
    """Loop `v` is the one that `ids` picks from. `combined` defines %new."""
    body = f"%row = linalg.index {spec.split('->')[1].index('v')} : index; "
    body += "%id = arith.index_cast %a : i32 to index; %hit = arith.cmpi eq, %id, %row : index; "
    body += f"{combined}; %r = arith.select %hit, %new, %out : {{E}}"
    return p.generic(spec, [ids, updates], body, value, updates.element, init=table)


@case(1, 2)
def scatters(p, ranks):
    """Positions repeat, and some lie outside the table. The last combiner shows their order."""
    p.mesh = {"x": ranks}
    ids = p.input(None, "i32", value=p.random.integers(-3, 104, 150))
    inside = (ids.value >= 0) & (ids.value < 101)
    for element, width in ("f32", 24), ("i64", 1), ("complex<f32>", 3):
        table, updates = p.input((101, width), element, "shard(0)"), p.input((150, width), element)
        value = table.value.copy()
        np.add.at(value, ids.value[inside], updates.value[inside])
        added = f"%new = {arithmetic('add', element)} %out, %b : {{E}}"
        p.output(scatter(p, "n,nd->vd", table, ids, updates, added, value), "shard(0)")

    ids = p.input(None, "i32", "shard(0)", value=p.random.integers(0, 40, (3, 50)))
    updates, value = p.input((3, 50), "f32", "shard(0)"), np.ones((3, 40))
    for (batch, number), row in np.ndenumerate(ids.value):
        value[batch, row] = updates.value[batch, number] - value[batch, row]
    ones = p.op("arith.constant dense<1.0> : {T}", "f32", value)
    result = scatter(p, "bn,bn->bv", ones, ids, updates, "%new = arith.subf %b, %out : f32", value)
    p.output(negated(p, result), "shard(0)")
