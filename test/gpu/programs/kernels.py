"""Every kind of kernel, on one rank."""

import numpy as np

from programs.program import case

MINUS_INFINITY = {"f32": "0xFF800000", "bf16": "0xFF80", "f64": "0xFFF0000000000000"}
TOLERANCE = {"f16": 2e-3, "bf16": 2e-2, "f64": 1e-12, "complex<f64>": 1e-12}


def arithmetic(op, element):
    if element.startswith("complex"):
        return f"complex.{op}"
    return f"arith.{op}{'i' if element.startswith('i') else 'f'}"


def total(p, spec, x, init="0.0"):
    value = np.einsum(spec, x.value) + float(init)
    return p.generic(spec, [x], "%r = arith.addf %a, %out : {E}", value, init=init)


def softmax(p, x):
    body = "%r = arith.maximumf %a, %out : {E}"
    top = p.generic("ij->i", [x], body, x.value.max(1), init=MINUS_INFINITY[x.element])
    body = "%d = arith.subf %a, %b : {E}; %r = math.exp %d : {E}"
    e = p.generic("ij,i->ij", [x, top], body, np.exp(x.value - top.value[:, None]))
    norm = total(p, "ij->i", e)
    body = "%r = arith.divf %a, %b : {E}"
    return p.generic("ij,i->ij", [e, norm], body, e.value / norm.value[:, None])


@case("f16", "bf16", "f32", "f64", "i8", "i16", "i64", "complex<f32>", "complex<f64>")
def pointwise(p, element):
    """Whole vectors, a tail, rows that are not aligned, one element and none."""
    p.tolerance = TOLERANCE.get(element, p.tolerance)
    body = f"%m = {arithmetic('mul', element)} %a, %b : {{E}}; "
    body += f"%r = {arithmetic('add', element)} %m, %c : {{E}}"
    for shape in (33, 64), (1, 1003), (5, 7), (1, 1), (0, 4):
        a, b, c = p.input(shape, element), p.input(shape[1:], element), p.input(shape[:1], element)
        value = a.value * b.value + c.value[:, None]
        p.output(p.generic("ij,j,i->ij", [a, b, c], body, value))


@case()
def mixed_widths(p):
    mask, small, wide = (p.input((9, 48), element) for element in ("i1", "bf16", "f64"))
    body = "%w = arith.extf %b : bf16 to f64; %r = arith.select %a, %w, %c : f64"
    value = np.where(mask.value, small.value, wide.value)
    p.output(p.generic("ij,ij,ij->ij", [mask, small, wide], body, value, "f64"))
    body = "%z = arith.constant 0.0 : f64; %r = arith.cmpf ogt, %a, %z : f64"
    p.output(p.generic("ij->ij", [wide], body, wide.value > 0, "i1"))


@case("f32", "f64", "bf16")
def functions(p, element):
    p.tolerance = TOLERANCE.get(element, p.tolerance)
    x = p.input((70,), element, value=p.random.uniform(0.1, 0.9, 70))
    references = {"rsqrt": lambda v: v**-0.5, "atan": np.arctan, "roundeven": np.rint}
    for name in "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "sqrt", "cbrt", *references:
        value = (references.get(name) or getattr(np, name))(x.value)
        p.output(p.generic("i->i", [x], f"%r = math.{name} %a : {{E}}", value))
    for integer in "i32", "i64":
        n = p.input((70,), integer, value=p.random.integers(0, 5, 70))
        body = f"%r = math.fpowi %a, %b : {{E}}, {integer}"
        p.output(p.generic("i,i->i", [x, n], body, x.value**n.value))
    p.output(p.generic("i->i", [n], "%r = math.ipowi %a, %a : i64", n.value**n.value))


@case()
def slices(p):
    """Offsets and steps that rule out wide accesses."""
    x = p.input((12, 64))
    for start, step in (0, 1), (2, 1), (3, 1), (1, 2):
        text = f"tensor.extract_slice {x.name}[0, {start}] [12, 24] [1, {step}] : {x.type} to {{T}}"
        part = p.op(text, "f32", x.value[:, start::step][:, :24])
        p.output(p.generic("ij->ij", [part], "%r = arith.negf %a : f32", -part.value))


