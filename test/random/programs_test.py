"""Random programs, sharded at random, give what NumPy does.

For a longer run:  ./dev bazel run //test/random:programs_test -- --programs=10000 --keep=/some/folder
"""

import argparse
import json
import math
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from random import Random

from checks import MismatchError, call, check_plan, check_results, force
from generator import ALL_OPS, Module, draw_program, join
from placements import draw_hardware, draw_mesh
from program import Setting

from test.runtime.mpirun import mpirun

PROGRAMS_IN_BATCH = 10
MOST_RANKS = 18
MOST_RANKS_IF_LARGE = 4


class Batch:
    """Programs that share a mesh, flags and the tools' processes."""

    def __init__(self, seed: int, folder: Path, runner: str) -> None:
        rng = Random(seed)
        self.seed = seed
        self.folder = folder
        self.runner = runner
        # Processes differ from threads in how they cut large tensors into packets.
        is_large = rng.random() < 0.2 or runner == "mpi"
        self.setting = Setting(
            draw_mesh(rng, MOST_RANKS_IF_LARGE if is_large else MOST_RANKS),
            has_dynamic_sizes=rng.random() < 0.3,
            has_dynamic_control=rng.random() < 0.25,
            has_large_sizes=is_large,
            has_non_finites=rng.random() < 0.25,
        )
        self.flags = ["--hardware=hardware.json"]
        self.flags += [
            flag for flag in ("--widen-reductions", "--no-fold-view-matmul") if rng.random() < 0.15
        ]
        (folder / "hardware.json").write_text(json.dumps(draw_hardware(rng)))
        self.counts = [rng.randint(1, 7) for _ in range(PROGRAMS_IN_BATCH)]
        self.is_forced = rng.random() < 0.4
        self.flags += rng.choice([[], ["--recompute=none"], ["--no-schedule"]])

    def fault(self, counts: Sequence[tuple[int, int]]) -> str | None:
        """What is wrong with these programs, each given by its number and its count of ops."""
        module = join(
            [
                draw_program(f"{self.seed}.{index}", self.setting, count, ALL_OPS)
                for index, count in counts
            ]
        )
        file = "program.mlir"
        (self.folder / file).write_text(f"// {' '.join(self.flags)}\n{module.text}")
        try:
            if self.is_forced:
                (self.folder / file).write_text(force(self.folder, file, "random"))
            self.check(file, module)
        except MismatchError as error:
            return str(error)
        return None

    def check(self, file: str, module: Module) -> None:
        if self.runner == "cuda":
            check_results(self.folder, file, module, [*self.flags, "--target=cuda"])
        elif self.runner == "mpi":
            call(self.folder, "strew-compile", file, *self.flags, "-o", "program.so")
            launcher = [*mpirun(), "-n", str(math.prod(self.setting.mesh))]
            check_results(self.folder, "program.so", module, [], launcher)
        else:
            check_results(self.folder, file, module, self.flags)
            is_dynamic = self.setting.has_dynamic_sizes or self.setting.has_dynamic_control
            check_plan(self.folder, file, self.flags, is_predictable=not is_dynamic)

    def smallest_fault(self) -> str | None:
        """Leaves in the folder the fewest ops that show it."""
        everything = list(enumerate(self.counts))
        if not self.fault(everything):
            return None
        for index, most in everything:
            if self.fault([(index, most)]):
                return next(
                    filter(None, (self.fault([(index, count)]) for count in range(1, most + 1))),
                    "it comes and goes",
                )
        return self.fault(everything) or "it comes and goes"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0, help="of the first batch; each has the next")
    parser.add_argument("--keep", type=Path, help="a folder for the programs that fail")
    parser.add_argument("--runner", choices=["threads", "mpi", "cuda"], default="threads")
    options = parser.parse_args()
    failures = 0
    batches = -(-options.programs // PROGRAMS_IN_BATCH)
    for seed in range(options.seed, options.seed + batches):
        with tempfile.TemporaryDirectory() as name:
            fault = Batch(seed, Path(name), options.runner).smallest_fault()
            if fault:
                failures += 1
                print(f"--seed={seed}: {fault}", flush=True)
                if options.keep:
                    shutil.copytree(name, options.keep / str(seed), dirs_exist_ok=True)
                else:
                    print(Path(name, "program.mlir").read_text())
    print(f"{batches * PROGRAMS_IN_BATCH} programs; {failures} of {batches} batches failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
