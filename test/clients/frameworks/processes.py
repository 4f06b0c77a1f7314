"""Runs the body of a test in several processes, as torchrun would."""

import datetime
import functools
import importlib
import inspect
import json
import math
import multiprocessing
import os
import tempfile
import traceback
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

SPAWNER = multiprocessing.get_context("forkserver")
SPAWNER.set_forkserver_preload(
    ["torch._dynamo", "torch.distributed.tensor", "strew._parallel.module", "small_models"]
)
# Links so fast that all work is shared out, however small the model.
FAST_LINKS = {"flops": 1e3, "memory_bandwidth": 1e3, "link_bandwidth": 1e15, "link_latency": 0}


def fast_links(**changes):
    path = Path(os.environ["TEST_FOLDER"], f"profile{dist.get_rank()}{'-'.join(changes)}.json")
    path.write_text(json.dumps(FAST_LINKS | changes))
    return path


def _rank(module, name, rank, shape, folder, timeout, environment, kwargs):
    os.environ.update(environment, TEST_FOLDER=folder)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", "TypedStorage|`loss_type=None`")
    try:
        dist.init_process_group(
            "gloo",
            f"file://{folder}/store",
            datetime.timedelta(seconds=timeout),
            math.prod(shape),
            rank,
        )
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp")[-len(shape) :])
        getattr(importlib.import_module(module), name).body(mesh, **kwargs)
    except BaseException:
        Path(folder, f"failure{rank}").write_text(traceback.format_exc())
    os._exit(0)


def on_mesh(*shape, timeout=300):
    """The test's first parameter is the mesh. Its axes are tp, or dp and tp."""

    def decorate(body):
        @functools.wraps(body)
        def test(**kwargs):
            with tempfile.TemporaryDirectory() as folder:
                given = shape, folder, timeout, dict(os.environ), kwargs
                ranks = [
                    SPAWNER.Process(target=_rank, args=(body.__module__, body.__name__, i, *given))
                    for i in range(math.prod(shape))
                ]
                for each in ranks:
                    each.start()
                for each in ranks:
                    each.join(600)
                    each.kill()
                failures = sorted(Path(folder).glob("failure*"), key=os.path.getmtime)
                assert not failures, failures[0].read_text()
                assert [each.exitcode for each in ranks] == [0] * len(ranks)

        del test.__wrapped__
        test.body = body
        test.__signature__ = inspect.Signature([*inspect.signature(body).parameters.values()][1:])
        return test

    return decorate
