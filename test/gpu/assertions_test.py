"""What an assertion or a branch rules out does not run on the simulated device either."""

import subprocess
import sys

import numpy as np
import pytest

ROWS = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %first = tensor.extract %p[%c0] : tensor<2xi64>
  %start = arith.index_cast %first : i64 to index
  %n = arith.index_cast %count : i64 to index
  %end = arith.addi %start, %n : index
  %fits = arith.cmpi ule, %end, %c8 : index
  cf.assert %fits, "past the end"
  %zeros = arith.constant dense<0.0> : tensor<4xf32>
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zeros) -> tensor<4xf32> {
    %row = tensor.extract_slice %x[%i, 0] [1, 4] [1, 1] : tensor<8x4xf32> to tensor<4xf32>
    %next = arith.addf %sum, %row : tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }"""


def count_by(step):
    return f"""scf.while (%v = %zero) : (i64) -> i64 {{
      %goes = arith.cmpi slt, %v, %hundred : i64
      scf.condition(%goes) %v : i64
    }} do {{
    ^bb0(%v: i64):
      %next = arith.addi %v, {step} : i64
      scf.yield %next : i64
    }}"""


STEP = """
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i64
  %hundred = arith.constant 100 : i64
  %first = tensor.extract %p[%c0] : tensor<2xi64>
  %isPositive = arith.cmpi sgt, %first, %zero : i64
  %row = tensor.extract_slice %x[0, 0] [1, 4] [1, 1] : tensor<8x4xf32> to tensor<4xf32>"""
ADD_TOTAL = """
  %real = arith.sitofp %total : i64 to f32
  %splat = tensor.splat %real : tensor<4xf32>
  %sum = arith.addf %row, %splat : tensor<4xf32>"""


def run(folder, body, numbers, scalar):
    signature = "(%x: tensor<8x4xf32>, %p: tensor<2xi64>, %scalar: i64) -> tensor<4xf32>"
    source = folder / "program.mlir"
    source.write_text(f"func.func @main{signature} {{{body}\nreturn %r : tensor<4xf32>\n}}")
    command = ["test/gpu/tools/strew-run", source, "--target=cuda", f"--output={folder}/out.npy"]
    for index, array in enumerate([np.ones((8, 4), "f4"), numbers, scalar]):
        np.save(folder / f"{index}.npy", array)
        command.append(f"--input={folder}/{index}.npy")
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    "count",
    [
        "%one = arith.constant 1 : index\n%count = tensor.extract %p[%one] : tensor<2xi64>",
        "%count = arith.maxsi %scalar, %scalar : i64",
    ],
)
def test_the_host_does_not_use_a_refused_number(tmp_path, count):
    done = run(tmp_path, count + ROWS, [0, 3000], 3000)
    assert done.returncode != 0 and "past the end" in done.stderr, done.stderr
    assert "outside device memory" not in done.stderr


def test_a_refused_loop_does_not_start(tmp_path):
    body = f"""{STEP}
      cf.assert %isPositive, "the step must be positive"
      %total = {count_by("%first")}{ADD_TOTAL}
      %r = arith.negf %sum : tensor<4xf32>"""
    done = run(tmp_path, body, [0, 0], 0)
    assert done.returncode != 0 and "the step must be positive" in done.stderr, done.stderr


def test_a_loop_in_a_branch_that_is_not_taken_does_not_start(tmp_path):
    body = f"""{STEP}
      %r = scf.if %isPositive -> tensor<4xf32> {{
        %total = {count_by("%scalar")}{ADD_TOTAL}
        scf.yield %sum : tensor<4xf32>
      }} else {{
        scf.yield %row : tensor<4xf32>
      }}"""
    done = run(tmp_path, body, [0, 0], 0)
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), np.ones(4))


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
