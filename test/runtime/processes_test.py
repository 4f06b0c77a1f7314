"""strew-run under mpirun: the same results as on threads, and clean failure."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from mpirun import mpirun
from running import STREW_RUN, Folder, identity, placed

FOUR = [*mpirun(), "-n", "4", STREW_RUN]
FILES = ["--input=ids.npy", "--input=table.npy", "--output=rows.npy", "--output=product.npy"]
FOREVER = "--repeat=1000000000"
LOOKUP = f"""
    strew.mesh @mesh [x = 2, y = 2]
    func.func @main(%ids: tensor<7xi64> {placed("shard(0), shard(0)")},
                    %table: tensor<9x5xf32> {placed("shard(1), shard(0)")})
        -> (tensor<7x5xf32> {placed("replicate, shard(1)")},
            tensor<7x9xf32> {placed("partial(sum), shard(0)")}) {{
      %empty = tensor.empty() : tensor<7x5xf32>
      %rows = linalg.generic {{
          indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
          iterator_types = ["parallel", "parallel"]}}
          ins(%ids : tensor<7xi64>) outs(%empty : tensor<7x5xf32>) {{
      ^bb0(%id: i64, %out: f32):
        %size = arith.constant 9 : i64
        %fits = arith.cmpi ult, %id, %size : i64
        cf.assert %fits, "token id out of range"
        %row = arith.index_cast %id : i64 to index
        %column = linalg.index 1 : index
        %value = tensor.extract %table[%row, %column] : tensor<9x5xf32>
        linalg.yield %value : f32
      }} -> tensor<7x5xf32>
      %product = strew.einsum "ik,jk->ij" %rows, %table
          : (tensor<7x5xf32>, tensor<9x5xf32>) -> tensor<7x9xf32>
      return %rows, %product : tensor<7x5xf32>, tensor<7x9xf32>
    }}"""


@pytest.fixture
def folder(tmp_path):
    made = Folder(tmp_path)
    made.compile(LOOKUP)
    made.save("ids.npy", np.array([8, 0, 3, 3, 5, 1, 7]))
    made.save("table.npy", np.random.default_rng(0).standard_normal((9, 5), np.float32))
    made.save("rows.npy", np.zeros(1))
    return made


def outcome(folder, *command):
    folder.save("rows.npy", np.zeros(1))
    folder.succeed([*command, *FILES, "--statistics=stats.json"])
    files = folder.files()
    statistics = json.loads(files.pop("stats.json"))
    del statistics["seconds"]
    return files, statistics


def test_processes_give_what_threads_give(folder):
    threads = outcome(folder, STREW_RUN, "program.so")
    rows = folder.load("table.npy")[folder.load("ids.npy")]
    np.testing.assert_array_equal(folder.load("rows.npy"), rows)
    np.testing.assert_allclose(folder.load("product.npy"), rows @ folder.load("table.npy").T, 1e-4)
    assert outcome(folder, *FOUR, "program.so") == threads
    assert outcome(folder, *FOUR, "program.mlir", "--check") == threads


@pytest.mark.parametrize("name", ["all.npz", "all.safetensors"])
def test_processes_write_one_file_of_all_results(folder, name):
    inputs = [flag for flag in FILES if flag.startswith("--input")]
    folder.succeed([STREW_RUN, "program.so", *inputs, f"--output={name}"])
    threads = folder.files()
    (folder.path / name).unlink()
    folder.succeed([*FOUR, "program.so", *inputs, f"--output={name}"])
    assert folder.files() == threads


def test_two_hosts_give_what_threads_give(folder):
    isolated = "unshare --net --map-root-user"
    if folder.call(["sh", "-c", f"{isolated} unshare --uts ip link add type veth"]).returncode:
        pytest.skip("this machine does not let the test make network namespaces")
    script = str(Path(__file__).absolute().with_name("two_hosts.sh"))
    hosts = [*isolated.split(), script, mpirun()[0], "-n", "4", STREW_RUN]
    assert outcome(folder, *hosts, "program.so") == outcome(folder, STREW_RUN, "program.so")


@pytest.mark.parametrize("launcher", [[STREW_RUN], FOUR])
def test_a_failed_assertion_is_told_once(folder, launcher):
    folder.save("ids.npy", np.array([0, 0, 0, 0, 0, 0, 9]))
    message = folder.fail([*launcher, "program.so", *FILES])
    assert message.count("token id out of range") == 1
    assert "error: rank " in message


def test_ranks_that_disagree_are_told_at_the_start(folder):
    def with_last(*arguments):
        three = [*mpirun(), "-n", "3", STREW_RUN, "program.so", *FILES]
        return folder.fail([*three, ":", "-n", "1", STREW_RUN, *arguments])

    other = folder.compile(LOOKUP.replace("shard(1), shard(0)", "shard(0), shard(1)"), "other")
    wider = folder.compile(identity("4xf32", mesh="x = 8"), "wider")
    assert "ranks 0 and 3 were started with different programs" in with_last(other, *FILES)
    assert "ranks 0 and 3 were started with different meshes" in with_last(wider)
    assert "rank 3: no.npy: argument 0" in with_last("program.so", "--input=no.npy", *FILES[1:])
    assert "different --repeat" in with_last("program.so", *FILES, "--repeat=2")
    assert "8 ranks, but there are 4 processes" in folder.fail([*FOUR, wider])


@pytest.mark.parametrize("suffix", ["so", "mlir"])
def test_programs_that_differ_only_in_their_arithmetic(folder, suffix):
    for op in ("addf", "mulf"):
        body = f"%b = arith.{op} %a, %a : tensor<4xf32>\n return %b"
        folder.compile(identity("4xf32", mesh="x = 2").replace("return %a", body), op)
    first = [*mpirun(), "-n", "1", STREW_RUN, f"addf.{suffix}", ":", "-n", "1", STREW_RUN]
    assert "started with different programs" in folder.fail([*first, f"mulf.{suffix}"])
    shutil.copy(folder.path / f"addf.{suffix}", folder.path / f"copy.{suffix}")
    folder.succeed([*first, f"copy.{suffix}"])


def test_a_partial_result_longer_than_a_message(folder):
    values = np.random.default_rng(0).integers(-100, 100, 2**25 + 3, np.int8)
    folder.save("in.npy", values)
    partial = placed("partial(min)")
    library = folder.compile(identity("?xi8", partial, partial, mesh="x = 2"))
    folder.succeed([*mpirun(), "-n", "2", STREW_RUN, library, "--input=in.npy", "--output=out.npy"])
    assert np.array_equal(folder.load("out.npy"), values)


@pytest.mark.parametrize("launcher", [[], FOUR[:-1]])
def test_a_write_that_fails_halfway_leaves_the_old_file(folder, launcher):
    """A limit on file size stands for a full disk. Open MPI's own files are smaller than it."""
    library = folder.compile(identity("?xi8", placed("shard(0), shard(0)")))
    limited = ["prlimit", f"--fsize={2**25}", STREW_RUN, library, f"--sizes={2**25}"]
    message = folder.fail([*launcher, *limited, "--output=rows.npy"])
    assert "cannot write rows.npy: File too large" in message


