"""transformers' generate() under strew.parallelize, against one device."""

import pytest
import strew
import torch
import transformers as hf
from processes import on_mesh
from small_models import assert_close, decoder, prompts, sharded
from strew import _compiler

TENSOR_PARALLEL = {f"*.{name}_proj.weight": "shard(0)" for name in ("q", "k", "v", "gate", "up")}
TENSOR_PARALLEL |= {f"*.{name}_proj.weight": "shard(1)" for name in ("o", "down")}


def serve(reference, mesh, **options):
    return sharded(reference.eval(), mesh, kwargs=prompts(2, 5), **options)


def assert_same_tokens(model, reference, given, **options):
    made = []
    for each in model, reference:
        torch.manual_seed(1)
        made.append(each.generate(**given, max_new_tokens=6, **options).tolist())
    assert made[0] == made[1]


@on_mesh(2)
def test_padded_batches_sampling_beams_and_the_static_cache(mesh):
    reference = decoder()
    model = serve(reference, mesh, placements=TENSOR_PARALLEL, auto=False, hardware="")
    assert_same_tokens(model, reference, prompts(3, 7))
    with torch.compiler.set_stance("fail_on_recompile"), pytest.MonkeyPatch.context() as patch:
        patch.delattr(_compiler, "ask_cached")
        assert_same_tokens(model, reference, prompts(2, 12), do_sample=True)
        assert_same_tokens(model, reference, prompts(2, 9), num_beams=2)
    with torch.inference_mode():
        assert_same_tokens(model, reference, prompts(2, 6), cache_implementation="static")


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@on_mesh(2)
def test_a_rank_holds_half_of_the_cache(mesh, cache):
    reference = decoder()
    model = serve(reference, mesh, placements=TENSOR_PARALLEL, auto=False, hardware="")
    options = {"max_new_tokens": 4, "return_dict_in_generate": True, "cache_implementation": cache}
    ours, theirs = (
        each.generate(**prompts(2, 5), **options).past_key_values.layers[0]
        for each in (model, reference)
    )
    for held, expected in (ours.keys, theirs.keys), (ours.values, theirs.values):
        assert held.to_local().untyped_storage().nbytes() == expected.nbytes // 2
        assert_close(held, expected)


@pytest.mark.parametrize("kind", ["gemma3_text", "opt"])
@on_mesh(2)
def test_other_decoders(mesh, kind):
    reference = decoder(kind)
    assert_same_tokens(serve(reference, mesh), reference, prompts(2, 3))


@on_mesh(2)
def test_an_encoder_is_called_by_itself(mesh):
    sizes = {"vocab_size": 61, "d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 1}
    config = hf.T5Config(**sizes, num_heads=4, decoder_start_token_id=0, initializer_factor=3.0)
    reference, given = hf.T5ForConditionalGeneration(config).eval(), prompts(2, 5)
    model = sharded(reference, mesh, kwargs=given | {"decoder_input_ids": given["input_ids"]})
    assert_same_tokens(model, reference, given)


@on_mesh(2)
def test_the_report_is_at_the_last_calls_sizes(mesh):
    model, flops = serve(decoder(), mesh, placements=TENSOR_PARALLEL), []
    with torch.no_grad():
        for rows in 2, 6:
            model(**prompts(rows, 8))
            flops.append(strew.report(model)["matmul_flops"])
    assert flops[1] == pytest.approx(3 * flops[0], rel=0.02)
    modules = [each["module"] for each in strew.report(model)["collectives"]]
    assert any(each.startswith("model.layers.0.self_attn") for each in modules), modules
