"""Programs whose work goes to cuDNN, cuBLASLt or oneDNN, each with NumPy's results."""

import dataclasses
import itertools

import numpy as np

from test.conversion.harness import check, draw, generic
from test.e2e.sharded import program

TOLERANCE = {"bf16": 2e-2, "f16": 3e-3, "f32": 1e-5}


@dataclasses.dataclass
class Case:
    """`cudnn` has the routines that a GPU runs there."""

    text: str
    inputs: list
    wanted: list
    element: str
    cudnn: set

    def check(self, *flags):
        tolerance = TOLERANCE[self.element]
        return check(self.text, self.inputs, *self.wanted, tolerance=tolerance, flags=flags)


def shaped(element, *sizes):
    return "x".join(map(str, [*sizes, element]))


def attention_text(queries, keys, features, causal, window, padded, gradient, element):
    """Two sequences, and four heads that share two of keys. Queries are the last positions."""
    conditions = ["%isPresent"] * padded + ["%isEarlier"] * causal + ["%isNear"] * bool(window)
    steps = "".join(
        f"%s{n + 1} = arith.select {condition}, %s{n}, %hidden : f32\n"
        for n, condition in enumerate(conditions)
    )
    given = "with (%i, %j, %present) at [{}]".format(
        ", ".join(f"affine_map<(b, g, h, i, j) -> ({at})>" for at in ("i", "j", "b, j"))
    )
    rest = f"""scale 0.25 {given} : ({{}}, !i, !j, !present) -> ({{}}) {{{{
    ^bb0(%s0: f32, %query: index, %key: index, %isPresent: i1):
      %hidden = arith.constant 0xFF800000 : f32
      %past = arith.constant {keys - queries} : index
      %window = arith.constant {window} : index
      %last = arith.addi %query, %past : index
      %first = arith.subi %last, %window : index
      %isEarlier = arith.cmpi sle, %key, %last : index
      %isNear = arith.cmpi sgt, %key, %first : index
      {steps} strew.score %s{len(conditions)} : f32
    }}}}"""
    types = {"i": f"tensor<{queries}xindex>", "j": f"tensor<{keys}xindex>"}
    body = "".join(
        f"%{name}_room = tensor.empty() : !{name}\n"
        + generic(
            f"%{name}",
            "->p",
            {},
            {f"%{name}_room": type_},
            "%p = linalg.index 0 : index\nlinalg.yield %p : index",
        )
        + "\n"
        for name, type_ in types.items()
    )
    body += "%y, %lse = strew.attention %q, %k, %v " + rest.format("!q, !k, !v", "!y, !lse")
    if gradient:
        body += "\n%dq, %dk, %dv = strew.attention_grad %q, %k, %v gave %y, %lse from %dy "
        body += rest.format("!q, !k, !v, !y, !lse, !dy", "!dq, !dk, !dv")
    of_query = shaped(element, 2, 2, 2, queries, features) + " @ shard(1)"
    of_key = shaped(element, 2, 2, keys, features) + " @ shard(1)"
    arguments = [f"q: {of_query}", f"k: {of_key}", f"v: {of_key}", f"dy: {of_query}"]
    results = [f"y: {of_query}"] + [f"dq: {of_query}", f"dk: {of_key}", f"dv: {of_key}"] * gradient
    arguments.append(f"present: 2x{keys}xi1")
    return program(
        "tp = 2",
        arguments,
        results,
        body,
        lse=f"2x2x2x{queries}xf32",
        i=f"{queries}xindex",
        j=f"{keys}xindex",
    )


def attention(
    queries=40,
    keys=40,
    features=16,
    causal=True,
    window=0,
    present=None,
    gradient=True,
    element="bf16",
    fused=True,
):
    """`present` says, of each sequence's positions, which hold a key."""
    text = attention_text(queries, keys, features, causal, window, bool(present), gradient, element)
    q, dy = (draw(2, 2, 2, queries, features, element=element, seed=seed) for seed in (0, 1))
    k, v = (draw(2, 2, 1, keys, features, element=element, seed=seed) for seed in (2, 3))
    j = np.arange(keys)
    last = np.arange(queries)[:, None] + keys - queries
    held = np.stack(present(j) if present else [j >= 0] * 2)
    inputs = [q, k[:, :, 0], v[:, :, 0], dy, held]
    sees = (
        held[:, None, None, None]
        & ((j <= last) | (not causal))
        & ((j > last - window) | (not window))
    )
    q, k, v, dy = (each.astype(float) for each in (q, k, v, dy))
    weights = np.exp(0.25 * q @ k.mT) * sees
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    y = weights @ v
    of_scores = 0.25 * weights * (dy @ v.mT - (dy * y).sum(-1, keepdims=True))
    shared = [each.sum(2) for each in (of_scores.mT @ q, weights.mT @ dy)]
    wanted = [y, of_scores @ k, *shared] if gradient else [y]
    cudnn = {"attention", "attention_gradient"} if gradient else {"attention"}
    return Case(text, inputs, wanted, element, cudnn if fused else set())


