"""Imported scatters and control flow, against NumPy."""

import subprocess
import sys

import numpy as np
import pytest
import strew

MESH = {"a": 2, "b": 3}
ON_SIMULATED_GPU = "test/gpu/tools/strew-run"


def tensor(array):
    element = {"float32": "f32", "int32": "i32"}[array.dtype.name]
    return f"tensor<{'x'.join([*map(str, array.shape), element])}>"


def scatter(table, indices, updates, numbers, combiner="arith.addf"):
    types = f"{tensor(table)}, {tensor(indices)}, {tensor(updates)}"
    combine = f"""%empty = tensor.empty() : tensor<f32>
        %new = linalg.map {{ {combiner} }} ins(%old, %update : tensor<f32>, tensor<f32>)
            outs(%empty : tensor<f32>)"""
    return f"""
    func.func @main(%table: {tensor(table)}, %indices: {tensor(indices)},
                    %updates: {tensor(updates)}) -> {tensor(table)} {{
      %result = "stablehlo.scatter"(%table, %indices, %updates)
          <{{scatter_dimension_numbers = #stablehlo.scatter<{numbers}>}}> ({{
      ^bb0(%old: tensor<f32>, %update: tensor<f32>):
        {combine if combiner else ""}
        "stablehlo.return"({"%new" if combiner else "%update"}) : (tensor<f32>) -> ()
      }}) : ({types}) -> {tensor(table)}
      return %result : {tensor(table)}
    }}"""


def draw(shape, low=-9, high=9, dtype=np.float32):
    return np.random.default_rng([*shape, high]).integers(low, high, shape).astype(dtype)


ROWS = """update_window_dims = [1], inserted_window_dims = [0],
          scatter_dims_to_operand_dims = [0], index_vector_dim = 1"""
COMBINERS = {"arith.addf": np.add, "arith.maximumf": np.maximum, "": lambda _, update: update}


@pytest.mark.parametrize("combiner", COMBINERS)
@pytest.mark.parametrize(
    ("rows", "of_table", "of_updates"),
    [
        (101, "R, S(0)", "S(0), R"),
        (120, "shard(0, groups = 3), S(0)", "R, R"),
        (4, "S(0), S(0)", "R, S(1)"),
        (40, "S(1), R", "S(0), S(0)"),
    ],
)
def test_rows(combiner, rows, of_table, of_updates):
    inputs = draw((rows, 5)), draw((200,), -3, rows + 3, np.int32), draw((200, 5))
    expected = inputs[0].copy()
    for index, update in zip(*inputs[1:], strict=True):
        if 0 <= index < rows:
            expected[index] = COMBINERS[combiner](expected[index], update)
    placements = {"table": of_table, "updates": of_updates}
    text = scatter(*inputs, ROWS, combiner)
    program = strew.compile(text, mesh=MESH, placements=placements, results={0: of_table})
    np.testing.assert_array_equal(program(*inputs), expected)


@pytest.mark.parametrize("placements", ["S(0), S(1)", "S(2), S(1)"])
def test_batches_of_windows(placements):
    inputs = draw((2, 50, 7)), draw((2, 30, 2), -1, 50, np.int32), draw((2, 30, 3))
    inputs[1][..., 0] %= 8
    expected = inputs[0].copy()
    for batch, number in np.ndindex(2, 30):
        column, row = inputs[1][batch, number]
        if 0 <= row <= 47 and column < 7:
            expected[batch, row : row + 3, column] += inputs[2][batch, number]
    numbers = """update_window_dims = [2], inserted_window_dims = [2], input_batching_dims = [0],
        scatter_indices_batching_dims = [0], scatter_dims_to_operand_dims = [2, 1],
        index_vector_dim = 2"""
    program = strew.compile(scatter(*inputs, numbers), mesh=MESH, placements={"table": placements})
    np.testing.assert_array_equal(program(*inputs), expected)


def test_a_large_table_stays_put_and_is_not_swept():
    """Offering each update to each row would take 2e12 steps, and the test would time out."""
    inputs = draw((1 << 21, 4)), draw((1 << 18,), 0, 1 << 21, np.int32), draw((1 << 18, 4))
    placements = {"table": "S(0)", "*": "R"}
    text = scatter(*inputs, ROWS)
    program = strew.compile(text, mesh={"a": 2}, placements=placements, results={0: "S(0)"})
    assert program.report["collectives"] == []
    expected = inputs[0].copy()
    np.add.at(expected, inputs[1], inputs[2])
    np.testing.assert_array_equal(program(*inputs), expected)


def test_on_the_simulated_gpu(tmp_path):
    inputs = draw((101, 5)), draw((20,), -3, 104, np.int32), draw((20, 5))
    command = [ON_SIMULATED_GPU, "-", "--target=cuda", "--check", "--mesh=a=2", "--arg=0=S(0)"]
    for number, array in enumerate(inputs):
        np.save(tmp_path / f"{number}.npy", array)
        command.append(f"--input={tmp_path}/{number}.npy")
    subprocess.run(command, input=scatter(*inputs, ROWS), text=True, check=True)


