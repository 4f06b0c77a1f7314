"""A Python process that is interrupted or forks. Each case is a script of its own."""

import subprocess
import sys

import pytest
from loops import LOOPS

HEAD = f"""
import multiprocessing, os, signal, sys, threading, time
import numpy as np
import strew
LOOPS = {LOOPS!r}
x = np.arange(64, dtype=np.float32).reshape(8, 8)
signal.signal(signal.SIGINT, signal.default_int_handler)

def soon(action, *arguments):
    threading.Timer(0.2, action, arguments).start()

def is_interrupted(work, *arguments):
    soon(os.kill, os.getpid(), signal.SIGINT)
    try:
        work(*arguments)
    except KeyboardInterrupt:
        return True
"""
PRODUCT = """
func.func @main(%a: tensor<?x256xf32>, %b: tensor<256x256xf32>) -> tensor<?x256xf32> {
  %y = strew.matmul %a, %b : (tensor<?x256xf32>, tensor<256x256xf32>) -> tensor<?x256xf32>
  return %y : tensor<?x256xf32>
}"""


def succeeds(script):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", HEAD + script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")


def test_ctrl_c_ends_any_loop_and_the_program_runs_again():
    succeeds("""
for name, text in LOOPS.items():
    program = strew.compile(text)
    assert is_interrupted(program, x, 10**15), name
    assert (program(x, 3) == x + 3).all(), name
""")


def test_only_a_handler_that_raises_ends_a_call():
    succeeds("""
program, alarms = strew.compile(LOOPS["apart"]), []
def count(*_):
    alarms.append(1)
    if len(alarms) == 3:
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise TimeoutError
signal.signal(signal.SIGALRM, count)
signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
try:
    program(x, 10**15)
except TimeoutError:
    assert (program(x, 1) == x + 1).all()
""")


def test_ctrl_c_spares_the_call_of_another_thread():
    succeeds("""
text = '''func.func private @wait(tensor<4xf32>) -> tensor<4xf32> attributes {strew.rule = "r->r"}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = call @wait(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}'''
started, may_end, got = threading.Event(), threading.Event(), []
def wait(arguments, results):
    started.set()
    may_end.wait()
    results[0].data[:] = arguments[0].data
program = strew.compile(text, kernels={"wait": wait})
other = threading.Thread(target=lambda: got.append(program(x[0, :4])))
other.start()
started.wait()
assert is_interrupted(program, x[1, :4])
if os.fork() == 0:
    try:
        program(x[1, :4])
    except strew.Error as error:
        os._exit("forked during a call" not in str(error))
assert os.wait()[1] == 0
may_end.set()
other.join()
assert (got[0] == x[0, :4]).all()
""")


def test_ctrl_c_ends_a_compilation_and_the_process_can_exit():
    succeeds("""
lines = [f"%v{i + 1} = strew.matmul %v{i}, %v0 : (!t, !t) -> !t" for i in range(100_000)]
text = f'''!t = tensor<8x8xf32>
func.func @main(%v0: !t) -> !t {{ {chr(10).join(lines)} return %v100000 : !t }}'''
assert is_interrupted(strew.compile, text)
assert strew._threads._busy, "the compilation should have outlasted the wait"
assert (strew.compile(LOOPS["alone"])(x, 2) == x + 2).all()
""")


def test_forked_workers_get_right_answers():
    """On one rank, products have a team of OpenMP threads."""
    succeeds(f"""
def build(ranks):
    return strew.compile({PRODUCT!r}, mesh={{"tp": ranks}}, auto=True)
programs = [build(1), build(3)]
b = np.float32(np.random.default_rng(0).integers(-3, 4, (256, 256)))
def is_right(rows):
    a = np.full((rows, 256), 2, np.float32)
    return all((program(a, b) == 2 * b.sum(0)).all() for program in programs)
def compiles(rows):
    programs.append(build(2))
    return is_right(rows)
assert is_right(256)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert all(pool.map(is_right, [256, 300, 1, 256]))
    assert pool.apply(compiles, [64])
for calls in (True, False):
    if os.fork() == 0:
        is_wrong = calls and not is_right(256)
        programs.pop()
        sys.exit(is_wrong)
    assert os.wait()[1] == 0
assert is_right(256)
""")


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