def windows(x, taps, stride, dilation):
    """Of x [n, c, p...], as [n, c, p..., t...]."""
    reach = [(size - 1) * dilation + 1 for size in taps]
    all_of = np.lib.stride_tricks.sliding_window_view(x, reach, range(2, x.ndim))
    steps = [slice(None, None, step) for step in (stride, dilation) for _ in taps]
    return all_of[(..., *steps)]


def convolution(positions=(9, 8), taps=(3, 2), stride=1, dilation=1, padding=0, element="f32"):
    """With its filter's gradient, on a divided batch."""
    x, w = draw(3, 8, *positions, element=element), draw(16, 8, *taps, element=element)
    pads = [0, 0] + [padding] * len(taps)
    padded = np.pad(x.astype(float), [(pad, pad) for pad in pads])
    p, t = "ijk"[: len(taps)], "rst"[: len(taps)]
    seen = windows(padded, taps, stride, dilation)
    y = np.einsum(f"nc{p}{t},fc{t}->nf{p}", seen, w.astype(float))
    dy = draw(*y.shape, element=element)
    dw = np.einsum(f"nc{p}{t},nf{p}->fc{t}", seen, dy.astype(float))
    at = "".join(f"({a} * {stride} + {b} * {dilation})" for a, b in zip(p, t, strict=True))
    step = f"%m = arith.mulf %a, %b : {element}\n%r = arith.addf %o0, %m : {element}\nlinalg.yield %r : {element}"
    arrays = {"x": x, "w": w, "dy": dy, "y": y, "dw": dw, "padded": padded}
    types = {name: shaped(element, *array.shape) for name, array in arrays.items()}

    def product(result, maps, other):
        ins = {f"%{name}": f"tensor<{types[name]}>" for name in ("padded", other)}
        start = f"\n%{result}_zeros = arith.constant dense<0.0> : !{result}\n"
        return start + generic(
            f"%{result}", maps, ins, {f"%{result}_zeros": f"tensor<{types[result]}>"}, step
        )

    body = f"""%zero = arith.constant 0.0 : {element}
    %padded = tensor.pad %x low{pads} high{pads} {{
    ^bb0({", ".join(f"%at{n}: index" for n in range(len(pads)))}):
      tensor.yield %zero : {element}
    }} : !x to !padded"""
    body += product("y", f"nc{at},fc{t}->nf{p}", "w") + product("dw", f"nc{at},nf{p}->fc{t}", "dy")
    arguments = [f"x: {types['x']} @ shard(0)", f"w: {types['w']}", f"dy: {types['dy']} @ shard(0)"]
    results = [f"y: {types['y']}", f"dw: {types['dw']}"]
    text = program("dp = 2", arguments, results, body, padded=types["padded"])
    return Case(text, [x, w, dy], [y, dw], element, {"convolution", "convolution_filter_gradient"})


def transposed_convolution(element):
    """As frameworks write the gradient of an image: with zeros between the elements of y."""
    y, w = draw(2, 8, 4, 5, element=element), draw(16, 8, 3, 3, element=element)
    spread = np.zeros((2, 8, 11, 13))
    spread[:, :, 2:9:2, 2:11:2] = y
    x = np.einsum("ncijrs,fcrs->nfij", windows(spread, (3, 3), 1, 1), w.astype(float))
    body = """%zeros = arith.constant dense<0.0> : !spread
    %spread = tensor.insert_slice %y into %zeros[0, 0, 2, 2] [2, 8, 4, 5] [1, 1, 2, 2] : !y into !spread
    %start = arith.constant dense<0.0> : !x
    %x = linalg.conv_2d_nchw_fchw ins(%spread, %w : !spread, !w) outs(%start : !x) -> !x"""
    arguments = [f"y: {shaped(element, *y.shape)} @ shard(0)", f"w: {shaped(element, *w.shape)}"]
    text = program(
        "dp = 2",
        arguments,
        [f"x: {shaped(element, *x.shape)}"],
        body,
        spread=shaped(element, *spread.shape),
    )
    return Case(text, [y, w], [x], element, {"convolution_image_gradient"})