@case("f32", "bf16", "complex<f64>", tolerance=1e-2)
def transposes(p, element):
    body = f"%r = {arithmetic('add', element)} %a, %b : {{E}}"
    for shape in (2, 64, 32), (3, 45, 70), (2, 3, 50):
        a, b = p.input(shape, element), p.input((shape[2], shape[0], shape[1]), element)
        p.output(p.generic("ijk,kij->ijk", [a, b], body, a.value + b.value.transpose(1, 2, 0)))
    p.output(p.input((20, 3, 40), element), order=(0, 1, 2))


@case("f32", "f64", "bf16")
def row_sums(p, element):
    """Teams of one thread, of part of a warp, of a warp and of a block."""
    p.tolerance = TOLERANCE.get(element, p.tolerance)
    for shape in (300, 2), (37, 24), (9, 256), (3, 1001), (2, 8192), (3, 0):
        p.output(total(p, "ij->i", p.input(shape, element), init="10.0"))


@case()
def column_sums(p):
    for shape in (5, 70), (300, 33), (700, 3):
        p.output(total(p, "ij->j", p.input(shape)))
    p.output(total(p, "ijk->j", p.input((6, 10, 20))))
    p.output(total(p, "ijk->ik", p.input((6, 100, 20))))


@case(tolerance=1e-4)
def split_sums(p):
    x = p.input((2**18,), "i8")
    body = "%i = linalg.index 0 : index; %j = arith.index_cast %i : index to i64; "
    body += "%w = arith.extsi %a : i8 to i64; %m = arith.muli %w, %j : i64; "
    body += "%r = arith.addi %m, %out : i64"
    p.output(p.generic("i->", [x], body, x.value @ np.arange(2**18) + 7, "i64", init="7"))
    x = p.input((2**14, 20), "f16")
    body = "%w = arith.extf %a : f16 to f32; %r = arith.addf %w, %out : f32"
    start = p.input((20,))
    p.output(p.generic("ij->j", [x], body, x.value.sum(0) + start.value, "f32", init=start))


@case()
def other_reductions(p):
    x = p.draw((6, 200), "f32")
    x[2, 77] = np.nan
    x = p.input(None, value=x)
    for op, reference in ("maximumf", np.max), ("maxnumf", np.nanmax):
        body = f"%r = arith.{op} %a, %out : f32"
        p.output(p.generic("ij->i", [x], body, reference(x.value, 1), init="0xFF800000"))
    for element in "i8", "i64":
        n = p.input((6, 200), element)
        for op, init, ufunc in ("minsi", 99, np.minimum), ("xori", 5, np.bitwise_xor):
            value = ufunc.reduce(n.value, 1, initial=init)
            p.output(p.generic("ij->i", [n], f"%r = arith.{op} %out, %a : {{E}}", value, init=init))
    flags = p.input(None, "i1", value=p.random.random((40, 50)) < 0.98)
    body = "%r = arith.andi %a, %out : i1"
    p.output(p.generic("ij->i", [flags], body, flags.value.all(1), init="1"))
    z = p.input((3, 1100), "complex<f64>")
    body = "%r = complex.add %a, %out : {E}"
    p.output(p.generic("ij->i", [z], body, z.value.sum(1), init="[0.0, 0.0]"))


@case()
def ordered_reduction(p):
    x = p.input((70, 9))
    body = "%h = arith.constant 0.5 : f32; %m = arith.mulf %out, %h : f32; "
    body += "%r = arith.addf %m, %a : f32"
    p.output(p.generic("ij->i", [x], body, x.value @ 0.5 ** np.arange(8, -1, -1), init="0.0"))


@case("f32", "bf16")
def softmaxes(p, element):
    p.tolerance = TOLERANCE.get(element, p.tolerance)
    for shape in (19, 8), (5, 100), (3, 4096), (2, 1537):
        p.output(softmax(p, p.input(shape, element)))


