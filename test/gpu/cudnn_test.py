"""What goes to the simulated cuDNN is right, and the real one accepts it for an H100 and an A100."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from test.e2e.routines import CASES

STUB = Path(sys.executable).resolve().parents[1] / "targets/x86_64-linux/lib/stubs/libcuda.so"
# cudaDeviceProp, under the names of cuDNN's DeviceProperties.
COMMON = {
    "warpSize": 32,
    "maxSharedMemoryPerBlock": 48 << 10,
    "reservedSharedMemoryPerBlock": 1 << 10,
    "maxRegistersPerSM": 1 << 16,
    "regsPerBlock": 1 << 16,
    "maxCtasPerSM": 32,
    "maxThreadsPerBlock": 1024,
    "maxThreadsPerSM": 2048,
    "maxBlockSize": [1024, 1024, 64],
    "maxGridSize": [2**31 - 1, 65535, 65535],
    "totalGlobalMem": 79 << 30,
    "supportCoopLaunch": 1,
    "pciDeviceId": 0,
    "isTccDriver": 0,
    "cudaDeviceId": 0,
    "driverVer": 13000,
}
OWN = (
    "deviceVer",
    "multiProcessorCount",
    "maxSharedMemoryPerBlockOptin",
    "smClockRateKHz",
    "memClockRateKHz",
    "l2CacheSize",
)
GPUS = {
    "NVIDIA H100 80GB HBM3": (900, 132, 227 << 10, 1980000, 2619000, 50 << 20),
    "NVIDIA A100-SXM4-80GB": (800, 108, 163 << 10, 1410000, 1593000, 40 << 20),
}


def ask(gpu, calls, folder):
    properties = COMMON | dict(zip(OWN, GPUS[gpu], strict=True)) | {"deviceName": gpu}
    (folder / "libcuda.so.1").symlink_to(STUB)
    command = [f"{os.environ['STREW_BIN']}/../ask-cudnn", json.dumps(properties)]
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder)}
    answers = subprocess.check_output(command, input="\n".join(calls), env=environment, text=True)
    return dict(zip(calls, answers.splitlines(), strict=True))


@pytest.fixture(scope="module")
def calls_of(tmp_path_factory):
    """Checks a case's results, and gives what it had cuDNN run."""
    folder = tmp_path_factory.mktemp("logs")

    def run(name):
        log = folder / name
        if not log.exists():
            log.touch()
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("STREW_SIMULATED_CUDNN_LOG", str(log))
                CASES[name]().check()
        return log.read_text().splitlines()

    return run


@pytest.mark.parametrize("name", CASES)
def test_results(name, calls_of):
    assert {call.split()[0] for call in calls_of(name)} == CASES[name]().cudnn


@pytest.mark.parametrize("name", CASES)
def test_results_with_temporaries_apart(name):
    CASES[name]().check("--temporaries-apart")


@pytest.mark.parametrize("gpu", GPUS)
def test_the_real_cudnn_accepts_each_graph(gpu, calls_of, tmp_path):
    calls = sorted({call for name in CASES for call in calls_of(name)})
    refused = {call: why for call, why in ask(gpu, calls, tmp_path).items() if why != "yes"}
    assert not refused, "\n".join(f"{call}: {why}" for call, why in refused.items())


def test_the_real_cudnn_can_refuse(calls_of, tmp_path):
    call = calls_of("wide_heads")[0].replace(" 40 128 ", " 40 20 ")
    assert "cuDNN says" in ask(next(iter(GPUS)), [call], tmp_path)[call]
