"""Small programs whose collectives follow from the rules alone, each also checked against the unsharded one."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

LOOP_BOUNDS = "%c0 = arith.constant 0 : index\n%c1 = arith.constant 1 : index\n%c4 = arith.constant 4 : index\n"


def collectives(folder: Path, ranks: int, signature: str, body: str) -> list[str]:
    """In the text, `T<8x?>` is a tensor of f32 and `@[...]@` a sharding. The report must foretell what runs."""
    text = f"strew.mesh @mesh [a = {ranks}]\nfunc.func @main{signature} {{\n{LOOP_BOUNDS}{body}\n}}"
    text = re.sub(r"T<(.*?)>", r"tensor<\1xf32>", text)
    text = re.sub(r"@\[(.*?)\]@", r"{strew.sharding = #strew.sharding<@mesh, [\1]>}", text)
    (folder / "program.mlir").write_text(text)
    for command in (
        [
            "strew-compile",
            "program.mlir",
            "--emit=spmd",
            "-o",
            "local.mlir",
            "--report=report.json",
        ],
        ["strew-run", "program.mlir", "--check", "--statistics=statistics.json"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    report, counted = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("report", "statistics")
    )
    kinds = [each["kind"] for each in counted["collectives"]]
    assert sorted(kinds) == sorted(
        each["kind"] for each in report["collectives"] for _ in range(each["count"])
    )
    return kinds


def test_sub_axes_that_do_not_nest_are_reduced_before_they_are_sliced(tmp_path: Path) -> None:
    signature = "(%x: T<36> @[split(3: replicate, 2: partial(sum))]@) -> (T<36> @[split(2: shard(0), 3: replicate)]@)"
    assert collectives(tmp_path, 6, signature, "return %x : T<36>") == ["all_reduce"]


@pytest.mark.parametrize("dim,before,after", [(0, "101x103", "103x101"), (1, "12x800", "16x600")])
def test_a_view_that_cannot_keep_its_sharding_is_one_exchange(
    tmp_path: Path, dim: int, before: str, after: str
) -> None:
    signature = f"(%x: T<{before}> @[shard({dim})]@) -> (T<{after}> @[shard({dim})]@)"
    body = f"%y = strew.view %x : (T<{before}>) -> T<{after}>\nreturn %y : T<{after}>"
    assert collectives(tmp_path, 4, signature, body) == ["exchange"]


def test_a_static_batch_stays_sharded_when_flattened_with_a_dynamic_sequence(
    tmp_path: Path,
) -> None:
    body = """%flat = strew.view %x : (T<8x?x16>) -> T<?x16>
    %exp = math.exp %flat : T<?x16>
    %y = strew.view %exp : (T<?x16>) -> T<8x?x16>
    return %y : T<8x?x16>"""
    assert (
        collectives(tmp_path, 2, "(%x: T<8x?x16> @[shard(0)]@) -> (T<8x?x16> @[shard(0)]@)", body)
        == []
    )


@pytest.mark.parametrize(
    "source",
    [
        "%t = arith.addf %x, %y : T<?x8>\n%n = tensor.dim %y, %c0 : T<?x8>",
        """%t = math.exp %x : T<?x8>
        %d = tensor.dim %x, %c0 : T<?x8>
        %wide = arith.index_cast %d : index to i64
        %n = arith.index_cast %wide : i64 to index""",
        """%n = tensor.dim %x, %c0 : T<?x8>
        %t, %last = scf.while (%a = %x, %i = %c0) : (T<?x8>, index) -> (T<?x8>, index) {
          %goes = arith.cmpi slt, %i, %c4 : index
          scf.condition(%goes) %a, %i : T<?x8>, index
        } do {
        ^bb0(%a: T<?x8>, %i: index):
          %b = arith.addf %y, %a : T<?x8>
          %next = arith.addi %i, %c1 : index
          scf.yield %b, %next : T<?x8>, index
        }""",
        """%n = tensor.dim %x, %c0 : T<?x8>
        %long = arith.cmpi sgt, %n, %c4 : index
        %t = scf.if %long -> T<?x8> {
          %b = math.exp %x : T<?x8>
          scf.yield %b : T<?x8>
        } else {
          scf.yield %x : T<?x8>
        }""",
    ],
)
def test_a_slice_of_all_of_a_dynamic_dimension_keeps_its_sharding(
    tmp_path: Path, source: str
) -> None:
    signature = "(%x: T<?x8> @[shard(0)]@, %y: T<?x8> @[shard(0)]@) -> (T<?x4> @[shard(0)]@)"
    body = f"{source}\n%s = tensor.extract_slice %t[0, 2] [%n, 4] [1, 1] : T<?x8> to T<?x4>\nreturn %s : T<?x4>"
    assert collectives(tmp_path, 3, signature, body) == []


def test_sizes_that_only_an_untaken_branch_equates_stay_apart(tmp_path: Path) -> None:
    body = """%n = tensor.dim %y, %c0 : T<?>
    %half = arith.shrui %n, %c1 : index
    %x = tensor.extract_slice %y[0] [%half] [1] : T<?> to T<?>
    %same = arith.cmpi eq, %n, %half : index
    %t = scf.if %same -> T<?> {
      %sum = arith.addf %x, %y : T<?>
      scf.yield %sum : T<?>
    } else {
      scf.yield %y : T<?>
    }
    %s = tensor.extract_slice %t[0] [%half] [1] : T<?> to T<?>
    return %s : T<?>"""
    assert collectives(tmp_path, 2, "(%y: T<?> @[shard(0)]@) -> (T<?> @[shard(0)]@)", body)


def test_softmax_over_shards_reduces_rows(tmp_path: Path) -> None:
    body = """%empty = tensor.empty() : T<16x4000>
    %y = linalg.softmax dimension(1) ins(%x : T<16x4000>) outs(%empty : T<16x4000>) -> T<16x4000>
    return %y : T<16x4000>"""
    signature = "(%x: T<16x4000> @[shard(1)]@) -> (T<16x4000> @[shard(1)]@)"
    assert collectives(tmp_path, 4, signature, body) == ["all_reduce", "all_reduce"]


@pytest.mark.parametrize(
    "element,start,compare",
    [
        ("i32", "0", "cmpi sgt, %in, %out"),
        ("i32", "9", "cmpi sge, %out, %in"),
        ("f32", "0.0", "cmpf olt, %in, %out"),
    ],
)
def test_an_extremum_spelt_with_select_is_divided(
    tmp_path: Path, element: str, start: str, compare: str
) -> None:
    rows, row = f"tensor<16x4000x{element}>", f"tensor<16x{element}>"
    body = f"""%start = arith.constant dense<{start}> : {row}
    %y = linalg.reduce ins(%x : {rows}) outs(%start : {row}) dimensions = [1] (%in: {element}, %out: {element}) {{
      %takes = arith.{compare} : {element}
      %best = arith.select %takes, %in, %out : {element}
      linalg.yield %best : {element}
    }}
    return %y : {row}"""
    assert collectives(
        tmp_path, 4, f"(%x: {rows} @[shard(1)]@) -> ({row} @[replicate]@)", body
    ) == ["all_reduce"]


def test_a_slice_of_a_fill_is_made_at_its_local_size(tmp_path: Path) -> None:
    body = """%ones = arith.constant dense<1.0> : T<128>
    %part = tensor.extract_slice %ones[3] [64] [1] : T<128> to T<64>
    %y = arith.addf %x, %part : T<64>
    return %y : T<64>"""
    assert collectives(tmp_path, 4, "(%x: T<64> @[shard(0)]@) -> (T<64> @[shard(0)]@)", body) == []
    assert "local_slice" not in (tmp_path / "local.mlir").read_text()


def test_two_views_share_their_flat_form(tmp_path: Path) -> None:
    signature = "(%x: T<1600x5> @[shard(1)]@) -> (T<8000> @[shard(0)]@, T<4000x2> @[shard(0)]@)"
    body = """%flat = strew.view %x : (T<1600x5>) -> T<8000>
    %pairs = strew.view %x : (T<1600x5>) -> T<4000x2>
    return %flat, %pairs : T<8000>, T<4000x2>"""
    assert collectives(tmp_path, 2, signature, body) == ["all_to_all"]
    assert (tmp_path / "local.mlir").read_text().count("strew.view") == 2


def test_a_product_of_empty_tensors_sends_nothing(tmp_path: Path) -> None:
    signature = "(%x: T<24x0x7> @[shard(2)]@, %w: T<7x0>) -> (T<24x0x0> @[replicate]@)"
    body = "%y = strew.matmul %x, %w : (T<24x0x7>, T<7x0>) -> T<24x0x0>\nreturn %y : T<24x0x0>"
    assert collectives(tmp_path, 2, signature, body) == []


def test_an_empty_update_is_inserted_into_shards(tmp_path: Path) -> None:
    signature = "(%x: T<8x3> @[shard(0)]@, %u: T<2x0>) -> (T<8x3> @[shard(0)]@)"
    body = """%y = tensor.insert_slice %u into %x[3, 0] [2, 0] [1, 1] : T<2x0> into T<8x3>
    return %y : T<8x3>"""
    assert collectives(tmp_path, 2, signature, body) == []


@pytest.mark.parametrize("end", ["%c1", "%c4"])
def test_what_a_loop_carries_for_nothing_is_neither_sent_nor_reported(
    tmp_path: Path, end: str
) -> None:
    body = f"""%unused, %y = scf.for %i = %c0 to {end} step %c1 iter_args(%a = %x, %b = %x) -> (T<8x8>, T<8x8>) {{
      %rows = strew.redistribute %a to <@mesh, [shard(0)]> : T<8x8>
      %columns = strew.redistribute %rows to <@mesh, [shard(1)]> : T<8x8>
      %twice = arith.addf %b, %b : T<8x8>
      scf.yield %columns, %twice : T<8x8>, T<8x8>
    }}
    return %y : T<8x8>"""
    assert (
        collectives(tmp_path, 2, "(%x: T<8x8> @[shard(0)]@) -> (T<8x8> @[shard(0)]@)", body) == []
    )


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider"]))