@case()
def layer_norm(p):
    """Its centred rows and its means are results too, so they pass through memory."""
    for rows, width in (7, 48), (3, 2048):
        x, scale = p.input((rows, width)), p.input((width,))
        divide = f"%n = arith.constant {width}.0 : f32; %q = arith.divf %a, %n : f32"
        sums = total(p, "ij->i", x)
        mean = p.generic("i->i", [sums], divide.replace("%q", "%r"), sums.value / width)
        body = "%r = arith.subf %a, %b : f32"
        centred = p.generic("ij,i->ij", [x, mean], body, x.value - mean.value[:, None])
        body = "%s = arith.mulf %a, %a : f32; %r = arith.addf %s, %out : f32"
        squares = p.generic("ij->i", [centred], body, (centred.value**2).sum(1), init="0.0")
        body = divide + "; %s = math.rsqrt %q : f32; %t = arith.mulf %b, %s : f32; "
        body += "%r = arith.mulf %t, %c : f32"
        value = centred.value / np.sqrt(squares.value / width)[:, None] * scale.value
        p.output(p.generic("i,ij,j->ij", [squares, centred, scale], body, value))
        p.output(centred)
        p.output(mean)


@case()
def dynamic_sizes(p):
    x = p.input((37, 131), dynamic=(0, 1))
    p.output(softmax(p, x))
    p.output(total(p, "ij->j", x))
    p.output(p.generic("ij->ji", [x], "%r = arith.negf %a : f32", -x.value.T))
    nothing = p.input((0, 16), dynamic=(0,))
    p.output(softmax(p, nothing))
    p.output(total(p, "ij->j", nothing, init="3.0"))


def lookup(p, table, ids):
    body = "%i = arith.index_cast %a : i64 to index; %j = linalg.index 1 : index; "
    body += (
        f"%n = arith.constant {len(table.value)} : index; %ok = arith.cmpi ult, %i, %n : index; "
    )
    body += 'cf.assert %ok, "the token is out of range"; '
    body += f"%r = tensor.extract {table.name}[%i, %j] : {table.type}"
    return p.generic("i->ij", [ids], body, table.value.take(ids.value, 0, mode="clip"), "f32")


@case()
def embedding(p):
    table = p.input((50, 24))
    p.output(lookup(p, table, p.input(None, "i64", value=p.random.integers(0, 50, 33))))


@case()
def scalar_parameters(p):
    """The host passes these to the kernel, in types that PTX lacks."""
    x, count = p.input((40,)), p.input((), "i64", value=2**24 + 5)
    wide = p.scalar(f"tensor.extract {count.name}[] : {count.type}")
    zero, one = (p.scalar(f"arith.constant {n} : i64") for n in (0, 1))
    narrow = p.scalar(f"arith.trunci {wide} : i64 to i24")
    limit = p.scalar(f"arith.extsi {narrow} : i24 to i64")
    text = f"""scf.for %i = {zero} to {limit} step {one} iter_args(%x = {x.name}) -> {{T}} : i64 {{
      %n = arith.trunci %i : i64 to i24
      %odd = arith.trunci %i : i64 to i1
      %y = linalg.map ins(%x : {{T}}) outs(%x : {{T}}) (%a: f32) {{
        %k = arith.fptosi %a : f32 to i24
        %sum = arith.addi %k, %n : i24
        %f = arith.sitofp %sum : i24 to f32
        %r = arith.select %odd, %f, %a : f32
        linalg.yield %r : f32
      }}
      scf.yield %y : {{T}}
    }}"""
    p.output(p.op(text, "f32", np.trunc(x.value) + 1 + 3))


@case()
def in_place_update(p):
    state, step = p.input((10, 36)), p.input(())
    rate = p.scalar(f"tensor.extract {step.name}[] : {step.type}")
    weights = p.op(
        f"arith.constant dense<{[float(i) for i in range(36)]}> : {{T}}", "f32", range(36)
    )
    body = f"%s = arith.mulf %b, {rate} : f32; %r = arith.addf %a, %s : f32"
    value = state.value + weights.value * step.value
    p.output(p.generic("ij,j->ij", [state, weights], body, value), alias=0)


@case()
def loop_with_data_dependent_count(p):
    x, w, count = p.input((8, 8)), p.input((8, 8)), p.input((), "i64", value=3)
    limit = p.scalar(f"tensor.extract {count.name}[] : {count.type}")
    zero, one = (p.scalar(f"arith.constant {n} : i64") for n in (0, 1))
    text = f"""scf.for %i = {zero} to {limit} step {one} iter_args(%x = {x.name}) -> {{T}} : i64 {{
      %y = strew.matmul %x, {w.name} : ({{T}}, {{T}}) -> {{T}}
      scf.yield %y : {{T}}
    }}"""
    p.output(p.op(text, "f32", x.value @ np.linalg.matrix_power(w.value, 3)))