def test_a_rank_that_never_starts(folder):
    three = [*mpirun(), "-n", "3", STREW_RUN, "program.so", *FILES, "--timeout=2"]
    assert "within 2 s" in folder.fail([*three, ":", "-n", "1", "sleep", "100"])


def interfere(folder, command, act):
    """Calls `act` with the process once it is running, and returns its standard error."""
    before = folder.files()
    with subprocess.Popen(command, cwd=folder.path, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "converting" in process.stderr.readline()
            time.sleep(0.2)
            act(process)
            message = process.communicate(timeout=60)[1]
        finally:
            process.terminate()
    assert process.returncode != 0
    assert folder.files() == before
    return message


def endless(folder, launcher):
    """Its note about a conversion tells that it has started."""
    folder.save("ids.npy", np.zeros(7, np.int32))
    return [*launcher, "program.so", *FILES, FOREVER]


def signal_rank(launcher, rank, number):
    for children in Path(f"/proc/{launcher.pid}/task").glob("*/children"):
        for child in children.read_text().split():
            variables = Path(f"/proc/{child}/environ").read_text().split("\0")
            if f"OMPI_COMM_WORLD_RANK={rank}" in variables:
                os.kill(int(child), number)
                return
    raise AssertionError(f"rank {rank} is not running")


@pytest.mark.parametrize("launcher", [[STREW_RUN], FOUR])
def test_ctrl_c(folder, launcher):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    interfere(folder, endless(folder, launcher), lambda process: process.send_signal(signal.SIGINT))


def test_a_killed_rank(folder):
    command = endless(folder, FOUR)
    assert "rank 2" in interfere(folder, command, lambda job: signal_rank(job, 2, signal.SIGKILL))


def test_a_stuck_rank(folder):
    command = [*endless(folder, FOUR), "--timeout=5"]
    message = interfere(folder, command, lambda job: signal_rank(job, 2, signal.SIGSTOP))
    assert "rank 2 did not arrive within 5 s" in message


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
