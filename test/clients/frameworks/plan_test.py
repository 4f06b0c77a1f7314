"""strew-plan, on a model that is small enough to plan whole as well."""

import json

import pytest
import strew
import torch
import transformers as hf
from processes import on_mesh
from small_models import SIZES, assert_close, batch, decoder
from strew import _compiler
from strew.plan import model as traced
from strew.plan.command import main
from strew.plan.estimate import Estimator
from strew.plan.layout import Job, Layout
from strew.plan.placements import placements_of

LARGER = {"hidden_size": 1024, "intermediate_size": 4096, "head_dim": 256, "vocab_size": 8000}


def config(layers=8):
    return hf.LlamaConfig(**SIZES | LARGER | {"num_hidden_layers": layers})


def plan(folder, *flags, memory=80e9):
    config().save_pretrained(folder)
    (folder / "gpu.json").write_text(json.dumps({"base": "h100", "memory": memory}))
    given = [folder, f"--hardware={folder}/gpu.json", f"--report={folder}/plan.json", *flags]
    status = main([*map(str, given), "--batch=8", "--sequence=2048"])
    return status, json.loads((folder / "plan.json").read_text())


def test_few_layers_tell_what_all_of_them_take():
    job, layout = Job(8, 2048, False, "h100"), Layout(fsdp=2, tp=2, microbatch=4)
    estimator = Estimator(config(6), job)
    model = traced.build(config(6))
    assert estimator.parameter_count == sum(each.numel() for each in model.parameters())
    (whole,) = traced.trace_passes(model, job)
    for policy in "none", "full":
        report = _compiler.ask(whole.request(layout, "h100", policy)).report
        estimate = estimator.estimate(layout, policy)
        assert estimate.peak - estimate.memory["optimizer"] == pytest.approx(
            report["peak_bytes"], rel=0.05
        )
        assert estimate.exposed_seconds < report["step_seconds"] < estimate.seconds


def test_search_recomputes_only_as_memory_requires(tmp_path, capsys):
    status, ample = plan(tmp_path, "--gpus=2")
    assert (status, ample["recompute"]) == (0, "none")
    assert ample["step_seconds"] == min(each["step_seconds"] for each in ample["layouts"])
    assert ample["tokens_per_second"] == pytest.approx(8 * 2048 / ample["step_seconds"])
    assert 0 < ample["mfu"] < 1
    assert "strew.parallelize(model" in capsys.readouterr().out
    status, tight = plan(tmp_path, "--mesh=fsdp=2", "--microbatch=4", memory=2.8e9)
    assert (status, tight["recompute"], tight["fits"]) == (0, "auto", True)
    assert tight["step_seconds"] > ample["step_seconds"]


def test_a_pipeline_divides_the_weights_and_adds_a_bubble(tmp_path, capsys):
    flags = "--microbatch=1", "--recompute=none"
    _, alone = plan(tmp_path, "--mesh=dp=1", *flags)
    _, plain = plan(tmp_path, "--mesh=pp=4", "--interleave=1", *flags)
    _, mixed = plan(tmp_path, "--mesh=pp=4", "--interleave=2", *flags)
    assert plain["peak"][0] == {"what": "weights", "bytes": alone["peak"][0]["bytes"] // 4}
    assert plain["step_seconds"] == pytest.approx(alone["step_seconds"] / 4 * 11 / 8, rel=0.2)
    assert mixed["step_seconds"] < plain["step_seconds"]
    assert 'pipeline="pp", microbatches=8, interleave=2' in capsys.readouterr().out


def test_layers_are_of_the_commonest_kind():
    sizes = SIZES | {"num_hidden_layers": 8, "num_experts": 4, "mlp_only_layers": [0, 1, 2]}
    short = traced.shorten(traced.build(hf.Qwen3MoeConfig(**sizes)), 3)
    assert [hasattr(each.mlp, "experts") for each in short.model.layers] == [False, True, True]
    assert placements_of(short, Layout(ep=2))["model.layers.*.mlp.experts.down_proj"] == "shard(0)"


def test_says_why_nothing_fits(tmp_path, capsys):
    status, report = plan(tmp_path, "--gpus=2", memory=1e8)
    assert (status, report["fits"]) == (1, False)
    assert "No layout fits" in capsys.readouterr().out


def test_serving_leaves_room_for_the_cache(tmp_path):
    _, report = plan(tmp_path, "--mesh=tp=2", "--serve")
    memory = {each["what"]: each["bytes"] for each in report["peak"]}
    # K and V of 8 layers, for one of two heads.
    assert memory["cache"] == pytest.approx(2 * 8 * 8 * 2049 * 256 * 2, rel=0.01)
    assert report["prefill_seconds"] > report["step_seconds"]


@pytest.mark.parametrize("flag", ["--mesh=pp=0", "--mesh=xp=2", "--gpus=0", "--mesh=tp=2,tp=2"])
def test_bad_flags(tmp_path, flag, capsys):
    with pytest.raises(SystemExit):
        plan(tmp_path, flag)
    assert f"argument {flag.partition('=')[0]}" in capsys.readouterr().err


@on_mesh(2)
def test_the_placements_that_it_prints_train(mesh):
    model, reference, given = decoder(), decoder(), batch()
    placements = placements_of(model, Layout(tp=2))
    strew.parallelize(model, kwargs=given, mesh=mesh, placements=placements, recompute="full")
    assert model.model.layers[0].mlp.down_proj.weight.placements[0].is_shard(1)
    with torch.no_grad():
        assert_close(model(**given).loss, reference(**given).loss)


def test_a_report_does_not_replace_the_config(tmp_path, capsys):
    config().save_pretrained(tmp_path)
    flags = ["--gpus=2", "--batch=2", "--sequence=8", f"--report={tmp_path}/config.json"]
    assert main([str(tmp_path), *flags]) == 1
    assert "would replace" in capsys.readouterr().err
