"""The pages' commands print what they show, and ranks hold what placements.md says."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from test.conversion.harness import check

OWNERS = re.findall(
    r"^\| `(x = .*?)` \| `(.*?)` \|.*\| `(\d+)` \|$", Path("docs/placements.md").read_text(), re.M
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", Path("docs", page).read_text(), re.M | re.S)


def pattern(shown):
    """Lines in order, with any others between them; `...` is any text, and spaces may be wider."""
    lines = [re.escape(" ".join(line.split())).replace(re.escape("..."), ".*") for line in shown]
    return r"(?s:.*)".join(f"^{line}$" for line in lines if line != ".*")


@pytest.mark.parametrize("page", ["tutorial.md", "architecture.md", "planning.md"])
def test_commands(page, tmp_path):
    (tmp_path / "examples").symlink_to(Path("examples").absolute())
    for block in blocks(page, "mlir") + blocks(page, "python"):
        if named := re.match(r"(?://|#) (\w+\.\w+)\n", block):
            (tmp_path / named[1]).write_text(block)
        else:
            assert any(block in file.read_text() for file in Path("examples").glob("*.mlir"))
    steps = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.M)[1:]
    assert steps
    for step in steps:
        command, *shown = step.splitlines()
        done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        output = done.stderr + done.stdout
        printed = "\n".join(" ".join(line.split()) for line in output.splitlines())
        assert re.search(pattern(shown), printed, re.M), f"{command}\n{output}"


def test_the_table_of_owners_was_found():
    assert len(OWNERS) >= 9


@pytest.mark.parametrize(("mesh", "placements", "owners"), OWNERS)
def test_who_holds_what(mesh, placements, owners):
    """A local program fills each rank's piece with the rank's number."""
    sharding = f"#strew.sharding<@mesh, [{placements}]>"
    piece = f"tensor<?xi64> {{strew.global_type = tensor<{len(owners)}xi64>, strew.sharding = {sharding}}}"
    body, rank = "%start = arith.constant 0 : index", "%start"
    for axis, size in re.findall(r"(\w+) = (\d+)", mesh):
        body += f"""
        %{axis} = strew.axis_index @mesh["{axis}"]
        %{axis}_size = arith.constant {size} : index
        %{axis}_first = arith.muli {rank}, %{axis}_size : index
        %{axis}_rank = arith.addi %{axis}_first, %{axis} : index"""
        rank = f"%{axis}_rank"
    text = f"""strew.mesh @mesh [{mesh}]
    func.func @main(%in: {piece}) -> ({piece}) attributes {{strew.partitioned = @mesh}} {{
      {body}
      %number = arith.index_cast {rank} : index to i64
      %out = linalg.fill ins(%number : i64) outs(%in : tensor<?xi64>) -> tensor<?xi64>
      return %out : tensor<?xi64>
    }}"""
    check(text, [np.zeros(len(owners), np.int64)], [int(owner) for owner in owners], tolerance=0)


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-p", "no:cacheprovider", *sys.argv[1:]]))