def loop(limit):
    types = "tensor<i32>, tensor<8x8xf32>, tensor<8xf32>"
    arguments = "%i: tensor<i32>, %weight: tensor<8x8xf32>, %state: tensor<8xf32>"
    return f"""
    func.func @main(%n: tensor<i32>, %w: tensor<8x8xf32>, %x: tensor<8xf32>)
        -> (tensor<i32>, tensor<8xf32>) {{
      %one = arith.constant dense<1> : tensor<i32>
      %four = arith.constant dense<4> : tensor<i32>
      %flag = tensor.empty() : tensor<i1>
      %last:3 = "stablehlo.while"(%one, %w, %x) ({{
      ^bb0({arguments}):
        %more = linalg.map ins(%i, {limit} : tensor<i32>, tensor<i32>) outs(%flag : tensor<i1>)
            (%a: i32, %b: i32, %out: i1) {{
          %less = arith.cmpi slt, %a, %b : i32
          linalg.yield %less : i1
        }}
        "stablehlo.return"(%more) : (tensor<i1>) -> ()
      }}, {{
      ^bb0({arguments}):
        %j = linalg.map {{ arith.addi }} ins(%i, %one : tensor<i32>, tensor<i32>)
            outs(%one : tensor<i32>)
        %next = "stablehlo.case"(%i) ({{
          "stablehlo.return"(%x) : (tensor<8xf32>) -> ()
        }}, {{
          %negated = arith.negf %state : tensor<8xf32>
          "stablehlo.return"(%negated) : (tensor<8xf32>) -> ()
        }}, {{
          %product = strew.matmul %weight, %state : (tensor<8x8xf32>, tensor<8xf32>) -> tensor<8xf32>
          "stablehlo.return"(%product) : (tensor<8xf32>) -> ()
        }}) : (tensor<i32>) -> tensor<8xf32>
        "stablehlo.return"(%j, %weight, %next) : ({types}) -> ()
      }}) : ({types}) -> ({types})
      return %last#0, %last#2 : tensor<i32>, tensor<8xf32>
    }}"""


@pytest.mark.parametrize("limit", ["%four", "%n"])
def test_loops_and_branches(limit):
    w, x = draw((8, 8)), draw((8,))
    count, y = strew.compile(loop(limit), mesh=MESH, placements={"w": "S(0), S(1)"})(4, w, x)
    assert count == 4
    np.testing.assert_array_equal(y, w @ w @ -x)


@pytest.mark.parametrize("size", [1, 2, 13, 64])
def test_sort_is_stable(size):
    keys, tags = draw((6, size)), draw((6, size), 0, 999, np.int32)
    types = f"{tensor(keys)}, {tensor(tags)}"
    text = f"""
    func.func @main(%keys: {tensor(keys)}, %tags: {tensor(tags)}) -> ({types}) {{
      %sorted:2 = "stablehlo.sort"(%keys, %tags) <{{dimension = 1 : i64}}> ({{
      ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<i32>, %d: tensor<i32>):
        %x = tensor.extract %a[] : tensor<f32>
        %y = tensor.extract %b[] : tensor<f32>
        %less = arith.cmpf olt, %x, %y : f32
        %answer = tensor.from_elements %less : tensor<i1>
        "stablehlo.return"(%answer) : (tensor<i1>) -> ()
      }}) : ({types}) -> ({types})
      return %sorted#0, %sorted#1 : {types}
    }}"""
    program = strew.compile(text, mesh=MESH, placements={"keys": "S(1), S(0)"})
    order = np.argsort(keys, kind="stable")
    for ours, given in zip(program(keys, tags=tags), (keys, tags), strict=True):
        np.testing.assert_array_equal(ours, np.take_along_axis(given, order, 1))


def manual_computation(collective):
    sharding = '#sdy.sharding_per_value<[<@mesh, [{"a", ?}, {?}]>]>'
    return f"""
    "sdy.mesh"() <{{mesh = #sdy.mesh<["a"=4, "b"=2]>, sym_name = "mesh"}}> : () -> ()
    func.func @main(%x: tensor<8x6xf32>) -> tensor<8x6xf32> {{
      %y = "sdy.manual_computation"(%x) <{{in_shardings = {sharding}, out_shardings = {sharding},
                                          manual_axes = #sdy<manual_axes{{"a"}}>}}> ({{
      ^bb0(%piece: tensor<2x6xf32>):
        %moved = {collective} : (tensor<2x6xf32>) -> tensor<2x6xf32>
        "sdy.return"(%moved) : (tensor<2x6xf32>) -> ()
      }}) : (tensor<8x6xf32>) -> tensor<8x6xf32>
      return %y : tensor<8x6xf32>
    }}"""


def all_to_all(groups):
    return f""""stablehlo.all_to_all"(%piece) <{{concat_dimension = 0 : i64,
        split_dimension = 0 : i64, replica_groups = dense<{groups}> : tensor<4x2xi64>}}>"""


@pytest.mark.parametrize(
    ("collective", "rows"),
    [
        (all_to_all([[0, 4], [1, 5], [2, 6], [3, 7]]), [0, 4, 2, 6, 1, 5, 3, 7]),
        (
            """"stablehlo.collective_permute"(%piece) <{source_target_pairs =
                dense<[[0, 2], [1, 3], [6, 0], [7, 1], [2, 6], [3, 7]]> : tensor<6x2xi64>}>""",
            [6, 7, 0, 1, 8, 8, 2, 3],
        ),
    ],
)
def test_collectives_by_hand(collective, rows):
    x = draw((8, 6))
    program = strew.compile(manual_computation(collective), placements={"x": "S(0), S(1)"})
    np.testing.assert_array_equal(program(x), np.pad(x, [(0, 1), (0, 0)])[rows])
    assert not any("b" in each["axes"] for each in program.report["collectives"])


def test_groups_must_follow_the_mesh():
    with pytest.raises(strew.Error, match="groups that run along axes"):
        strew.compile(manual_computation(all_to_all([[0, 6], [1, 7], [2, 4], [3, 5]])))


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, *sys.argv[1:]]))
