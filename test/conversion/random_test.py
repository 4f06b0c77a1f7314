"""Random programs of views, updates, loops and aliased results against NumPy.

STREW_SEEDS=FIRST:LAST runs others.
"""

import math
import os
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from harness import draw, generic, run, tensor

Shape = tuple[int, ...]
Values = dict[str, np.ndarray]
# In a dynamic program, the sizes that this divides are `?`.
DYNAMIC = 5


@dataclass(frozen=True)
class Value:
    name: str
    shape: Shape


class Block:
    """Lines of MLIR, and the NumPy steps that do the same."""

    def __init__(
        self, rng: random.Random, dynamic: bool, visible: list[Value], prefix: str
    ) -> None:
        self.rng, self.dynamic, self.values, self.prefix = rng, dynamic, list(visible), prefix
        self.lines: list[str] = []
        self.steps: list[Callable[[Values], None]] = []

    def is_dynamic(self, size: int) -> bool:
        return self.dynamic and size % DYNAMIC == 0

    def type(self, shape: Shape) -> str:
        return tensor(["?" if self.is_dynamic(size) else size for size in shape], "f64")

    def name(self) -> str:
        self.lines.append("")
        return f"%{self.prefix}{len(self.lines)}"

    def size(self, size: int) -> str:
        if not self.is_dynamic(size):
            return str(size)
        name = self.name()
        self.lines.append(
            f"{name} = affine.apply affine_map<()[n] -> (n * {size // DYNAMIC})>()[%n]"
        )
        return name

    def dynamic_sizes(self, shape: Shape) -> str:
        return ", ".join(self.size(size) for size in shape if self.is_dynamic(size))

    def empty(self, shape: Shape) -> str:
        name, sizes = self.name(), self.dynamic_sizes(shape)
        self.lines.append(f"{name} = tensor.empty({sizes}) : {self.type(shape)}")
        return name

    def add(
        self, text: str, shape: Shape, function: Callable[..., np.ndarray], *inputs: Value
    ) -> Value:
        value = Value(self.name(), shape)
        self.lines.append(text.replace("%result", value.name))
        self.steps.append(
            lambda known: known.update({value.name: function(*(known[x.name] for x in inputs))})
        )
        self.values.append(value)
        return value

    def evaluate(self, known: Values) -> None:
        for step in self.steps:
            step(known)

    def pick(self) -> Value:
        return self.rng.choice(self.values[-3:] if self.rng.random() < 0.6 else self.values)

    def shaped(self, shape: Shape) -> Value:
        if same := [value for value in self.values if value.shape == shape]:
            return self.rng.choice(same[-4:])
        dims, terms = "ijkl"[: len(shape)], ["%t0 = arith.constant 1 : index"]
        for dim in range(len(shape)):
            terms += [f"%i{dim} = linalg.index {dim} : index"]
            terms += [
                f"%t{dim + 1} = affine.apply affine_map<(t, i) -> (3 * t + i)>(%t{dim}, %i{dim})"
            ]
        terms += [
            f"%t = arith.index_cast %t{len(shape)} : index to i64",
            "%f = arith.sitofp %t : i64 to f64",
        ]
        body = "\n".join([*terms, "%r = math.sin %f : f64", "linalg.yield %r : f64"])
        total = np.ones(shape)
        for index in np.indices(shape):
            total = 3 * total + index
        text = generic("%result", f"->{dims}", {}, {self.empty(shape): self.type(shape)}, body)
        return self.add(text, shape, lambda: np.sin(total))

    def pointwise(self, x: Value) -> Value:
        dims = "ijkl"[: len(x.shape)]
        other = "".join(
            self.rng.sample(dims, self.rng.choice([len(dims), self.rng.randint(0, len(dims))]))
        )
        y = self.shaped(tuple(x.shape[dims.index(dim)] for dim in other))
        op, function = self.rng.choice(
            [("addf", np.add), ("subf", np.subtract), ("mulf", np.multiply)]
        )
        squash = op == "mulf" or self.rng.random() < 0.3
        body = f"%s = arith.{op} %a, %b : f64\n%t = math.tanh %s : f64\nlinalg.yield {'%t' if squash else '%s'} : f64"
        ins = {x.name: self.type(x.shape), y.name + " ": self.type(y.shape)}
        text = generic(
            "%result",
            f"{dims},{other}->{dims}",
            ins,
            {self.empty(x.shape): self.type(x.shape)},
            body,
        )

        def compute(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            result = function(a, np.einsum(f"{dims},{other}->{dims}", np.ones_like(a), b))
            return np.tanh(result) if squash else result

        return self.add(text, x.shape, compute, x, y)

    def transpose(self, x: Value) -> Value:
        dims = "ijkl"[: len(x.shape)]
        order = self.rng.sample(dims, len(dims))
        shape = [x.shape[dims.index(dim)] for dim in order]
        if len(dims) < 3 and self.rng.random() < 0.3:
            at = self.rng.randint(0, len(dims))
            order.insert(at, "m")
            shape.insert(at, 2)
        result, maps = tuple(shape), f"{dims}->{''.join(order)}"
        outs = {self.empty(result): self.type(result)}
        text = generic("%result", maps, {x.name: self.type(x.shape)}, outs, "linalg.yield %a : f64")
        equation = f"{''.join(order)},{maps}"
        return self.add(text, result, lambda a: np.einsum(equation, np.ones(result), a), x)

    def reshape(self, x: Value) -> Value:
        rest, sizes = math.prod(x.shape), []
        for _ in range(self.rng.randint(0, 3)):
            sizes.append(
                self.rng.choice([size for size in (1, 2, 3, 4, 5, 6, *x.shape) if rest % size == 0])
            )
            rest //= sizes[-1]
        shape = (rest, *sizes)
        given = f"sizes({text})" if (text := self.dynamic_sizes(shape)) else ""
        text = (
            f"%result = strew.view {x.name} {given} : ({self.type(x.shape)}) -> {self.type(shape)}"
        )
        return self.add(text, shape, lambda a: a.reshape(shape), x)

    def window(self, whole: Shape) -> tuple[str, Shape, tuple[slice, ...]]:
        starts = [self.rng.choice([0, self.rng.randrange(size)]) for size in whole]
        steps = [self.rng.choice([1, 1, 2]) for _ in whole]
        most = [len(range(*each)) for each in zip(starts, whole, steps, strict=True)]
        shape = tuple(self.rng.choice([size, self.rng.randint(1, size)]) for size in most)
        slices = tuple(
            slice(at, at + n * step, step) for at, n, step in zip(starts, shape, steps, strict=True)
        )
        return f"{starts} [{', '.join(map(self.size, shape))}] {steps}", shape, slices

    def slice(self, x: Value) -> Value:
        window, shape, slices = self.window(x.shape)
        text = f"%result = tensor.extract_slice {x.name}{window} : {self.type(x.shape)} to {self.type(shape)}"
        return self.add(text, shape, lambda a: a[slices], x)

    def insert(self, x: Value) -> Value:
        window, shape, slices = self.window(x.shape)
        part = self.shaped(shape)

        def compute(whole: np.ndarray, new: np.ndarray) -> np.ndarray:
            whole = np.array(whole)
            whole[slices] = new
            return whole

        types = f"{self.type(shape)} into {self.type(x.shape)}"
        text = f"%result = tensor.insert_slice {part.name} into {x.name}{window} : {types}"
        return self.add(text, x.shape, compute, x, part)

    def contract(self, x: Value) -> Value:
        """A product with some other tensor, or a sum, added to an old value."""
        dims = "ijkl"[: len(x.shape)]
        sizes = dict(zip(dims, x.shape, strict=True)) | {"n": self.rng.choice([2, 4, 5])}
        kept = self.rng.sample(dims, max(0, len(dims) - self.rng.randint(1, 2)))
        if self.rng.random() < 0.5:
            kept.sort()
        operands, body = [dims], "%p = arith.addf %a, %a : f64"
        if self.rng.random() < 0.6 and len(dims) < 4:
            other = [dim for dim in dims if dim not in kept or self.rng.random() < 0.3] + ["n"]
            operands.append("".join(self.rng.sample(other, len(other))))
            kept.insert(self.rng.randint(0, len(kept)), "n")
            body = "%p = arith.mulf %a, %b : f64"
        inputs = [x, *(self.shaped(tuple(map(sizes.__getitem__, each))) for each in operands[1:])]
        shape, maps = tuple(sizes[dim] for dim in kept), f"{','.join(operands)}->{''.join(kept)}"
        start = self.rng.choice([self.shaped, self.zeros])(shape)
        ins = {
            each.name + " " * number: self.type(each.shape) for number, each in enumerate(inputs)
        }
        body += "\n%r = arith.addf %p, %o0 : f64\nlinalg.yield %r : f64"
        text = generic("%result", maps, ins, {start.name: self.type(shape)}, body)
        return self.add(
            text, shape, lambda c, *xs: c + np.einsum(maps, *xs) * (3 - len(xs)), start, *inputs
        )

    def zeros(self, shape: Shape) -> Value:
        kind = self.type(shape)
        text = (
            f"%result = linalg.fill ins(%zero : f64) outs({self.empty(shape)} : {kind}) -> {kind}"
        )
        return self.add(text, shape, lambda: np.zeros(shape))

    def keep(self, x: Value) -> Value:
        order = self.rng.sample(range(len(x.shape)), len(x.shape))
        op = self.rng.choice([f"strew.barrier {x.name}", f"strew.stride_order {x.name} {order}"])
        return self.add(f"%result = {op} : {self.type(x.shape)}", x.shape, lambda a: a, x)

    def nested(
        self, arguments: list[Value], shapes: list[Shape]
    ) -> tuple["Block", list[Value], str]:
        inner = Block(self.rng, self.dynamic, self.values + arguments, self.name()[1:] + "_")
        inner.grow(self.rng.randint(0, 5))
        results = [inner.shaped(shape) for shape in shapes]
        inner.lines.append(
            f"scf.yield {', '.join(x.name for x in results)} : {', '.join(map(self.type, shapes))}"
        )
        return inner, results, "{\n" + "\n".join(inner.lines) + "\n}"

    def control(self, x: Value) -> Value:
        inits = [x, self.rng.choice([self.pick(), self.shaped(x.shape)])]
        shapes = [each.shape for each in inits]
        results, arguments = ([Value(self.name(), shape) for shape in shapes] for _ in range(2))
        types = ", ".join(map(self.type, shapes))
        if self.rng.random() < 0.6:
            body, yields, text = self.nested(arguments, shapes)
            pairs = ", ".join(f"{a.name} = {b.name}" for a, b in zip(arguments, inits, strict=True))
            text = f"scf.for {self.name()} = %c0 to %c2 step %c1 iter_args({pairs}) -> ({types}) {text}"
            trips = 2
        else:
            taken = self.rng.randrange(2)
            branches = [self.nested([], shapes) for _ in range(2)]
            text = f"scf.if {['%yes', '%no'][taken]} -> ({types}) {branches[0][2]} else {branches[1][2]}"
            (body, yields, _), trips = branches[taken], 1

        def step(known: Values) -> None:
            carried = [known[each.name] for each in inits]
            for _ in range(trips):
                known.update(
                    {each.name: value for each, value in zip(arguments, carried, strict=True)}
                )
                body.evaluate(known)
                carried = [known[each.name] for each in yields]
            known.update({each.name: value for each, value in zip(results, carried, strict=True)})

        self.lines.append(f"{', '.join(each.name for each in results)} = {text}")
        self.steps.append(step)
        self.values += results
        return results[0]

    def grow(self, count: int) -> None:
        ops = [self.pointwise] * 5 + [
            self.transpose,
            self.reshape,
            self.slice,
            self.insert,
            self.contract,
        ] * 2
        ops += [self.keep] + [self.control] * (2 - self.prefix.count("_"))
        for _ in range(count):
            x = self.pick()
            (self.rng.choice(ops) if 1 < math.prod(x.shape) < 2000 else self.pointwise)(x)


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("STREW_SEEDS", "0:40").split(":"))))
def test_random_program(seed):
    rng = random.Random(seed)
    shapes = [(5, 4), *(tuple(rng.choices([2, 4, 4, 5, 6], k=rng.randint(1, 3))) for _ in range(2))]
    arguments = [
        Value(f"%x{number}", shape) for number, shape in enumerate([*shapes, rng.choice(shapes)])
    ]
    block = Block(rng, seed % 3 == 0, arguments, "v")
    block.grow(rng.randint(3, 25))

    def order(shape: Shape) -> list[str]:
        places = ", ".join(map(str, rng.sample(range(len(shape)), len(shape))))
        return (
            [f"strew.stride_order = array<i64: {places}>"] if shape and rng.random() < 0.3 else []
        )

    results = [
        (value, order(value.shape)) for value in [block.values[-1], block.pick(), block.pick()]
    ]
    for number in rng.sample(range(len(arguments)), rng.randint(0, 3)):
        results.insert(
            rng.randrange(4), (block.shaped(arguments[number].shape), [f"strew.alias = {number}"])
        )
    program = f"""func.func @main(
        {", ".join(f"{x.name}: {block.type(x.shape)} {{{''.join(order(x.shape))}}}" for x in arguments)}, %yes: i1, %no: i1)
        -> ({", ".join(f"{block.type(x.shape)} {{{''.join(attributes)}}}" for x, attributes in results)}) {{
      {" ".join(f"%c{number} = arith.constant {number} : index" for number in range(3))}
      %zero = arith.constant 0.0 : f64
      %n = tensor.dim %x0, %c0 : {block.type(shapes[0])}
      {chr(10).join(filter(None, block.lines))}
      return {", ".join(x.name for x, _ in results)} : {", ".join(block.type(x.shape) for x, _ in results)}
    }}"""
    print(program)
    known = {
        x.name: draw(*x.shape, element="f64", seed=number) for number, x in enumerate(arguments)
    }
    inputs = [*known.values(), np.True_, np.False_]
    block.evaluate(known)
    for got, (x, _) in zip(run(program, inputs, len(results)).results, results, strict=True):
        np.testing.assert_allclose(got, known[x.name], rtol=1e-7, atol=1e-7, strict=True)


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, *sys.argv[1:]]))
