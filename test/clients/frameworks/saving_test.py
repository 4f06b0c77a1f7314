"""Gradients that are combined once a step, and logits that are made only if they are read."""

import pytest
import strew
import torch
from processes import on_mesh
from small_models import assert_close, assert_same_gradients, batch, decoder, sharded, whole
from torch.distributed.tensor import DTensor, Shard, distribute_tensor


def reduced_gradients(model):
    collectives = strew.report(model)["collectives"]
    return {
        i for each in collectives if "partial" in each["from"] for i in each["results"] if i > 1
    }


def by_rows(weights):
    return {"input_ids": "shard(0)", "labels": "shard(0)", "*.weight": weights}


@pytest.mark.parametrize(
    ("weights", "limit", "waits"),
    [("replicate", None, True), ("shard(0)", None, False), ("shard(0)", "1GB", True)],
)
@on_mesh(2)
def test_gradients_are_combined_once_a_step_where_memory_allows(mesh, weights, limit, waits):
    reference = decoder()
    options = {"placements": by_rows(weights), "memory_limit": limit, "auto": False}
    model = sharded(reference, mesh, kwargs=batch(length=128), hardware="cpu", **options)
    optimizers = [torch.optim.AdamW(x.parameters(), 1e-2, eps=1e-4) for x in (model, reference)]
    for step, passes in enumerate([3, 3, 1, 2]):
        for part in range(passes):
            for each in model, reference:
                each(**batch(3 * step + part, length=128)).loss.backward()
            if step == 0 == part:
                assert reduced_gradients(model)
            elif step < 3:
                assert bool(reduced_gradients(model)) != waits
            if step == 1 and part == 1:
                assert_same_gradients(model, reference, 1e-3)
        norms = [torch.nn.utils.clip_grad_norm_(x.parameters(), 0.5) for x in (model, reference)]
        assert_close(*norms, 1e-3)
        assert_same_gradients(model, reference, 1e-3)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad(set_to_none=step != 0)
    for each in model, reference:
        each(**batch(length=128)).loss.backward()
    ours, theirs = (
        torch.autograd.grad(x(**batch(1, length=128)).loss, list(x.parameters()))
        for x in (model, reference)
    )
    assert_close(ours[-1], theirs[-1], 1e-3)
    assert_same_gradients(model, reference, 1e-3)


@pytest.mark.parametrize(
    ("kind", "placements"),
    [("llama", by_rows("replicate")), ("gemma2", {"lm_head.weight": "shard(0)"}), ("phi", {})],
)
@on_mesh(2)
def test_logits_never_exist_whole_unless_they_are_read(mesh, kind, placements):
    reference = decoder(kind, vocab_size=4001)
    options = {"placements": placements, "auto": False, "recompute": "full"}
    model = sharded(reference, mesh, kwargs=batch(length=256), **options)
    # The second length is symbolic.
    for length in 256, 301:
        ours, theirs = (each(**batch(length=length)) for each in (model, reference))
        for output in ours, theirs:
            output.loss.backward()
        assert_close(ours.loss, theirs.loss)
        assert_same_gradients(model, reference)
        share = 2 if placements else 1
        assert strew.report(model)["peak_bytes"] < theirs.logits.nbytes / share
    torch.optim.SGD(model.parameters(), 1).step()
    assert_close(ours.logits, theirs.logits)


@on_mesh(2)
def test_logits_that_were_left_out_as_a_dtensor_and_in_a_loss(mesh):
    reference, given = decoder(vocab_size=200), batch()
    model = sharded(reference, mesh, kwargs=given, memory_limit="1GB")
    rows = {n: distribute_tensor(x, mesh, [Shard(0)]) for n, x in given.items() if n != "use_cache"}
    logits = model(**given | rows).logits
    assert isinstance(logits, DTensor)
    assert_close(whole(logits), reference(**given).logits)
    for each in model, reference:
        output = each(**given)
        (output.loss + output.logits.square().mean()).backward()
    assert_same_gradients(model, reference)

    unread = sharded(reference, mesh, kwargs=given, memory_limit="1GB")
    logits = unread(**given).logits
    unread.lm_head.weight.data.mul_(2)
    assert_close(logits, reference(**given).logits)


@on_mesh(2)
def test_an_alias_of_a_gradient_follows_its_sum(mesh):
    reference = decoder()
    options = {"placements": by_rows("replicate"), "auto": False, "hardware": "cpu"}
    model = sharded(reference, mesh, kwargs=batch(length=128), **options)
    for aliased_after in 0, 1:
        for part in range(4):
            for each in model, reference:
                each(**batch(part, length=128)).loss.backward()
            if part == aliased_after:
                alias = model.lm_head.weight.grad.detach()
                alias.sum()
        assert not reduced_gradients(model)
        assert_close(whole(alias), reference.lm_head.weight.grad)
        for each in model, reference:
            each.zero_grad()
