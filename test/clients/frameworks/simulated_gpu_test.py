"""The CUDA route from PyTorch, on the simulated device. CPU tensors stand for a GPU's."""

import ctypes as c
import math
import os
from pathlib import Path

import numpy as np
import pytest
import strew
import torch
from processes import on_mesh
from small_models import assert_close, assert_same_gradients, batch, decoder, prompts, sharded
from strew import _dlpack, _native
from strew._parallel import devices, executable, group

LIBRARIES = Path(__file__).parents[3] / "bazel-bin/test/gpu/tools"


def simulate(name, *arguments):
    assert not getattr(_native.runtime(), name)(*arguments), name


def start_device(number):
    """Gives a stream."""
    mailbox = Path(os.environ["TEST_FOLDER"], "mailbox")
    mailbox.mkdir(exist_ok=True)
    os.environ.update(STREW_LIBRARY_PATH=str(LIBRARIES), STREW_SIMULATED_MAILBOX=str(mailbox))
    simulate("cudaSetDevice", number)
    simulate("cudaStreamCreateWithPriority", c.byref(stream := c.c_void_p()), 1, 0)
    return stream


def pretend_tensors_are_on_gpu(number):
    """Each tensor is the device's for the length of a launch on PyTorch's stream."""
    stream, run, take = start_device(number), executable.Launch.run, group.Workspace.__init__
    devices.find_gpu = lambda _: (number, "cuda:sm_90")
    devices.current_stream = lambda _: stream.value
    spans = {}

    def take_workspace(self, owner, size):
        take(self, owner, size)
        spans[self.address.value] = size

    def run_lent(self, part, *addresses):
        lent = {self.workspace.value: spans[self.workspace.value]}
        for tensors, given in zip((self.arguments, self.results), addresses, strict=True):
            for tensor, address in zip(tensors, given, strict=True):
                if address and not tensor.on_host:
                    lent[address] = math.prod(self.shapes(tensor)[1]) * tensor.dtype.itemsize
        lent = {address: size for address, size in lent.items() if size}
        for address, size in lent.items():
            simulate("strewSimAdopt", c.c_void_p(address), c.c_size_t(size), number)
        run(self, part, *addresses)
        simulate("cudaStreamSynchronize", stream)
        for address in lent:
            simulate("strewSimRelease", c.c_void_p(address))

    def create(self, library, sizes, create=executable.Launch.__init__):
        create(self, library, sizes)
        self.arguments, self.results = library.arguments, library.results

    def note_workspace(self, take=executable.Launch.take_workspace):
        workspace = take(self)
        self.workspace = workspace.address
        return workspace

    group.Workspace.__init__, executable.Launch.run = take_workspace, run_lent
    executable.Launch.__init__, executable.Launch.take_workspace = create, note_workspace


@on_mesh(2)
def test_a_training_step(mesh):
    pretend_tensors_are_on_gpu(mesh.get_rank())
    reference = decoder()
    model = sharded(reference, mesh, kwargs=batch(), placements={"*.weight": "shard(0)"})
    for each in model, reference:
        each(**batch()).loss.backward()
    assert_same_gradients(model, reference)
    assert strew.report(model)["collectives"]

    model(**batch() | {"input_ids": torch.full((4, 10), 61)})
    with pytest.raises(strew.Error, match="out of range"):
        model(**batch())


@on_mesh(2)
def test_a_training_step_whose_gradients_go_to_cudnn(mesh):
    pretend_tensors_are_on_gpu(mesh.get_rank())
    reference = decoder()
    model = sharded(reference, mesh, kwargs=batch(), compute_dtype=torch.bfloat16)
    for each in model, reference:
        each(**batch()).loss.backward()
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        assert (ours.grad.full_tensor() - theirs.grad).norm() < 0.1 * theirs.grad.norm()


@on_mesh(2)
def test_generation(mesh):
    pretend_tensors_are_on_gpu(mesh.get_rank())
    reference = decoder().eval()
    model = sharded(reference, mesh, kwargs=prompts(2, 5))
    made = [each.generate(**prompts(2, 5), max_new_tokens=3) for each in (model, reference)]
    assert torch.equal(*made)


@on_mesh(1)
def test_dlpack_both_ways(_):
    _dlpack.DEFAULT_STREAM = start_device(0).value
    x = np.empty(4 * 6 + 4, np.float32)
    x = x[-x.ctypes.data % 16 // 4 :][:24].reshape(4, 6)
    x[:] = np.arange(24).reshape(4, 6)
    simulate("strewSimAdopt", c.c_void_p(x.ctypes.data), c.c_size_t(x.nbytes), 0)
    # It cannot be read from the host, so a copy would fail.
    lent = _dlpack.OnGpu(x.ctypes.data, 0, x.dtype, x.shape, x.strides, x)
    program = strew.compile(
        """func.func @main(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
             %y = arith.addf %x, %x : tensor<4x6xf32>
             return %y : tensor<4x6xf32>
           }""",
        target="cuda",
    )
    y = program(lent)
    assert y.__dlpack_device__() == (_dlpack.CUDA, 0)
    borrowed = _dlpack.borrow(y)
    assert (borrowed.address, borrowed.shape) == (y.pieces[0].address, (4, 6))
    assert_close(torch.tensor(np.array(program(borrowed))), torch.tensor(4 * x))
    del borrowed
    assert not _dlpack._loans


@on_mesh(1)
def test_an_empty_shard(_):
    _dlpack.DEFAULT_STREAM = start_device(0).value
    text = """func.func @main(%x: tensor<1x6xf32>) -> tensor<1x6xf32> {
                %y = arith.addf %x, %x : tensor<1x6xf32>
                return %y : tensor<1x6xf32>
              }"""
    program = strew.compile(text, mesh={"dp": 2}, placements={"x": "shard(0)"}, target="cuda")
    assert np.array_equal(program(np.ones((1, 6), np.float32)), np.full((1, 6), 2))
