"""Training under strew.parallelize, against one device."""

import copy
import gc
import os
import weakref

import pytest
import strew
import torch
import torch.distributed.checkpoint as checkpoint
import transformers as hf
from processes import fast_links, on_mesh
from small_models import (
    Function,
    assert_close,
    assert_same_gradients,
    batch,
    decoder,
    sharded,
    whole,
)
from torch import nn
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor


def check_step(model, reference, given, tolerance=1e-4):
    losses = [each(**given).loss for each in (model, reference)]
    for loss in losses:
        loss.backward()
    assert_close(*losses, tolerance)
    assert_same_gradients(model, reference, tolerance)


@on_mesh(2, 2)
def test_loop_with_accumulation_clipping_and_a_checkpoint(mesh):
    reference = decoder(tie_word_embeddings=True)
    model = sharded(reference, mesh, kwargs=batch(), placements={"*.weight": "shard(0), ?"})
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert all(each.placements[0] == Shard(0) for each in model.parameters())

    def train(each):
        optimizer, history = torch.optim.AdamW(each.parameters(), lr=1e-2, eps=1e-4), []
        for step in range(3):
            for part in range(2):
                loss = each(**batch(2 * step + part)).loss
                loss /= 2
                loss.backward()
            history += [loss.detach(), whole(nn.utils.clip_grad_norm_(each.parameters(), 0.5))]
            optimizer.step()
            optimizer.zero_grad()
        return torch.stack(history)

    assert_close(train(model), train(reference))
    folder, loaded = os.environ["TEST_FOLDER"] + "/checkpoint", decoder(tie_word_embeddings=True)
    checkpoint.save(model.state_dict(), checkpoint_id=folder)
    checkpoint.load(loaded.state_dict(), checkpoint_id=folder)
    for ours, theirs in zip(loaded.parameters(), reference.parameters(), strict=True):
        assert_close(ours, theirs, 1e-3)


@pytest.mark.parametrize("kind", ["gpt2", "gemma3_text", "opt", "mixtral"])
@on_mesh(2)
def test_decoders(mesh, kind):
    reference = decoder(kind)
    check_step(sharded(reference, mesh, kwargs=batch()), reference, batch())


