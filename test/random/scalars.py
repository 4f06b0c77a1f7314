"""Scalar expressions for the bodies of linalg ops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from program import COMPLEX, LARGEST_EXACT, Program, computed_as, constant_op, is_float, require

WIDTH = {"i1": 1, "i8": 8, "f16": 16, "bf16": 16, "f32": 32, "i32": 32, "f64": 64, "i64": 64}

# For floats, integers, complex numbers and i1, and then in NumPy.
BINARY: dict[str, tuple[str, str, str, str, Any]] = {
    "add": ("arith.addf", "arith.addi", "complex.add", "", np.add),
    "sub": ("arith.subf", "arith.subi", "complex.sub", "", np.subtract),
    "mul": ("arith.mulf", "arith.muli", "complex.mul", "", np.multiply),
    "max": ("arith.maximumf", "arith.maxsi", "", "", np.maximum),
    "min": ("arith.minimumf", "arith.minsi", "", "", np.minimum),
    "maxnum": ("arith.maxnumf", "", "", "", np.fmax),
    "and": ("", "arith.andi", "", "arith.andi", np.bitwise_and),
    "or": ("", "", "", "arith.ori", np.bitwise_or),
    "xor": ("", "", "", "arith.xori", np.bitwise_xor),
}


def binary_op(kind: str, element: str) -> str:
    return BINARY[kind][
        0 if is_float(element) else 2 if element == COMPLEX else 3 if element == "i1" else 1
    ]


def draw_binary(program: Program, element: str) -> str:
    kinds = ["add", "add", "add", "sub", "mul", "mul", *BINARY]
    return program.rng.choice([kind for kind in kinds if binary_op(kind, element)])


def binary_bound(kind: str, a: float, b: float) -> float:
    return (
        a + b
        if kind in ("add", "sub")
        else max(a * b, a, b)
        if kind == "mul"
        else max(a, b) * (1 + (kind == "and"))
    )


def cast_op(source: str, target: str) -> str:
    require(COMPLEX not in (source, target) and target != "i1" and source != target)
    if is_float(source) != is_float(target):
        return (
            "arith.fptosi"
            if is_float(source)
            else "arith.uitofp"
            if source == "i1"
            else "arith.sitofp"
        )
    require(WIDTH[source] != WIDTH[target])
    if WIDTH[source] > WIDTH[target]:
        return "arith.truncf" if is_float(source) else "arith.trunci"
    return "arith.extf" if is_float(source) else "arith.extui" if source == "i1" else "arith.extsi"


@dataclass
class Term:
    name: str
    element: str
    bound: float
    # From the arrays of the op's operands, spread over its loops.
    compute: Callable[[Sequence[Any]], Any]


@dataclass
class Body:
    program: Program
    lines: list[str] = field(default_factory=list)

    def term(
        self, text: str, element: str, bound: float, compute: Callable[[Sequence[Any]], Any]
    ) -> Term:
        require(bound <= LARGEST_EXACT.get(element, np.inf))
        name = f"%t{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return Term(
            name,
            element,
            min(bound, 1e30),
            lambda xs: np.asarray(compute(xs)).astype(computed_as(element)),
        )

    def constant(self, constant: float, element: str) -> Term:
        bound = abs(constant) if np.isfinite(constant) else 0
        return self.term(constant_op(constant, element), element, bound, lambda _: constant)

    def binary(self, kind: str, a: Term, b: Term) -> Term:
        text = f"{binary_op(kind, a.element)} {a.name}, {b.name} : {a.element}"
        bound = binary_bound(kind, a.bound, b.bound)
        return self.term(
            text, a.element, bound, lambda xs: BINARY[kind][4](a.compute(xs), b.compute(xs))
        )

    def greater(self, a: Term, b: Term) -> Term:
        require(a.element not in (COMPLEX, "i1"))
        text = f"{'arith.cmpf ogt' if is_float(a.element) else 'arith.cmpi sgt'}, {a.name}, {b.name} : {a.element}"
        return self.term(text, "i1", 1, lambda xs: a.compute(xs) > b.compute(xs))

    def select(self, condition: Term, a: Term, b: Term) -> Term:
        text = f"arith.select {condition.name}, {a.name}, {b.name} : {a.element}"
        bound = a.bound + b.bound
        return self.term(
            text,
            a.element,
            bound,
            lambda xs: np.where(condition.compute(xs), a.compute(xs), b.compute(xs)),
        )

    def cast(self, a: Term, element: str) -> Term:
        if a.element == element:
            return a
        if is_float(a.element) and not is_float(element):
            require(a.bound < 2 ** (WIDTH.get(element, 1) - 1))
            require(not self.program.setting.has_non_finites)
        return self.term(
            f"{cast_op(a.element, element)} {a.name} : {a.element} to {element}",
            element,
            a.bound,
            a.compute,
        )

    def clamp(self, a: Term, low: int, high: int) -> Term:
        require(a.element not in (COMPLEX, "i1"))
        raised = self.binary("max", a, self.constant(low, a.element))
        clamped = self.binary("min", raised, self.constant(high, a.element))
        clamped.bound = max(-low, high)
        return clamped

    def position(self, sizes: Sequence[int], loop: int) -> Term:
        shape = [size if each == loop else 1 for each, size in enumerate(sizes)]
        index = self.term(
            f"linalg.index {loop} : index",
            "index",
            sizes[loop],
            lambda _: np.arange(sizes[loop]).reshape(shape),
        )
        return self.term(
            f"arith.index_cast {index.name} : index to i32", "i32", index.bound, index.compute
        )

    def unary(self, a: Term, sizes: Sequence[int]) -> Term:
        """Some function of `a`, of its type."""
        rng = self.program.rng
        element = a.element
        kind = rng.choice(["constant", "constant", "negate", "halve", "position", "mask", "clamp"])
        if kind == "negate" and (is_float(element) or element == COMPLEX):
            op = "arith.negf" if is_float(element) else rng.choice(["complex.neg", "complex.conj"])
            function = np.conj if op == "complex.conj" else np.negative
            return self.term(
                f"{op} {a.name} : {element}", element, a.bound, lambda xs: function(a.compute(xs))
            )
        if kind == "halve" and is_float(element):
            scaled = self.binary("mul", a, self.constant(4, element))
            text = f"arith.divf {scaled.name}, {self.constant(2, element).name} : {element}"
            return self.term(text, element, 2 * a.bound, lambda xs: scaled.compute(xs) / 2)
        if kind == "position" and sizes:
            position = self.position(sizes, rng.randrange(len(sizes)))
            return self.binary(draw_binary(self.program, element), a, self.cast(position, element))
        other = self.constant(rng.choice([0, 1] if element == "i1" else [-2, 0, 1, 3]), element)
        if kind == "mask" and sizes:
            mask = self.greater(
                self.position(sizes, rng.randrange(len(sizes))),
                self.constant(rng.randrange(4), "i32"),
            )
            return self.select(mask, *rng.sample([a, other], 2))
        if kind == "clamp":
            return self.clamp(a, -3, 3)
        return self.binary(draw_binary(self.program, element), *rng.sample([a, other], 2))

    def mix(self, terms: Sequence[Term], sizes: Sequence[int]) -> Term:
        """Some function of all `terms`."""
        result = terms[0]
        for term in terms[1:]:
            other = self.unary(term, sizes) if self.program.chance(0.2) else term
            result = self.binary(draw_binary(self.program, result.element), result, other)
        return self.unary(result, sizes) if self.program.chance(0.5) else result

    def text(self, *yielded: Term) -> str:
        names = ", ".join(term.name for term in yielded)
        return "\n".join(
            [*self.lines, f"linalg.yield {names} : {', '.join(term.element for term in yielded)}"]
        )
