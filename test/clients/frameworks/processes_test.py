"""How the processes of strew.parallelize reach each other, and what they say when one cannot."""

import os
import signal
import threading
import time

import pytest
import strew
import torch
import torch.distributed as dist
from processes import on_mesh
from small_models import Function, assert_close, assert_same_gradients, sharded
from strew import _compiler, _native
from torch import nn
from torch.distributed.tensor import DTensor, Shard

ROWS = {"linear.weight": "shard(1)"}


def linear(self, x):
    return self.linear(x)


def put_on_host(name):
    transport = _native.Transport
    _native.Transport = lambda **fields: transport(**fields, host=name.encode())


@pytest.mark.parametrize("hosts", ["aabb", "abcd"])
@on_mesh(2, 2)
def test_across_hosts_and_after_a_failed_assertion(mesh, hosts):
    put_on_host(hosts[mesh.get_rank()])
    reference = nn.Sequential(nn.Embedding(9, 600), nn.Linear(600, 700))
    ids = torch.randint(9, (800,))
    model = sharded(reference, mesh, ids, placements={"*.weight": "shard(0), shard(1)"})
    with pytest.raises(strew.Error, match="out of range"):
        model(torch.where(torch.arange(800) == 799, 9, ids))
    for each in model, reference:
        each(ids).square().mean().backward()
    assert_same_gradients(model, reference)
    assert not [name for name in os.listdir("/dev/shm") if name.startswith("strew")]


@on_mesh(2, 2)
def test_a_mesh_of_some_of_the_processes(mesh):
    torch.manual_seed(mesh["dp"].get_local_rank())
    reference, x = Function(linear), torch.randn(4, 8)
    model = sharded(reference, mesh["tp"], x, placements=ROWS)
    assert_close(model(x), reference(x))
    first = 2 * mesh["dp"].get_local_rank()
    with pytest.raises(strew.Error, match=f"differs between ranks {first} and {first + 1}"):
        model(x + mesh.get_rank())


@on_mesh(2)
def test_only_the_first_rank_compiles(mesh):
    if mesh.get_rank():
        del _compiler.ask
    reference, x = Function(linear), torch.randn(4, 8)
    assert_close(sharded(reference, mesh, x, placements=ROWS)(x), reference(x))


@on_mesh(2)
def test_inputs_and_calls_that_differ_are_errors(mesh):
    reference, x, rank = nn.Linear(8, 6), torch.randn(4, 8), mesh.get_rank()
    model = sharded(reference, mesh, x)
    with pytest.raises(strew.Error, match=r"input differs between ranks 0 and 1.*from_local"):
        model(x + rank)
    with pytest.raises(strew.Error, match=r"has other shapes.*from_local"):
        model(x[: 2 + rank])
    with pytest.raises(strew.Error, match="gradient of output 0 differs"):
        (model(x) * rank).sum().backward()
    with pytest.raises(ValueError, match=r"piece must be \[2, 8\], not \[1, 8\]"):
        model(DTensor.from_local(x[:1], mesh, [Shard(0)], shape=x.shape, stride=x.stride()))
    assert_close(model(x), reference(x))


@on_mesh(2)
def test_what_cannot_be_traced_is_a_located_error(mesh):
    def branches(self, x):
        return self.linear(x) if x.sum() > 0 else x

    model, line = Function(branches), branches.__code__.co_firstlineno + 1
    with pytest.raises(strew.Error, match=rf"processes_test.py:{line}: .*one graph"):
        strew.parallelize(model, torch.randn(4, 8), mesh=mesh)
    assert type(model.linear.weight) is nn.Parameter
    assert model.linear.weight.isfinite().all()
    with pytest.raises(ValueError, match=r"matches no argument; the nearest are linear.weight"):
        sharded(Function(linear), mesh, torch.ones(4, 8), placements={"linear.wieght": "shard(0)"})
    with pytest.raises(strew.Error, match=r"placements\['\*'\] = 'shard\(1\)', for linear.bias"):
        sharded(Function(linear), mesh, torch.ones(4, 8), placements={"*": "shard(1)"})


@on_mesh(2)
def test_nothing_runs_on_stand_ins_without_dynamo(mesh):
    x = torch.randn(4, 8)
    model = sharded(Function(linear), mesh, x)
    with torch.compiler.set_stance("force_eager"), pytest.raises(strew.Error, match="Dynamo"):
        model(x)


def warmed_up(mesh):
    x = torch.randn(4, 8)
    model = sharded(Function(linear), mesh, x, placements=ROWS)
    model(x)
    return lambda: model(x)


@pytest.mark.parametrize("hosts", ["aaa", "abc"])
@on_mesh(3)
def test_a_rank_that_ends_is_named(mesh, hosts):
    put_on_host(hosts[mesh.get_rank()])
    call = warmed_up(mesh)
    dist.barrier()
    if mesh.get_rank() != 2:
        with pytest.raises(strew.Error, match="rank 2 has ended"):
            call()
        time.sleep(1)


@on_mesh(3, timeout=20)
def test_a_rank_that_hangs_is_named_by_the_deadline(mesh):
    call, done = warmed_up(mesh), os.environ["TEST_FOLDER"] + "/done"
    while mesh.get_rank() == 1 and not os.path.exists(done):
        time.sleep(0.1)
    if mesh.get_rank() != 1:
        with pytest.raises(strew.Error, match="rank 1 did not arrive within 20 s"):
            call()
        time.sleep(1)
        os.makedirs(done, exist_ok=True)


@on_mesh(2)
def test_ctrl_c_ends_a_wait(mesh):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    call = warmed_up(mesh)
    if mesh.get_rank() == 0:
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            call()
    dist.barrier()
