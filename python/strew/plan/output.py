"""Estimates as text and as JSON."""

from collections.abc import Sequence
from typing import Any

from .estimate import Estimate, Estimator
from .placements import count_experts, placements_of

_MOST_LISTED = 5


def _gib(amount: float) -> str:
    return f"{amount / 2**30:.1f} GiB"


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1e3 * seconds:.1f} ms"


def _lay_out(rows: Sequence[dict[str, str]]) -> list[str]:
    table = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def _row(estimator: Estimator, estimate: Estimate, has_pipelines: bool) -> dict[str, str]:
    layout = estimate.layout
    if estimator.job.serves:
        row = {"prefill": _time(estimate.prefill_seconds), "token": _time(estimate.seconds)}
    else:
        row = {"microbatch": str(layout.microbatch), "recompute": estimate.recompute}
        row |= {"interleave": str(layout.interleave)} if has_pipelines else {}
        row["step"] = _time(estimate.seconds)
    return {
        "mesh": str(layout),
        **row,
        "exposed": _time(estimate.exposed_seconds),
        "tokens/s": f"{estimator.tokens_per_second(estimate):,.0f}",
        "MFU": f"{estimator.mfu(estimate):.0%}",
        "peak": _gib(estimate.peak),
        **{kind: _gib(amount) for kind, amount in estimate.memory.items()},
    }


def _why_not(estimator: Estimator, estimate: Estimate) -> str:
    parts = sorted(estimate.memory.items(), key=lambda part: -part[1])
    how = f"microbatch {estimate.layout.microbatch}, recompute {estimate.recompute}"
    return (
        f"{estimate.layout}{'' if estimator.job.serves else ', ' + how}: needs "
        f"{_gib(estimate.peak)} of {_gib(estimator.limit)}: "
        + ", ".join(f"{kind} {_gib(amount)}" for kind, amount in parts)
    )


def _call(estimator: Estimator, best: Estimate) -> list[str]:
    mesh, job = best.layout.mesh, estimator.job
    placements = placements_of(estimator.model, best.layout)
    options = ["mesh=mesh", "placements=placements", f"hardware={job.hardware!r}"]
    if job.serves:
        del placements["labels"]
    else:
        options.append("compute_dtype=torch.bfloat16")
        # A call's limit leaves out the optimizer's state, and gradients of earlier passes.
        outside = best.memory["optimizer"] + best.memory["gradients"] - best.memory["weights"]
        limit = f"memory_limit={int(estimator.limit - outside)}"
        options.append(limit if best.recompute == "auto" else f"recompute={best.recompute!r}")
    rows = best.layout.replicas * best.layout.microbatch
    if best.layout.pp > 1:
        rows = job.batch
        options += ['pipeline="pp"', f"microbatches={best.layout.passes(rows)}"]
        options.append(f"interleave={best.layout.interleave}")
    return [
        f'mesh = init_device_mesh("cuda", {(*mesh.values(),)}, mesh_dim_names={(*mesh,)})',
        "placements = {",
        *(f"    {pattern!r}: {text!r}," for pattern, text in placements.items()),
        "}",
        f"# A call takes {rows} of the step's {job.batch} sequences.",
        f"strew.parallelize(model, kwargs=batch, {', '.join(options)})",
    ]


def _for_torchtitan(estimator: Estimator, best: Estimate) -> str:
    layout = best.layout
    options = {
        "parallelism.data_parallel_replicate_degree": layout.dp,
        "parallelism.data_parallel_shard_degree": layout.fsdp * layout.ep,
        "parallelism.context_parallel_degree": layout.cp,
        "parallelism.tensor_parallel_degree": layout.tp,
        "training.local_batch_size": layout.microbatch,
        "training.global_batch_size": estimator.job.batch,
        "training.seq_len": estimator.job.sequence,
        "activation_checkpoint.mode": best.recompute,
    }
    if layout.ep > 1:
        options["parallelism.expert_parallel_degree"] = layout.ep
    if layout.pp > 1:
        stages = layout.pp * layout.interleave
        options |= {
            "training.local_batch_size": estimator.job.batch // layout.replicas,
            "parallelism.pipeline_parallel_degree": layout.pp,
            "parallelism.pipeline_parallel_microbatch_size": layout.microbatch,
            "parallelism.pipeline_parallel_schedule": "Interleaved1F1B"
            if layout.interleave > 1
            else "1F1B",
            "parallelism.pipeline_parallel_layers_per_stage": -(-estimator.layers // stages),
        }
    if best.recompute == "auto":
        # It has nothing between two policies, so this is the next one that fits.
        fits = estimator.fits(estimator.estimate(layout, "selective"))
        options["activation_checkpoint.mode"] = "selective" if fits else "full"
    return " ".join(f"--{name}={value}" for name, value in options.items())


def to_text(estimator: Estimator, found: Sequence[Estimate], is_fixed: bool) -> str:
    """A mesh that `is_fixed` has its row even if it does not fit."""
    job, best = estimator.job, found[0]
    lines = [
        f"{estimator.parameter_count / 1e9:.2f} billion parameters on {best.layout.gpus} x "
        f"{job.hardware}, {job.batch} sequences of {job.sequence} tokens. All figures are modelled.",
        "",
    ]
    fitting = [each for each in found if estimator.fits(each)]
    others = found[len(fitting) :]
    if listed := fitting or ([best] if is_fixed else []):
        has_pipelines = any(each.layout.pp > 1 for each in listed[:_MOST_LISTED])
        lines += [
            *_lay_out([_row(estimator, each, has_pipelines) for each in listed[:_MOST_LISTED]]),
            "",
        ]
    if others:
        lines.append("These do not fit:" if fitting else "No layout fits. The leanest:")
        lines += [*(f"  {_why_not(estimator, each)}" for each in others[:_MOST_LISTED]), ""]
    if fitting and best.layout.pp > 1 and count_experts(estimator.model) > 1:
        lines += ["strew.parallelize cannot run a mixture of experts in a pipeline.", ""]
    elif fitting:
        lines += ["With strew:", *(f"  {line}" for line in _call(estimator, best)), ""]
    if fitting and not job.serves:
        lines += ["With torchtitan:", f"  {_for_torchtitan(estimator, best)}", ""]
    return "\n".join(lines)


def _figures(estimator: Estimator, estimate: Estimate) -> dict[str, Any]:
    return {
        "mesh": estimate.layout.mesh,
        "microbatch": estimate.layout.microbatch,
        "interleave": estimate.layout.interleave,
        "recompute": estimate.recompute,
        "fits": estimator.fits(estimate),
        "step_seconds": estimate.seconds,
        "exposed_seconds": estimate.exposed_seconds,
        "tokens_per_second": estimator.tokens_per_second(estimate),
        "mfu": estimator.mfu(estimate),
        "peak_bytes": int(estimate.peak),
        "peak": [{"what": kind, "bytes": int(amount)} for kind, amount in estimate.memory.items()],
        **({"prefill_seconds": estimate.prefill_seconds} if estimator.job.serves else {}),
    }


def to_json(estimator: Estimator, found: Sequence[Estimate]) -> dict[str, Any]:
    """The report on three layers in the best layout, with the whole job's figures in place of its own."""
    return {
        **found[0].report.fields,
        **_figures(estimator, found[0]),
        "modelled_seconds": found[0].seconds,
        "layouts": [_figures(estimator, each) for each in found],
    }