def depthwise_convolution(element):
    x, w = draw(2, 7, 6, 8, element=element), draw(3, 3, 8, element=element)
    seen = windows(np.moveaxis(x, -1, 1).astype(float), (3, 3), 1, 1)
    y = np.einsum("ncijrs,rsc->nijc", seen, w.astype(float))
    body = """%start = arith.constant dense<0.0> : !y
    %y = linalg.depthwise_conv_2d_nhwc_hwc ins(%x, %w : !x, !w) outs(%start : !y) -> !y"""
    arguments = [f"x: {shaped(element, *x.shape)} @ shard(0)", f"w: {shaped(element, *w.shape)}"]
    text = program("dp = 3", arguments, [f"y: {shaped(element, *y.shape)}"], body)
    return Case(text, [x, w], [y], element, {"convolution"})


def grouped_product(ends):
    x, w = draw(24, 16, element="bf16"), draw(4, 16, 32, element="bf16")
    y = np.zeros((24, 32))
    for group, rows in enumerate(itertools.starmap(slice, itertools.pairwise([0, *ends]))):
        y[rows] = x[rows].astype(float) @ w[group].astype(float)
    arguments = ["x: 24x16xbf16", "w: 4x16x32xbf16 @ shard(0)", "ends: 4xi32 @ replicate"]
    body = "%y = strew.grouped_matmul %x, %w ends %ends : (!x, !w, !ends) -> !y"
    text = program("ep = 2", arguments, ["y: 24x32xbf16"], body)
    return Case(text, [x, w, np.array(ends, np.int32)], [y], "bf16", {"grouped_product"})


def scaled_product(left, right):
    x, w = draw(5, 32, element=left), draw(32, 32, element=right, seed=1)
    scale = np.float32(0.375)
    body = """%room = tensor.empty() : !y
    %zeros = arith.constant dense<0.0> : !y
    %product = linalg.matmul ins(%x, %w : !x, !w) outs(%zeros : !y) -> !y
    """
    body += generic(
        "%y",
        "mn,->mn",
        {"%product": "tensor<5x32xf32>", "%scale": "tensor<f32>"},
        {"%room": "tensor<5x32xf32>"},
        "%r = arith.mulf %a, %b : f32\nlinalg.yield %r : f32",
    )
    arguments = [f"x: 5x32x{left}", f"w: 32x32x{right} @ shard(1)", "scale: f32"]
    text = program("tp = 2", arguments, ["y: 5x32xf32"], body)
    return Case(text, [x, w, scale], [scale * x.astype(float) @ w.astype(float)], "f32", set())


CASES = {
    "full_attention": lambda: attention(keys=24, causal=False, element="f16"),
    "causal_attention": attention,
    "wide_heads": lambda: attention(features=128),
    "window": lambda: attention(window=9),
    "chunk_of_a_prompt": lambda: attention(queries=24, keys=56),
    "padding_after": lambda: attention(causal=False, present=lambda j: [j < 13, j < 40]),
    "causal_padding_after": lambda: attention(present=lambda j: [j < 13, j < 31]),
    "padding_before": lambda: attention(present=lambda j: [j >= 13, j >= 0], fused=False),
    "empty_sequence": lambda: attention(
        causal=False, present=lambda j: [j < 0, j < 9], fused=False
    ),
    "decoding": lambda: attention(
        1, 64, present=lambda j: [(j > 3) & (j < 17), j < 0], gradient=False
    ),
    "odd_heads": lambda: attention(features=12, fused=False),
    "attention_in_f32": lambda: attention(window=9, element="f32", fused=False),
    "convolution": convolution,
    "strided_convolution": lambda: convolution(taps=(3, 3), stride=2, padding=1, element="bf16"),
    "dilated_convolution": lambda: convolution(stride=3, dilation=2, padding=2, element="f16"),
    "convolution_1d": lambda: convolution((20,), (4,), stride=2, element="bf16"),
    "convolution_3d": lambda: convolution((5, 4, 6), (2, 3, 2), padding=1),
    "transposed_convolution": lambda: transposed_convolution("f32"),
    "transposed_convolution_bf16": lambda: transposed_convolution("bf16"),
    "depthwise_convolution": lambda: depthwise_convolution("bf16"),
    "grouped_product": lambda: grouped_product([3, 3, 17, 24]),
    "grouped_product_with_spare_rows": lambda: grouped_product([0, 0, 9, 11]),
    "scaled_product": lambda: scaled_product("f8E4M3FN", "f8E4M3FN"),
    "scaled_product_of_two_types": lambda: scaled_product("f8E5M2", "f8E4M3FN"),
}
