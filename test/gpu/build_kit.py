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
from programs import CASES

from bench.models import Sizes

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


def add_runner(kit: Path, runner: Path) -> None:
    (kit / "lib").mkdir()
    own = [path for path in shared_libraries(runner) if path.resolve().is_relative_to(TOOLCHAIN)]
    for source, target in [(runner, kit / RUNNER), *((x, kit / "lib" / x.name) for x in own)]:
        subprocess.run([TOOLCHAIN / "bin/llvm-strip", source, "-o", target], check=True)
        target.chmod(0o755)
    shutil.copy(SOURCES / "run.sh", kit)


def fill(kit: Path, compiler: Path, runner: Path, cases: Iterable[str], sizes: Sizes) -> None:
    add_runner(kit, runner)
    jobs = []
    for name in cases:
        program, folder = CASES[name](), kit / "cases" / name
        program.save(folder)
        (folder / "tolerance").write_text(f"{program.tolerance}\n")
        jobs.append((folder / "program.mlir", program.flags))

    (kit / "llama").mkdir()
    shutil.copy(SOURCES / "llama_torch.py", kit / "llama")
    (kit / "llama/sizes.json").write_text(json.dumps(dataclasses.asdict(sizes)))
    for ranks in (n for n in (1, 2, 4, 8) if sizes.kv_heads % n == 0):
        source = kit / f"llama/tensor_parallel_{ranks}.mlir"
        source.write_text(llama.bf16_block(sizes, ranks))
        jobs.append((source, []))

    def compile_one(source: Path, flags: list[str]) -> None:
        command = [compiler.resolve(), source.name, "--target=cuda", *flags]
        subprocess.run([*command, "-o", source.stem + ".so"], cwd=source.parent, check=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda job: compile_one(*job), jobs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compiler", type=Path)
    parser.add_argument("runner", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    if folder.exists() and not (folder / RUNNER).exists():
        sys.exit(f"{folder} exists and is not a GPU kit")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        kit = Path(scratch, "new")
        kit.mkdir()
        fill(kit, arguments.compiler, arguments.runner, CASES, llama.LARGE)
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        kit.rename(folder)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"Wrote {folder} ({size / 2**20:.1f} MiB). Copy it to a GPU machine and run its run.sh.")


if __name__ == "__main__":
    main()
