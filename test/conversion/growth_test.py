"""Programs with hundreds of loops, branches, arguments or live buffers."""

import re
import sys

import numpy as np
import pytest
from harness import call, check, draw, host_program

T = "tensor<16xf32>"
STEPS = {
    "for": """%x{next} = scf.for %i = %c0 to %n step %c1 iter_args(%h = %x{this}) -> {T} {{
      %sum = arith.addf %h, %x0 : {T}
      scf.yield %sum : {T}
    }}""",
    "if": """%k{this} = arith.constant {this} : index
    %p{this} = arith.cmpi sgt, %k{this}, %n : index
    %x{next} = scf.if %p{this} -> {T} {{
      %sum = arith.addf %x{this}, %x0 : {T}
      scf.yield %sum : {T}
    }} else {{
      scf.yield %x{this} : {T}
    }}""",
}


def in_a_row(kind, count):
    steps = "\n".join(STEPS[kind].format(this=n, next=n + 1, T=T) for n in range(count))
    return f"""func.func @main(%x0: {T}, %n: index) -> {T} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      {steps}
      return %x{count} : {T}
    }}"""


@pytest.mark.parametrize(("kind", "additions"), [("for", 600), ("if", 297)])
def test_control_flow_in_a_row(kind, additions, tmp_path):
    x = draw(16, element="i32").astype(np.float32)
    check(in_a_row(kind, 300), [x, np.int64(2)], x * (additions + 1), tolerance=0)

    def lines_of_llvm(count):
        (tmp_path / "a.mlir").write_text(in_a_row(kind, count))
        done = call("strew-compile", tmp_path / "a.mlir", "--emit=llvm", "-o", "-")
        assert done.returncode == 0, done.stderr
        return done.stdout.count("\n")

    assert lines_of_llvm(300) <= 10 * lines_of_llvm(30)


def test_many_live_buffers_take_their_own_bytes():
    """All temporaries are made before a barrier, and used after it."""
    count = 500
    types = [f"tensor<{16 * (1 + n % 7)}xf32>" for n in range(count)]

    def each(text):
        return [text.format(n=n, T=types[n]) for n in range(count)]

    program = "\n".join(
        [
            f"func.func @main({', '.join(each('%w{n}: {T}'))})",
            f"-> ({', '.join(each('{T} {{strew.alias = {n}}}'))}) {{",
            *each("%e{n} = math.exp %w{n} : {T}"),
            f"%b:{count} = strew.barrier {', '.join(each('%e{n}'))} : {', '.join(types)}",
            *each("%y{n} = arith.subf %w{n}, %b#{n} : {T}"),
            f"return {', '.join(each('%y{n}'))} : {', '.join(types)}\n}}",
        ]
    )
    planned = host_program(program, "--strew-plan-memory")
    assert re.search(rf"workspace %c{sum(64 * (1 + n % 7) for n in range(count))}\b", planned)
    offsets = re.findall(r"strew_host.advance \S+ by %c(\d+)", planned)
    ends = sorted((int(at), int(at) + 64 * (1 + n % 7)) for n, at in enumerate(offsets))
    assert len(ends) == count
    assert all(ends[n][1] == ends[n + 1][0] for n in range(count - 1))


def test_thousands_of_arguments_on_one_line_keep_their_names(tmp_path):
    count = 5000
    arguments = ", ".join(f"%w{i}: {T}" for i in range(count))
    results = ", ".join(f"{T} {{strew.alias = {i}}}" for i in range(count))
    steps = "\n".join(f"%n{i} = math.exp %w{i} : {T}" for i in range(count))
    returned = f"{', '.join(f'%n{i}' for i in range(count))} : {', '.join([T] * count)}"
    text = f"func.func @main({arguments}) -> ({results}) {{\n{steps}\nreturn {returned}\n}}"
    (tmp_path / "in.mlir").write_text(text)
    flags = ["--mesh=dp=2", f"--arg=w{count - 1}=shard(0)", "--emit=spmd"]
    done = call("strew-compile", tmp_path / "in.mlir", *flags)
    assert f"%arg{count - 1}: tensor<8xf32>" in done.stdout, done.stderr


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, *sys.argv[1:]]))
