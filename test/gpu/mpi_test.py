"""CUDA under mpirun: each process has a simulated machine, and NCCL passes between them."""

import sys

import programs_test
import pytest
from programs import CASES

from test.runtime.mpirun import mpirun


def launcher(folder, count):
    (folder / "mailbox").mkdir()
    return [*mpirun(), "-x", f"STREW_SIMULATED_MAILBOX={folder}/mailbox", "-n", str(count)]


# The simulated NCCL refuses two ranks on one device, and ranks with different ids never meet.
@pytest.mark.parametrize(
    "name", ["moves_2", "two_axes", "gathered_weights", "cache_update_2", "pipeline"]
)
def test_results(name, tmp_path):
    program = CASES[name]()
    programs_test.check(program, tmp_path, launcher(tmp_path, program.ranks))


def test_too_few_gpus(tmp_path):
    program = CASES["two_axes"]()
    launch = launcher(tmp_path, program.ranks)
    done = programs_test.run(program, tmp_path, launch, STREW_SIMULATED_GPUS="2")
    assert done.returncode != 0
    assert f"needs a GPU for each of {program.ranks} rank(s), and this machine has 2" in done.stderr


def test_processes_that_each_see_only_their_own_gpu(tmp_path):
    as_under_slurm = ["sh", "-c", 'CUDA_VISIBLE_DEVICES=$OMPI_COMM_WORLD_RANK exec "$@"', "sh"]
    launch = launcher(tmp_path, 2) + as_under_slurm
    programs_test.check(CASES["gathered_weights"](), tmp_path, launch, STREW_SIMULATED_GPUS="1")


def test_processes_that_see_the_same_gpu(tmp_path):
    program = CASES["gathered_weights"]()
    done = programs_test.run(program, tmp_path, launcher(tmp_path, 2), STREW_SIMULATED_GPUS="1")
    assert done.returncode != 0 and "do two ranks share a GPU?" in done.stderr


def test_processes_that_nccl_cannot_connect_end_at_the_deadline(tmp_path):
    program = CASES["gathered_weights"]()
    program.flags = ["--timeout=2"]
    done = programs_test.run(program, tmp_path, [*mpirun(), "-n", "2"])
    assert done.returncode != 0 and "ncclCommInitRankConfig did not end within 2 s" in done.stderr


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
