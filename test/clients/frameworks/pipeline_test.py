"""strew.parallelize with a pipeline, against the same model in one process."""

import pytest
import strew
import torch
from processes import on_mesh
from small_models import assert_close, batch, decoder, prompts, sharded


def pipelined(reference, mesh, **options):
    return sharded(reference, mesh, pipeline=mesh.mesh_dim_names[0], **options)


def assert_same_on_own_stage(model, reference, read):
    held = 0
    for own, plain in zip(model.parameters(), reference.parameters(), strict=True):
        if own.device_mesh.get_coordinate() is None:
            assert own.to_local().numel() == 0
        else:
            held += 1
            assert_close(read(own).full_tensor(), read(plain))
    assert 0 < held < len(list(model.parameters()))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", {"microbatches": 3, "order": "zero-bubble"}),
        ("gpt2", {"interleave": 2, "recompute": "full"}),
    ],
)
@on_mesh(2)
def test_training(mesh, kind, options):
    reference = decoder(kind)
    model = pipelined(reference, mesh, kwargs=batch(), **options)
    optimizers = [torch.optim.SGD(each.parameters(), 0.1, 0.9) for each in (model, reference)]
    for step, rows in enumerate([4, 4, 7]):
        results = [each(**batch(step, rows)) for each in (model, reference)]
        for result in results:
            (3 * result.loss).backward()
        assert_close(results[0].loss, results[1].loss)
        assert_close(results[0].logits, results[1].logits)
        norm = strew.clip_grad_norm_(model.parameters(), 0.5)
        assert_close(norm, torch.nn.utils.clip_grad_norm_(reference.parameters(), 0.5))
        assert_same_on_own_stage(model, reference, lambda each: each.grad)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_same_on_own_stage(model, reference, torch.Tensor.detach)


@on_mesh(2)
def test_generation(mesh):
    reference = decoder().eval()
    model = pipelined(reference, mesh, kwargs=prompts(2, 5))
    made = [each.generate(**prompts(2, 5), max_new_tokens=3) for each in (model, reference)]
    assert torch.equal(*made)


class Normed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 4)
        )

    def forward(self, x):
        return self.layers(x).square().mean()


@on_mesh(2)
def test_what_a_pipeline_cannot_do_is_an_error(mesh):
    x = torch.ones(8, 4)
    with pytest.raises(strew.Error, match=r"layers\.1.*mixes the batch's rows"):
        pipelined(Normed(), mesh, kwargs={"x": x})
    with pytest.raises(strew.Error, match="must return a loss"):
        pipelined(Normed().layers[::2], mesh, kwargs={"input": x})
    with pytest.raises(ValueError, match="norm_type must be above 0"):
        strew.clip_grad_norm_([], 1, "-inf")
    with pytest.raises(ValueError, match="none of the mesh's axes"):
        strew.parallelize(Normed(), x, mesh=mesh, pipeline="stages")