@on_mesh(2)
def test_an_encoder_and_a_decoder_with_a_learned_bias(mesh):
    sizes = {"vocab_size": 61, "d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 1}
    config = hf.T5Config(**sizes, num_heads=4, dropout_rate=0, decoder_start_token_id=0)
    reference = hf.T5ForConditionalGeneration(config)
    check_step(sharded(reference, mesh, kwargs=batch()), reference, batch())


@on_mesh(2)
def test_other_lengths_keep_the_placements_and_become_symbolic(mesh):
    reference = decoder()
    model = sharded(reference, mesh, kwargs=batch())
    placements = [each.placements for each in model.parameters()]
    for length in 10, 7:
        check_step(model, reference, batch(length=length))
    with torch.compiler.set_stance("fail_on_recompile"):
        check_step(model, reference, batch(length=13))
    assert placements == [each.placements for each in model.parameters()]


@on_mesh(2)
def test_lora_with_frozen_weights_and_checkpointing(mesh):
    import peft

    options = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    reference = peft.get_peft_model(decoder(), options)
    model = sharded(reference, mesh, kwargs=batch())
    check_step(model, reference, batch())
    model.gradient_checkpointing_enable()
    check_step(model, reference, batch(1))


@on_mesh(2)
def test_autocast(mesh):
    reference = decoder()
    model = sharded(reference, mesh, kwargs=batch(), placements={"*o_proj.weight": "shard(1)"})
    with torch.autocast("cpu", torch.bfloat16):
        losses = [each(**batch()).loss for each in (model, reference)]
    for loss in losses:
        loss.backward()
    assert_close(*losses, 1e-2)
    assert_same_gradients(model, reference, 5e-2)
    assert "bf16" in {each["element_type"] for each in strew.report(model)["collectives"]}


@on_mesh(2)
def test_checkpointing_saves_memory_and_repeats_dropout(mesh):
    reference = decoder(num_hidden_layers=4, attention_dropout=0.3)
    given, peaks, models = batch(length=64), [], []
    for recomputes in False, True:
        models.append(sharded(reference, mesh, kwargs=given, placements={"*.weight": "replicate"}))
        if recomputes:
            models[-1].gradient_checkpointing_enable()
        torch.manual_seed(1)
        models[-1](**given).loss.backward()
        peaks.append(strew.report(models[-1])["peak_bytes"])
    assert peaks[1] < 0.7 * peaks[0]
    for kept, recomputed in zip(*(each.parameters() for each in models), strict=True):
        assert_close(recomputed.grad, whole(kept.grad))


@on_mesh(2)
def test_dropout_does_not_depend_on_the_placement(mesh):
    def function(self, x):
        y = nn.functional.dropout(self.linear(x), 0.25, self.training)
        return y, y.sum()

    reference, x, seen = Function(function), torch.randn(512, 8), []
    for placements in {"linear.weight": "shard(0)"}, {"linear.weight": "shard(1)"}:
        model = sharded(reference, mesh, x, placements=placements)
        torch.manual_seed(5)
        y, total = model(x)
        total.backward()
        seen.append(y + 0)
    assert_close(*seen)
    is_kept = seen[0] != 0
    assert abs(is_kept.float().mean() - 0.75) < 0.03
    assert not torch.equal(model(x)[0] != 0, is_kept)
    expected = reference.linear(x) * is_kept / 0.75
    expected.sum().backward()
    assert_close(seen[0], expected)
    assert_same_gradients(model, reference)


@on_mesh(2)
def test_batch_norm_is_global_over_each_ranks_own_rows(mesh):
    layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()
    reference, x = nn.Sequential(*layers, nn.Linear(36, 3)), torch.randn(6, 2, 5, 5)
    rows = DTensor.from_local(x.chunk(2)[mesh.get_rank()], mesh, [Shard(0)]).requires_grad_()
    model = sharded(reference, mesh, rows)
    assert model[1].num_batches_tracked == 0
    x.requires_grad_()
    ours, theirs = (
        each(given) + each(2 * given) for each, given in [(model, rows), (reference, x)]
    )
    assert isinstance(ours, DTensor)
    for each in ours, theirs:
        each.square().sum().backward()
    assert_close(ours, theirs)
    assert_close(rows.grad, x.grad)
    assert_same_gradients(model, reference)
    for buffers in zip(model.buffers(), reference.buffers(), strict=True):
        assert_close(*buffers)
    assert_close(model.eval()(rows), reference.eval()(x))


@on_mesh(2)
def test_a_backward_pass_may_start_from_any_results(mesh):
    def function(self, x):
        y = self.linear(x).exp()
        return y, y.mean(), self.other(x).sum()

    reference, x = Function(function, other=nn.Linear(8, 2)), torch.randn(4, 8)
    model = sharded(reference, mesh, x)
    losses = [lambda y, a, b: a, lambda y, a, b: b, lambda y, a, b: y[1:].sum() + a]
    for loss in losses:
        for each in model, reference:
            each.zero_grad()
            results = each(x)
            loss(*results).backward(retain_graph=True)
            loss(*results).backward()
        assert_same_gradients(model, reference)
    with pytest.raises(RuntimeError, match="second time"):
        results = model(x)
        results[1].backward()
        results[1].backward()


@on_mesh(2)
def test_a_result_may_change_before_the_backward_pass_but_a_weight_may_not(mesh):
    reference, x = Function(lambda self, x: self.linear(x).tanh()), torch.randn(4, 8)
    model = sharded(reference, mesh, x)
    model(x).mul_(3).sum().backward()
    (3 * reference(x)).sum().backward()
    assert_same_gradients(model, reference)
    y = model(x)
    with torch.no_grad():
        model.linear.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@on_mesh(2)
def test_logits_beside_a_loss_are_gathered_only_when_read(mesh):
    reference = decoder()
    model = sharded(reference, mesh, kwargs=batch())
    logits = model(**batch()).logits
    assert logits.to_local().numel() <= 0.52 * logits.numel()
    assert_close(logits, reference(**batch()).logits)
    assert logits.tolist() == (logits + 0).tolist()


@on_mesh(2)
def test_a_placement_that_dtensor_lacks(mesh):
    reference = decoder("gpt2")
    placements = {"*c_attn.weight": "shard(1, groups = 3)", "input_ids": "shard(0)"}
    model = sharded(reference, mesh, kwargs=batch(), placements=placements, auto=False)
    assert model.transformer.h[0].attn.c_attn.weight.placements == (Shard(1),)
    check_step(model, reference, batch())
    with torch.no_grad():
        for factor in 1, 2:
            for each in model, reference:
                each.transformer.h[0].attn.c_attn.weight.data.mul_(factor)
            assert_close(model(**batch()).loss, reference(**batch()).loss)
    shardings = {each["name"]: each["sharding"] for each in strew.report(model)["arguments"]}
    assert shardings["transformer.h.0.attn.c_attn.weight"] == "shard(1, groups = 3)"


@on_mesh(2)
def test_ranks_start_from_the_first_ones_weights_and_random_state(mesh):
    torch.manual_seed(0)
    reference, expected = nn.Linear(5, 3), torch.rand(2)
    torch.manual_seed(mesh.get_rank())
    model = strew.parallelize(
        nn.Linear(5, 3), torch.ones(2, 5), mesh=mesh, placements={"*": Shard(0)}
    )
    assert torch.equal(torch.rand(2), expected)
    assert torch.equal(model.weight.full_tensor(), reference.weight)
    twin = copy.deepcopy(model)
    twin.bias.data.zero_()
    assert_close(model(torch.zeros(2, 5))[0], reference.bias)
    assert not twin(torch.zeros(2, 5)).any()


@on_mesh(2, 2)
def test_a_model_on_the_meta_device_is_loaded_in_parts(mesh):
    reference, folder = decoder(tie_word_embeddings=True), os.environ["TEST_FOLDER"] + "/model"
    if mesh.get_rank() == 0:
        reference.save_pretrained(folder, max_shard_size="10KB")
    with torch.device("meta"):
        model = decoder(tie_word_embeddings=True)
    strew.parallelize(
        model, kwargs=batch(), mesh=mesh, placements={"*.weight": "shard(0), shard(0)"}
    )
    with pytest.raises(strew.Error, match=r"on the meta device.*load_weights"):
        model(**batch())
    with pytest.raises(FileNotFoundError):
        strew.load_weights(model, folder + "/none.safetensors")
    strew.load_weights(model, folder)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    piece = model.lm_head.weight.to_local()
    assert piece.untyped_storage().nbytes() == piece.nbytes <= 16 * 32 * 4
    check_step(model, reference, batch())


@on_mesh(2)
def test_the_backend_on_dtensors(mesh):
    a, b = torch.randn(6, 5), torch.randn(5, 3, requires_grad=True)
    left = distribute_tensor(a, mesh, [Replicate()])
    right = distribute_tensor(b.detach(), mesh, [Shard(0)])
    compiled = torch.compile(torch.matmul, backend="strew")
    with torch.inference_mode():
        product = compiled(left, right)
        assert isinstance(product, DTensor)
        assert_close(product, a @ b)
    assert_close(compiled(left, right), a @ b)

    @torch.compile(backend="strew", fullgraph=True)
    def loss(x, w):
        return (x @ w).redistribute(placements=[Shard(1)]).sin().full_tensor().sum()

    loss(left, right.requires_grad_()).backward()
    (a @ b).sin().sum().backward()
    assert right.grad.placements == (Shard(0),)
    assert_close(right.grad, b.grad)


def test_the_backend_without_a_process_group():
    x = torch.randn(5, requires_grad=True)
    y = torch.compile(lambda x: (x.sin() * x).sum(), backend="strew")(x)
    y.backward()
    assert_close(x.grad, x.cos() * x + x.sin())


def two_layers():
    return nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 6))


