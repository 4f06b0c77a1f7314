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


def test_groups_must_have_each_device_once():
    with pytest.raises(strew.Error, match="each device of the mesh once"):
        strew.compile(manual_computation(all_to_all([[0, 6], [1, 7], [2, 4], [3, 3]])))


def sdy_mesh(name, devices):
    mesh = f'#sdy.mesh<["a"=2, "b"=3], device_ids={list(devices)}>'
    return f'"sdy.mesh"() <{{mesh = {mesh}, sym_name = "{name}"}}> : () -> ()\n'


def calling(mesh, given, result, rows):
    """A region in which each rank calls @step on six of the rows of `given`."""
    sharding = f'#sdy.sharding_per_value<[<@{mesh}, [{{"a", "b"}}]>]>'
    return f"""
      {result} = "sdy.manual_computation"({given}) <{{in_shardings = {sharding},
          out_shardings = {sharding}, manual_axes = #sdy<manual_axes{{"a", "b"}}>}}> ({{
      ^bb0(%piece: tensor<6xi32>):
        %moved = func.call @step(%piece) : (tensor<6xi32>) -> tensor<{rows}xi32>
        "sdy.return"(%moved) : (tensor<{rows}xi32>) -> ()
      }}) : (tensor<36xi32>) -> tensor<{6 * rows}xi32>"""


GROUPS = [[4, 0, 1], [2, 5, 3]]
IN_GROUPS = f"replica_groups = dense<{GROUPS}> : tensor<2x3xi64>"
ADDING = """({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %first = tensor.extract %a[] : tensor<i32>
      %second = tensor.extract %b[] : tensor<i32>
      %both = arith.addi %first, %second : i32
      %sum = tensor.from_elements %both : tensor<i32>
      "stablehlo.return"(%sum) : (tensor<i32>) -> ()
    })"""
# Each op, and what a device gets from the pieces of its group when it has this place in it.
ON_DEVICES = {
    f'"stablehlo.all_reduce"(%x) <{{{IN_GROUPS}}}> {ADDING}': lambda pieces, _: pieces.sum(0),
    f'"stablehlo.all_gather"(%x) <{{all_gather_dim = 0, {IN_GROUPS}}}>': (
        lambda pieces, _: pieces.ravel()
    ),
    f'"stablehlo.reduce_scatter"(%x) <{{scatter_dimension = 0, {IN_GROUPS}}}> {ADDING}': (
        lambda pieces, place: pieces.sum(0).reshape(3, 2)[place]
    ),
    f'"stablehlo.all_to_all"(%x) <{{concat_dimension = 0, split_dimension = 0, {IN_GROUPS}}}>': (
        lambda pieces, place: pieces.reshape(3, 3, 2)[:, place].ravel()
    ),
    """"stablehlo.collective_permute"(%x) <{source_target_pairs =
        dense<[[4, 0], [0, 1], [2, 5], [5, 3]]> : tensor<4x2xi64>}>""": (
        lambda pieces, place: pieces[place - 1] * (place > 0)
    ),
}
ORDERS = {"aligned": [4, 0, 1, 2, 5, 3], "mixed": [5, 2, 0, 3, 1, 4], "plain": [0, 1, 2, 3, 4, 5]}


def run_under_each_order(step, rows):
    """Gives the input's pieces, and the result's under each order."""
    results = ", ".join([f"tensor<{6 * rows}xi32>"] * len(ORDERS))
    text = f"""{"".join(sdy_mesh(name, devices) for name, devices in ORDERS.items())}
    func.func private @step(%x: tensor<6xi32>) -> tensor<{rows}xi32> {{
      {step}
      return %y : tensor<{rows}xi32>
    }}
    func.func @main(%x: tensor<36xi32>) -> ({results}) {{
      {"".join(calling(name, "%x", f"%{name}", rows) for name in ORDERS)}
      return {", ".join(f"%{name}" for name in ORDERS)} : {results}
    }}"""
    x = draw((36,), 1, 99, np.int32)
    return x.reshape(6, 6), [each.reshape(6, rows) for each in strew.compile(text)(x)]


@pytest.mark.parametrize("op", ON_DEVICES, ids=lambda op: op.split('"')[1])
def test_collectives_name_devices(op):
    rows = len(ON_DEVICES[op](np.zeros((3, 6)), 0))
    x, results = run_under_each_order(f"%y = {op} : (tensor<6xi32>) -> tensor<{rows}xi32>", rows)
    for devices, result in zip(ORDERS.values(), results, strict=True):
        for group in GROUPS:
            ranks = [devices.index(device) for device in group]
            for place, rank in enumerate(ranks):
                np.testing.assert_array_equal(result[rank], ON_DEVICES[op](x[ranks], place))


def test_partition_id_is_the_device():
    step = """%id = "stablehlo.partition_id"() : () -> tensor<i32>
      %y = strew.view %id : (tensor<i32>) -> tensor<1xi32>"""
    _, results = run_under_each_order(step, 1)
    assert [each.ravel().tolist() for each in results] == list(ORDERS.values())


def test_groups_of_any_order_leave_automatic_axes_alone():
    x = draw((8, 6))
    text = manual_computation(all_to_all([[0, 6], [1, 7], [4, 2], [5, 3]]))
    program = strew.compile(text, placements={"x": "S(0), S(1)"})
    np.testing.assert_array_equal(program(x), x[[0, 6, 5, 3, 4, 2, 1, 7]])


@pytest.mark.parametrize("devices", [[0, 1, 2], [0, 1, 2, 3, 4, 4], [1, 2, 3, 4, 5, 6]])
def test_devices_must_be_those_of_the_mesh(devices):
    with pytest.raises(strew.Error, match="device_ids must list each device"):
        strew.compile(sdy_mesh("mesh", devices) + "func.func @main() { return }")


def test_a_scatter_of_pytorch_refuses_what_is_out_of_range():
    text = """
    func.func @main(%table: tensor<40xf32>, %at: tensor<3x1xi32>, %updates: tensor<3xf32>)
        -> tensor<40xf32> {
      %y = "tm_tensor.scatter"(%updates, %at, %table) <{dimension_map = array<i64: 0>}> ({
      ^bb0(%update: f32, %old: f32):
        "tm_tensor.yield"(%update) : (f32) -> ()
      }) : (tensor<3xf32>, tensor<3x1xi32>, tensor<40xf32>) -> tensor<40xf32>
      return %y : tensor<40xf32>
    }"""
    program = strew.compile(text, mesh={"a": 2}, placements={"table": "S(0)"})
    table, updates = draw((40,)), draw((3,))
    expected = table.copy()
    expected[[39, -40, 5]] = updates
    np.testing.assert_array_equal(program(table, np.int32([[39], [-40], [5]]), updates), expected)
    with pytest.raises(strew.Error, match="out of range for dimension 0"):
        program(table, np.int32([[1], [40], [5]]), updates)


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, *sys.argv[1:]]))
