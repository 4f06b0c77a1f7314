"""The real compiler and NVIDIA's real tools and libraries, none of which needs a GPU."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import llama
import pytest
from programs import CASES

from bench import cases
from bench.emit import emit

FAT_BINARY = bytes.fromhex("50ed55ba")


def tool(name, *arguments, **environment):
    command = [Path(os.environ["STREW_BIN"], name), *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def compile_to(folder, mlir, *flags):
    (folder / "program.mlir").write_text(mlir)
    done = tool("strew-compile", folder / "program.mlir", "-o", folder / "out", *flags)
    assert done.returncode == 0, done.stderr
    return folder / "out"


def assemble(folder, mlir, chip):
    """Gives the PTX, if ptxas keeps everything in registers."""
    ptx = compile_to(folder, mlir, f"--target=cuda:{chip}", "--emit=ptx")
    command = ["ptxas", "--verbose", f"--gpu-name={chip}", ptx, "-o", folder / "cubin"]
    log = subprocess.run(command, capture_output=True, text=True)
    assert log.returncode == 0, log.stderr
    spills = re.findall(r"(\d+) bytes spill stores, (\d+) bytes spill loads", log.stderr)
    assert len(spills) >= ptx.read_text().count(".entry ")
    assert set(spills) <= {("0", "0")}, log.stderr
    return ptx.read_text()


@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", cases.CASES)
def test_large_cases_do_not_spill(name, chip, tmp_path):
    assemble(tmp_path, emit(cases.build(name, "large")), chip)


@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
def test_a_bf16_llama_block_does_not_spill_and_has_only_wide_accesses(chip, tmp_path):
    mlir = llama.bf16_block(llama.LARGE, 8)
    ptx = assemble(tmp_path, mlir, chip)
    # Those that run only if cuDNN declines are left out.
    text = compile_to(tmp_path, mlir, "--target=cuda", "--emit=gpu").read_text()
    usual = re.sub(r"\n    } else {.*?\n    }", "", text, flags=re.DOTALL)
    names = tuple(name + "(" for name in re.findall(r"launch_func.*::@(\w+)", usual))
    kernels = [kernel for kernel in ptx.split(".entry ")[1:] if kernel.startswith(names)]
    assert 'routine "attention"' in usual and len(kernels) >= 5
    accesses = re.findall(r"\b(?:ld|st)\.global\S*", "".join(kernels))
    narrow = [access for access in accesses if not access.endswith((".v4.b32", ".v2.b64"))]
    # A row's log-sum-exp is one number, which tells whether the row sees anything.
    assert len(accesses) > 20 and narrow == ["ld.global.nc.b32"]


@pytest.mark.parametrize(
    "name",
    [
        "functions_bf16",
        "functions_f64",
        "other_reductions",
        "dynamic_sizes",
        "embedding",
        "transposes_complexf64",
        "mixed_widths",
        "scalar_parameters",
        "cache_update_2",
        "carried_scalars",
        "branches_1",
        "scatters_2",
        "epilogues_bf16",
        "reductions_that_nccl_lacks_2",
    ],
)
def test_other_kinds_of_kernel_assemble(name, tmp_path):
    assemble(tmp_path, CASES[name]().mlir(), "sm_80")


@pytest.mark.parametrize(("element", "chip"), [("f8E4M3FN", "sm_80"), ("f8E5M2", "sm_90")])
def test_8_bit_floats_assemble(element, chip, tmp_path):
    mlir = f"""
    !x = tensor<65536x256x{element}>
    !row = tensor<256x{element}>
    strew.mesh @mesh [tp = 2]
    func.func @main(%x: !x {{strew.sharding = #strew.sharding<@mesh, [shard(0)]>}}, %init: !row)
        -> (!row {{strew.sharding = #strew.sharding<@mesh, [replicate]>}}, tensor<65536x256xf16>) {{
      %e = math.exp %x : !x
      %top = linalg.reduce {{ arith.maximumf }} ins(%e : !x) outs(%init : !row) dimensions = [0]
      %half = arith.extf %x : !x to tensor<65536x256xf16>
      return %top, %half : !row, tensor<65536x256xf16>
    }}"""
    ptx = assemble(tmp_path, mlir, chip)
    assert ".entry strew_max_" in ptx


def test_a_library_holds_a_fat_binary(tmp_path):
    library = compile_to(tmp_path, CASES["embedding"]().mlir(), "--target=cuda").read_bytes()
    cubins = library[library.index(FAT_BINARY) :]
    assert b"-arch sm_80" in cubins and b"-arch sm_90" in cubins


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


def test_the_real_libraries_load_and_find_no_gpu(tmp_path):
    library = compile_to(tmp_path, CASES["wide_results_f16"]().mlir(), "--target=cuda")
    done = tool("strew-run", library, CUDA_VISIBLE_DEVICES="")
    lack = "this machine has 0" if has_driver() else "this machine has no NVIDIA driver for CUDA 13"
    assert done.returncode == 1 and done.stderr.endswith(lack + "\n"), done.stderr


@pytest.mark.parametrize(
    ("flag", "environment", "message"),
    [
        ("--target=cuda:sm_52", {}, "unknown chip 'sm_52'; use one of sm_80,"),
        ("--target=cuda", {"STREW_CUDA_TOOLKIT": "nowhere"}, "needs bin/ptxas in nowhere"),
    ],
)
def test_errors(flag, environment, message, tmp_path):
    (tmp_path / "program.mlir").write_text(CASES["slices"]().mlir())
    arguments = [tmp_path / "program.mlir", "-o", tmp_path / "out", flag]
    done = tool("strew-compile", *arguments, **environment)
    assert done.returncode == 1 and message in done.stderr
    assert not (tmp_path / "out").exists()


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
