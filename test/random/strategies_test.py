"""Every strategy of every op's rule gives what the unsharded op does.

Each round draws one example of each kind of op. For more:

    ./dev bazel run //test/random:strategies_test -- --rounds=20 --keep=/some/folder
"""

import argparse
import itertools
import shutil
import sys
import tempfile
from pathlib import Path
from random import Random

from attention_ops import soft_attention
from checks import MismatchError, call, force, input_flags
from generator import PLAIN_OPS, Op, draw_program, join
from program import Setting

MESHES = [[2], [3], [2], [3], [2, 2], [4], [2, 3]]
MOST_STRATEGIES = 150


def check(op: Op, seed: int, folder: Path) -> int:
    """Gives the number of strategies, of the first example that has some and not too many."""
    rng = Random(f"{op.__name__}.{seed}")
    for attempt in itertools.count():
        setting = Setting(rng.choice(MESHES), rng.random() < 0.25, has_dynamic_control=False)
        p, results = draw_program(f"{op.__name__}.{seed}.{attempt}", setting, 1, {op: 1})
        if not p.blocks[0].steps:
            continue
        module = join([(p, results)])
        (folder / "source.mlir").write_text(module.text)
        text = force(folder, "source.mlir", "every")
        count = int(text.split()[1])
        if count <= MOST_STRATEGIES:
            break
    (folder / "program.mlir").write_text(text)
    call(folder, "strew-run", "program.mlir", "--check", *input_flags(folder, module))
    return count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0, help="of the first round; each has the next")
    parser.add_argument("--keep", type=Path, help="a folder for the programs that fail")
    options = parser.parse_args()
    failures = strategies = 0
    for seed, op in itertools.product(
        range(options.seed, options.seed + options.rounds), [*PLAIN_OPS, soft_attention]
    ):
        with tempfile.TemporaryDirectory() as name:
            try:
                strategies += check(op, seed, Path(name))
            except MismatchError as error:
                failures += 1
                print(f"--seed={seed}, {op.__name__}: {error}", flush=True)
                if options.keep:
                    shutil.copytree(name, options.keep / f"{op.__name__}{seed}", dirs_exist_ok=True)
    print(f"{strategies} strategies agree; {failures} examples failed")
    return 1 if failures or not strategies else 0


if __name__ == "__main__":
    sys.exit(main())
