"""Draws whole programs, with loops, branches and calls, and joins independent ones into a module."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import attention_ops
import extreme_ops
import loop_ops
import movement_ops
import numpy as np
import ordered_ops
import product_ops
from loop_ops import map_alike, map_elements, reduce_along
from program import (
    COMPLEX,
    REALS,
    STORED,
    Arrays,
    Block,
    Dynamic,
    Program,
    Setting,
    UnfitError,
    Value,
    number,
    numbers,
    require,
    spell,
    tensor_type,
    types,
)
from scalars import BINARY, binary_op

Op = Callable[[Program], None]
PLAIN_OPS = attention_ops.OPS | loop_ops.OPS | movement_ops.OPS | ordered_ops.OPS | product_ops.OPS
MOST_TRIPS = 3


def add_ops(p: Program, count: int, ops: dict[Op, int]) -> None:
    for _ in range(count * 20):
        with contextlib.suppress(UnfitError):
            p.rng.choices(list(ops), list(ops.values()))[0](p)
            count -= 1
        if count == 0:
            return


def _fill_region(p: Program) -> None:
    add_ops(p, p.rng.randint(1, 3), ALL_OPS if len(p.blocks) < 3 else PLAIN_OPS)


def _next_state(p: Program, state: Value) -> Value:
    """A function of `state` and of the newest tensor, of the type of `state` and no larger than 3."""
    other = p.pick(lambda value: value.element == state.element)
    if other.shape != state.shape:
        shared = [
            dim
            for dim in range(min(other.rank, state.rank))
            if other.shape[: dim + 1] == state.shape[: dim + 1]
        ]
        if len(shared) < other.rank:
            other = reduce_along(p, other, list(range(len(shared), other.rank)), "max")
    maps = [range(state.rank), range(other.rank)]
    return map_elements(
        p,
        [state, other],
        maps,
        state.shape,
        lambda b, terms: b.clamp(b.binary("sub", *terms), -3, 3),
    )


def _braced(block: Block, *last: str) -> str:
    return "\n".join(["{", *block.lines, *last, "}"])


def loop(p: Program, fill: Op = _fill_region) -> None:
    """Carries a state that the body reads, and a total that it only adds to."""
    start = p.pick_real()
    is_while = p.setting.has_dynamic_control and p.chance(0.5)
    trips = (
        p.scalar_argument(MOST_TRIPS)
        if p.setting.has_dynamic_control
        else p.rng.randint(0, MOST_TRIPS)
    )
    counter = p.value((), "index", MOST_TRIPS, is_scalar=True)
    state = p.value(start.shape, start.element, max(start.bound, 3))
    kind = p.rng.choice(["add", "add", "max"])
    with p.region() as body:
        body.counters.append(counter)
        body.tensors += [state] * p.chance(0.6)
        fill(p)
        term = p.pick_real()
        total = p.value(term.shape, term.element, 0)
        text = f"{binary_op(kind, term.element)} {total.name}, {term.name} : {term.type}"
        added = p.emit(p.value(term.shape, term.element, 0), text, [total, term], BINARY[kind][4])
        body.tensors.remove(added)
        body.tensors.insert(0, state)
        yielded = [_next_state(p, state) if p.chance(0.7) else state, added]
    first = p.accumulator(term.shape, term.element)
    results = [
        p.value(x.shape, x.element, bound)
        for x, bound in ((state, state.bound), (term, first.bound + MOST_TRIPS * term.bound))
    ]
    carried = f"{state.name} = {start.name},\n{total.name} = {first.name}"
    end = trips.name if isinstance(trips, Value) else p.index(trips)
    if is_while:
        results.append(p.value((), "index", MOST_TRIPS, is_scalar=True))
        before, goes_on, next_ = [p.name(x.type) for x in results], p.name("i1"), p.name("index")
        text = (
            f"scf.while ({before[0]} = {start.name},\n{before[1]} = {first.name},\n{before[2]} = {p.index(0)})"
            f" : ({types(results)}) -> ({types(results)}) {{\n{goes_on} = arith.cmpi slt, {before[2]}, {end} : index\n"
            f"scf.condition({goes_on}) {', '.join(before)} : {types(results)}\n}} do "
        )
        body.lines.insert(
            0, f"^bb0({', '.join(f'{x.name}: {x.type}' for x in (state, total, counter))}):"
        )
        step = f"{next_} = arith.addi {counter.name}, {p.index(1)} : index"
        text += _braced(body, step, f"scf.yield {spell(yielded)}, {next_} : {types(results)}")
    else:
        text = f"scf.for {counter.name} = {p.index(0)} to {end} step {p.index(1)} iter_args({carried}) -> ({types(results)}) "
        text += _braced(body, f"scf.yield {spell(yielded)} : {types(results)}")

    def run(arrays: Arrays) -> None:
        now = [arrays[start], arrays[first]]
        for count in range(int(arrays[trips]) if isinstance(trips, Value) else trips):
            arrays.update({state: now[0], total: now[1], counter: count})
            body.run(arrays)
            now = [arrays[value] for value in yielded]
        arrays.update(zip(results, now, strict=False))

    p.record(results, text, [start, first], run)


def _sum_of_a_stretch(p: Program) -> None:
    """Sums squares over as much of a dimension as the innermost loop's counter says."""
    x = p.pick_real(least_rank=1)
    dim = p.rng.randrange(x.rank)
    size = number(x.shape[dim])
    require(0 not in numbers(x.shape))
    counter = p.blocks[-1].counters[-1]
    step = p.rng.randint(0, size // MOST_TRIPS) if p.chance(0.3) else size // MOST_TRIPS
    start, step = p.rng.choice([(size - MOST_TRIPS * step, step), (size, -step)])
    change = p.line(f"arith.muli {counter.name}, {p.index(step)} : index", "index")
    length = p.line(f"arith.addi {p.index(start)}, {change} : index", "index")
    shape = [*x.shape[:dim], Dynamic(size, length), *x.shape[dim + 1 :]]
    type_ = tensor_type(shape, x.element)
    box = f"{[0] * x.rank} [{spell(shape)}] {[1] * x.rank}"
    part = p.line(f"tensor.extract_slice {x.name}{box} : {x.type} to {type_}", type_)
    word = "abcde"[: x.rank]
    equation = f"{word},{word}->{word.replace(word[dim], '')}"
    result = p.value([*shape[:dim], *shape[dim + 1 :]], x.element, size * x.bound**2)

    def compute(array: Any, count: Any) -> Any:
        taken = np.take(array, np.arange(start + step * int(count)), dim)
        return np.einsum(equation, taken, taken)

    text = f'strew.einsum "{equation}" {part}, {part} : ({type_}, {type_}) -> {result.type}'
    p.emit(result, text, [x, counter], compute)


def stretching_loop(p: Program) -> None:
    require(p.setting.has_dynamic_sizes)
    loop(p, _sum_of_a_stretch)


def branch(p: Program) -> None:
    require(p.setting.has_dynamic_control)
    choice = p.offset(1)
    condition = p.line(f"arith.cmpi ne, {choice.name}, {p.index(0)} : index", "i1")
    with p.region() as taken:
        _fill_region(p)
        yes = p.pick()
    with p.region() as other:
        no = p.operand(yes.shape, yes.element)
        if p.chance(0.5):
            no = map_alike(p, [no], lambda body, terms: body.unary(terms[0], []))
    result = p.value(yes.shape, yes.element, max(yes.bound, no.bound))

    def run(arrays: Arrays) -> None:
        block, value = (taken, yes) if arrays[choice] else (other, no)
        block.run(arrays)
        arrays[result] = arrays[value]

    regions = [
        _braced(block, f"scf.yield {value.name} : {value.type}")
        for block, value in ((taken, yes), (other, no))
    ]
    p.record(
        [result], f"scf.if {condition} -> ({result.type}) {regions[0]} else {regions[1]}", [], run
    )


def call(p: Program) -> None:
    """Whatever the callee's ops use from outside becomes a parameter."""
    with p.region() as body:
        _fill_region(p)
        returned = p.pick()
    text = _braced(body, f"return {returned.name} : {returned.type}")
    name = rf"%{p.prefix}_\d+"
    defined = re.findall(rf"({name})(?=(?:, {name})* = |: )", text)
    given = [each for each in dict.fromkeys(re.findall(name, text)) if each not in defined]
    callee = f"@{p.prefix}_{len(p.callees)}"
    parameters = ", ".join(f"{each}: {p.type_of[each]}" for each in given)
    p.callees.append(f"func.func private {callee}({parameters}) -> {returned.type} {text}")
    result = p.value(returned.shape, returned.element, returned.bound)

    def run(arrays: Arrays) -> None:
        body.run(arrays)
        arrays[result] = arrays[returned]

    signature = f"({', '.join(p.type_of[each] for each in given)}) -> {result.type}"
    p.record([result], f"func.call {callee}({', '.join(given)}) : {signature}", [], run)


ALL_OPS: dict[Op, int] = (
    PLAIN_OPS | extreme_ops.OPS | {loop: 6, stretching_loop: 8, branch: 5, call: 2}
)


@dataclass
class Result:
    value: Value
    attributes: list[str]
    alias: Value | None = None


def draw_program(
    seed: str, setting: Setting, count: int, ops: dict[Op, int]
) -> tuple[Program, list[Result]]:
    """With a smaller `count` of ops, one seed gives the start of the same program."""
    p = Program(Random(seed), setting, "v" + re.sub(r"\W", "_", seed))
    if setting.has_large_sizes and p.chance(0.25):
        p.argument(p.rng.sample([1031, 521], 2), p.rng.choice(["f32", "f64", "i32"]))
    while not p.visible():
        with contextlib.suppress(UnfitError):
            p.argument(
                p.shape(p.rng.choice([0, 1, 2, 2, 2, 3, 3, 3, 4])),
                p.rng.choice([*REALS, "i1", COMPLEX]),
            )
    for _ in range(count):
        add_ops(p, 1, ops)
    made = [value for value in p.visible() if value not in p.inputs]
    returned = [value for value in made if not value.is_used or p.chance(0.1)] + p.finals
    results: list[Result] = []
    for value in returned or p.visible()[-1:]:
        free = [
            x
            for x in p.inputs
            if x.shape == value.shape
            and x.type == value.type
            and all(x is not r.alias for r in results)
        ]
        is_aliased = free and p.chance(0.25)
        results.append(
            Result(value, [], p.rng.choice(free))
            if is_aliased
            else Result(value, p.annotations(value, 0.6))
        )
    return p, results


@dataclass
class Module:
    text: str
    inputs: list[Any]
    expected: list[Any]


def join(programs: Sequence[tuple[Program, list[Result]]]) -> Module:
    """One function that holds all the programs side by side, since starting the tools costs more than they do."""

    def annotated(text: str, attributes: list[str]) -> str:
        return f"{text} {{{', '.join(attributes)}}}" if attributes else text

    arguments = [value for p, _ in programs for value in p.inputs]
    module = Module("", [], [])
    parameters, signature = [], []
    for p, results in programs:
        arrays = dict(p.inputs)
        with np.errstate(all="ignore"):
            p.blocks[0].run(arrays)
        module.inputs += [array.astype(STORED[value.element]) for value, array in p.inputs.items()]
        module.expected += [arrays[result.value] for result in results]
        parameters += [
            annotated(f"{value.name}: {value.type}", p.attributes[value]) for value in p.inputs
        ]
        for result in results:
            alias = [f"strew.alias = {arguments.index(result.alias)}"] if result.alias else []
            signature.append(annotated(result.value.type, result.attributes + alias))
    returned = [result.value for _, results in programs for result in results]
    axes = ", ".join(
        f"{name} = {size}" for name, size in zip("abc", programs[0][0].setting.mesh, strict=False)
    )
    separator = ",\n  "
    module.text = "\n".join(
        [
            f"strew.mesh @mesh [{axes}]",
            *(callee for p, _ in programs for callee in p.callees),
            f"func.func @main({separator.join(parameters)})\n-> ({separator.join(signature)}) {{",
            *(line for p, _ in programs for line in p.blocks[0].lines),
            f"return {spell(returned)} : {types(returned)}\n}}\n",
        ]
    )
    return module