@on_mesh(2)
def test_what_holds_a_replaced_parameter_is_refused(mesh):
    class Listed(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(8, 8)
            self.kept = [self.layer.weight]

        def forward(self, x):
            return self.layer(x) @ self.kept[0]

    x, model = torch.randn(6, 8), two_layers()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    strew.parallelize(model, x, mesh=mesh)
    model(x).sum().backward()
    with pytest.raises(strew.Error, match=r"0\.weight, but this optimizer has the old one"):
        optimizer.step()
    listed = strew.parallelize(Listed(), x, mesh=mesh)
    with pytest.raises(strew.Error, match=r"layer\.weight, but the model keeps it outside"):
        listed(x)


@on_mesh(2)
def test_hooks_from_before_and_after_and_copies_of_submodules(mesh):
    x, model = torch.randn(6, 8), two_layers()
    reference = copy.deepcopy(model)
    for each in model, reference:
        each[0].weight.register_hook(lambda gradient: gradient * 3)
    model[0].weight.no_decay = True
    strew.parallelize(model, x, mesh=mesh, placements={"*.weight": "shard(0)"})
    assert model[0].weight.no_decay
    assert_close(copy.deepcopy(model)[0](x), reference[0](x))
    for each in model, reference:
        each(x)
        each[0].register_forward_hook(lambda _module, _inputs, y: y * 2)
        each(x).square().sum().backward()
    assert_same_gradients(model, reference, 1e-4)


@on_mesh(2)
def test_buffer_that_is_assigned_anew(mesh):
    class Centred(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(8, 8)
            self.register_buffer("mean", torch.zeros(8))

        def forward(self, x):
            y = self.layer(x)
            self.mean = 0.9 * self.mean + 0.1 * y.detach().mean(0)
            return y - self.mean

    x, reference = torch.randn(6, 8), Centred()
    model = sharded(reference, mesh, x, placements={"*.weight": "shard(0)"})
    for _ in range(3):
        assert_close(model(x), reference(x))


@on_mesh(2)
def test_from_the_meta_device_by_to_empty_and_a_checkpoint(mesh):
    reference, folder = decoder(), os.environ["TEST_FOLDER"] + "/checkpoint"
    checkpoint.save(reference.state_dict(), checkpoint_id=folder)
    with torch.device("meta"):
        model, normed = decoder(), nn.Sequential(nn.Linear(8, 12), nn.BatchNorm1d(12))
    strew.parallelize(normed, torch.randn(6, 8), mesh=mesh)
    strew.parallelize(model, kwargs=batch(), mesh=mesh, placements={"*.weight": "shard(0)"})
    checkpoint.load(model.to_empty(device="cpu").state_dict(), checkpoint_id=folder)
    check_step(model, reference, batch())


@on_mesh(2)
def test_parameters_stored_wider_than_they_are_used(mesh):
    wide = decoder()
    model = sharded(wide, mesh, kwargs=batch(), compute_dtype=torch.bfloat16)
    assert all(each.dtype == torch.float32 for each in model.parameters())
    assert model(**batch()).logits.dtype == torch.bfloat16
    check_step(model, wide, batch(), 3e-2)


@pytest.mark.parametrize("policy", ["selective", "full", "auto"])
@on_mesh(2)
def test_recomputing_holds_less_and_gives_the_same_gradients(mesh, policy):
    reference = decoder(num_hidden_layers=6, max_position_embeddings=128)
    tokens = torch.randint(0, reference.config.vocab_size, (8, 128))
    given = {"input_ids": tokens, "labels": tokens, "use_cache": False}
    options = {"kwargs": given, "placements": {"*.weight": "shard(0)", "input_ids": "shard(0)"}}
    free = strew.report(sharded(reference, mesh, **options))["peak_bytes"]
    options |= {"memory_limit": free // 2} if policy == "auto" else {"recompute": policy}
    model = sharded(reference, mesh, **options)
    check_step(model, reference, given)
    report = strew.report(model)
    assert report["recomputed_seconds"] > 0
    assert report["peak_bytes"] <= free * (0.75 if policy == "selective" else 0.5)


@pytest.mark.parametrize("is_skewed", [False, True])
@on_mesh(3)
def test_tokens_travel_to_experts_that_do_not_divide(mesh, is_skewed):
    reference = decoder("mixtral", num_local_experts=7, intermediate_size=256)
    if is_skewed:
        # Scores grow or fall with the expert's number, so those in the middle get no token.
        gate = reference.model.layers[0].mlp.gate.weight.data
        gate.copy_(torch.arange(7.0)[:, None] * gate[0])
    given = batch(rows=6, length=40)
    placements = {"input_ids": "shard(0)", "*.experts.*": "shard(0)"}
    model = sharded(
        reference,
        mesh,
        kwargs=given,
        placements=placements,
        auto=False,
        hardware=fast_links(link_bandwidth=1e9, memory_bandwidth=1e12, flops=1e11),
    )
    check_step(model, reference, given)
    assert strew.report(model)["assumed_load"] == "even"


@on_mesh(2)
def test_experts_in_bf16(mesh):
    reference, given = decoder("mixtral").bfloat16(), batch()
    model = sharded(reference, mesh, kwargs=given)
    assert_close(model(**given).loss, reference(**given).loss, 2e-2)


@pytest.mark.parametrize("placement", ["shard(0)", "shard(1)"])
@on_mesh(3)
def test_a_checkpoint_with_a_tensor_for_each_expert(mesh, placement):
    reference = decoder("mixtral", num_local_experts=11)
    folder = os.environ["TEST_FOLDER"] + "/model"
    if mesh.get_rank() == 0:
        reference.save_pretrained(folder)
    with torch.device("meta"):
        model = decoder("mixtral", num_local_experts=11)
    strew.parallelize(model, kwargs=batch(), mesh=mesh, placements={"*.experts.*": placement})
    strew.load_weights(model, folder)
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        assert torch.equal(ours.full_tensor(), theirs)


@on_mesh(2)
def test_the_loss_that_balances_the_experts(mesh):
    reference = decoder("mixtral", output_router_logits=True)
    model = sharded(reference, mesh, kwargs=batch(), placements={"*.experts.*": "shard(0)"})
    check_step(model, reference, batch())


@on_mesh(2)
def test_a_converted_model_frees_its_old_weights(mesh):
    model, x = nn.Linear(4, 8), torch.randn(2, 4)
    strew.parallelize(model, x, mesh=mesh, placements={"weight": "shard(0)"})
    with torch.no_grad():
        model(x)
    old = weakref.ref(model.weight._local_tensor.untyped_storage())
    model.bfloat16()
    gc.collect()
    assert old() is None
