"""What JAX and PyTorch save is converted, and then runs without them."""

import dataclasses
import struct
import subprocess
import sys

import jax
import numpy as np
import pytest
import strew
import torch
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec
from strew import convert

X, W = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in [(6, 8), (8, 4)])


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, errors="replace")


def run_on(folder, program, *inputs, flags=()):
    for index, array in enumerate(inputs):
        np.save(folder / f"{index}.npy", array)
    flags = [*flags, *(f"--input={index}.npy" for index in range(len(inputs)))]
    done = run("strew-run", program, "--output=y.npy", *flags, cwd=folder)
    assert done.returncode == 0, done.stderr
    return np.load(folder / "y.npy")


def in_flatbuffer(module):
    """As `Exported.serialize` lays it out, which needs a package that JAX does not depend on."""
    fields = struct.pack("<16H", 32, 8, *[0] * 13, 4)
    return struct.pack("<I", 36) + fields + struct.pack("<iII", 32, 4, len(module)) + module


@pytest.fixture(scope="module")
def saved_by_jax():
    mesh = AbstractMesh((2,), ("tp",))
    x = jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=NamedSharding(mesh, PartitionSpec()))
    w = jax.ShapeDtypeStruct(W.shape, W.dtype, sharding=NamedSharding(mesh, PartitionSpec("tp")))
    function = jax.jit(lambda params, x: jax.nn.relu(x @ params["w"]))
    lowered = function.trace({"w": w}, x).lower(lowering_platforms=("cpu",))
    module = lowered.compiler_ir()
    portable = jax.export.export(function, platforms=["cpu"])({"w": w}, x).mlir_module_serialized
    return {
        "text": lowered.as_text(debug_info=True).encode(),
        "generic": module.operation.get_asm(
            binary=True, print_generic_op_form=True, enable_debug_info=True
        ),
        "bytecode": mlir.module_to_bytecode(module),
        "portable": portable,
        "exported": in_flatbuffer(portable),
    }


@pytest.mark.parametrize("form", ["text", "generic", "bytecode", "portable", "exported"])
def test_stablehlo(saved_by_jax, form, tmp_path):
    saved, output = tmp_path / "saved", tmp_path / "f.mlir"
    saved.write_bytes(saved_by_jax[form])
    assert "python -m strew.convert saved" in run("strew-run", "saved", cwd=tmp_path).stderr
    with pytest.raises(strew.Error, match=r"python -m strew\.convert"):
        strew.compile(saved)

    assert convert.main([str(saved), "-o", str(output)]) == 0
    arguments = strew.compile(output).report["arguments"]
    assert {each["name"]: each["sharding"] for each in arguments} == {
        "params.w": "shard(0)",
        "x": "replicate",
    }
    np.testing.assert_allclose(run_on(tmp_path, output, W, X), (X @ W).clip(0), atol=1e-5)


def test_text_without_names_and_exports_for_several_platforms(tmp_path, capsys):
    saved, output, function = tmp_path / "saved", tmp_path / "f.mlir", jax.jit(lambda x, w: x @ w)
    exporter = jax.export.export(function, platforms=["tpu", "cpu"])
    for data, names in [
        (function.lower(X, W).as_text().encode(), ["arg0", "arg1"]),
        (exporter(X, W).mlir_module_serialized, ["x", "w"]),
    ]:
        saved.write_bytes(data)
        assert convert.main([str(saved), "-o", str(output)]) == 0
        program = strew.compile(output)
        assert program.argument_names == names
        np.testing.assert_allclose(program(X, W), X @ W, atol=1e-5)

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 8"), X.dtype)
    saved.write_bytes(exporter(rows, W).mlir_module_serialized)
    assert convert.main([str(saved), "-o", str(output)]) == 1
    assert "symbolic sizes" in capsys.readouterr().err


def test_pt2(tmp_path):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 8))
    model[2].weight, x = model[0].weight, torch.from_numpy(X)
    shapes = ({0: torch.export.Dim("rows")},)
    torch.export.save(
        torch.export.export(model, (x[:3],), dynamic_shapes=shapes), tmp_path / "m.pt2"
    )
    for tool in "strew-run", "strew-opt":
        assert "python -m strew.convert m.pt2" in run(tool, "m.pt2", cwd=tmp_path).stderr

    assert convert.main([str(tmp_path / "m.pt2"), "-o", str(tmp_path / "m.mlir")]) == 0
    y = run_on(tmp_path, "m.mlir", X, flags=["--mesh=tp=2", "--arg=0.weight=shard(0)"])
    np.testing.assert_allclose(y, model(x).detach(), atol=1e-5)


def test_pt2_with_a_class_that_the_converter_lacks(tmp_path):
    @dataclasses.dataclass
    class Output:
        y: torch.Tensor

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("w", torch.from_numpy(W), persistent=False)

        def forward(self, x):
            return Output(x @ self.w)

    torch.export.register_dataclass(Output, serialized_type_name="convert_test.Output")
    torch.export.save(torch.export.export(Model(), (torch.from_numpy(X),)), tmp_path / "m.pt2")
    done = run(sys.executable, "-m", "strew.convert", "m.pt2", "-o", "m.mlir", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    np.testing.assert_allclose(run_on(tmp_path, "m.mlir", X), X @ W, atol=1e-5)


def test_failures_leave_the_files_alone(saved_by_jax, tmp_path, capsys):
    saved, link, old = (tmp_path / f"{name}.mlir" for name in ("saved", "link", "old"))
    old.write_text("old")
    saved.write_bytes(saved_by_jax["text"])
    link.symlink_to(saved)
    for output, message in (link, "would replace"), ("m.pt2", "ends in .mlir"), ("no/m", "No such"):
        assert convert.main([str(saved), "-o", str(tmp_path / output)]) == 1
        assert message in capsys.readouterr().err
    assert saved.read_bytes() == saved_by_jax["text"]

    for damaged in b"", b"\0\xff", b"PK\3\4", *(each[:-99] for each in saved_by_jax.values()):
        saved.write_bytes(damaged)
        assert convert.main([str(saved), "-o", str(old)]) == 1
        assert f"error: {saved}" in capsys.readouterr().err
    assert old.read_text() == "old"
    assert set(tmp_path.iterdir()) == {saved, link, old}

    done = run(sys.executable, "-m", "strew.convert", "missing", "-o", "m.mlir", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, "error: missing: No such file or directory\n")
