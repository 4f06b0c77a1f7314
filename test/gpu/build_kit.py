"""Builds the folder that checks strew on real GPUs. `./dev gpu-kit` runs this."""

import argparse
import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llama
import numpy as np
from programs import CASES

from bench.models import Sizes
from test.e2e import routines

SOURCES = Path(__file__).parent / "kit"
TOOLCHAIN = Path(sys.executable).resolve().parents[1]
NVIDIA = re.compile(r"lib(cu|nccl|nv)")
# Its presence shows that a folder is a kit, and so may be replaced.
RUNNER = "strew-kit"


def shared_libraries(program: Path, **environment: str) -> list[Path]:
    """All that the program loads, but for NVIDIA's."""
    listing = subprocess.check_output(["ldd", program], env=os.environ | environment, text=True)
    paths = map(Path, re.findall(r"=> (/\S+)", listing))
    return [path for path in paths if not NVIDIA.match(path.name)]


def add_runner(kit: Path, runner: Path, cudnn: Path) -> None:
    (kit / "lib").mkdir()
    own = [
        path for path in shared_libraries(runner) if path.resolve().is_relative_to(TOOLCHAIN)
    ] + [cudnn]
    for source, target in [(runner, kit / RUNNER), *((x, kit / "lib" / x.name) for x in own)]:
        subprocess.run([TOOLCHAIN / "bin/llvm-strip", source, "-o", target], check=True)
        target.chmod(0o755)
    shutil.copy(SOURCES / "run.sh", kit)


def save_case(name: str, folder: Path) -> tuple[int, list[str]]:
    """Gives its ranks and its flags."""
    if name in CASES:
        program = CASES[name]()
        program.save(folder)
        (folder / "tolerance").write_text(f"{program.tolerance}\n")
        return program.ranks, program.flags
    case = routines.CASES[name]()
    folder.mkdir(parents=True)
    (folder / "program.mlir").write_text(re.sub(r"(@mesh \[\w+ =) \d+", r"\1 1", case.text))
    (folder / "tolerance").write_text(f"{routines.TOLERANCE[case.element]}\n")
    for stem, arrays in (("in", case.inputs), ("expected", case.wanted)):
        for number, array in enumerate(arrays):
            np.save(folder / f"{stem}{number}.npy", np.array(array, order="C"))
    return 1, []


def fill(
    kit: Path, compiler: Path, cases: Iterable[str], sizes: Sizes, traced: Path | None
) -> None:
    """`traced` has the programs that `llama_torch.py trace` wrote."""
    jobs = []
    for name in cases:
        source = kit / "cases" / name / "program.mlir"
        ranks, flags = save_case(name, source.parent)
        jobs.append((source, "program", flags))
        if ranks == 1:
            jobs.append((source, "apart", [*flags, "--temporaries-apart"]))

    (kit / "llama").mkdir()
    shutil.copy(SOURCES / "llama_torch.py", kit / "llama")
    (kit / "llama/sizes.json").write_text(json.dumps(dataclasses.asdict(sizes)))
    for ranks in (n for n in (1, 2, 4, 8) if sizes.kv_heads % n == 0):
        source = kit / f"llama/tensor_parallel_{ranks}.mlir"
        source.write_text(llama.bf16_block(sizes, ranks))
        jobs.append((source, source.stem, []))
    for path in traced.glob("*.mlir") if traced else ():
        jobs.append((Path(shutil.copy(path, kit / "llama")), path.stem, []))

    def compile_one(source: Path, stem: str, flags: list[str]) -> None:
        command = [compiler.resolve(), source.name, "--target=cuda", *flags]
        subprocess.run([*command, "-o", stem + ".so"], cwd=source.parent, check=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda job: compile_one(*job), jobs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compiler", type=Path)
    parser.add_argument("runner", type=Path)
    parser.add_argument("cudnn", type=Path)
    parser.add_argument("traced", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    if folder.exists() and not (folder / RUNNER).exists():
        sys.exit(f"{folder} exists and is not a GPU kit")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        kit = Path(scratch, "new")
        kit.mkdir()
        add_runner(kit, arguments.runner, arguments.cudnn)
        fill(kit, arguments.compiler, [*CASES, *routines.CASES], llama.LARGE, arguments.traced)
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        kit.rename(folder)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"Wrote {folder} ({size / 2**20:.1f} MiB). Copy it to a GPU machine and run its run.sh.")


if __name__ == "__main__":
    main()
