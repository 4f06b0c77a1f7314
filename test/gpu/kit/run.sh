#!/usr/bin/env bash
# Checks strew's CUDA back end on this machine's GPUs, and times a bf16 Llama block.
# It needs the driver, runtime, cuBLAS and NCCL of CUDA 13. PYTHON names a Python with PyTorch.
# It ends within KIT_SECONDS, by default just under five minutes.
set -euo pipefail

kit=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
python=${PYTHON:-python3}
seconds=${KIT_SECONDS:-290}
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then
  echo "KIT_SECONDS must be a whole number above 0, not '$seconds'" >&2
  exit 1
fi
SECONDS=0
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Runs a command until this percentage of the time has passed. A stuck one is killed 2 s later.
until_percent() {
  local left=$((seconds * $1 / 100 - SECONDS)) status=124
  if ((left > 0)); then
    status=0
    timeout --kill-after=2 "$left" "${@:2}" </dev/null || status=$?
  fi
  if ((status == 124 || status == 137)); then
    echo "stopped after $SECONDS s; KIT_SECONDS allows more time" >&2
  fi
  return "$status"
}

# NVIDIA's libraries may come from the system, a toolkit, conda, or PyTorch's wheels.
wheels=$(until_percent 10 "$python" -c 'import glob, nvidia
print(":".join(lib for root in nvidia.__path__ for lib in glob.glob(root + "/*/lib")))' 2>/dev/null) || true
libraries=$kit/lib
for folders in "${LD_LIBRARY_PATH:-}" "${CUDA_HOME:-/usr/local/cuda}/lib64" "$wheels" \
  "${CONDA_PREFIX:+$CONDA_PREFIX/lib}"; do
  libraries+=${folders:+:$folders}
done

missing=$(LD_LIBRARY_PATH=$libraries ldd "$kit/strew-kit" | awk '/not found/ { printf " %s", $1 }')
if [[ $missing ]]; then
  echo "cannot find$missing; name the folders of CUDA 13's libraries in LD_LIBRARY_PATH" >&2
  exit 1
fi

strew_kit() { until_percent "$1" env LD_LIBRARY_PATH="$libraries" "$kit/strew-kit" "${@:2}"; }

until_percent 15 nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null || true
echo "== Results"
{ strew_kit 70 check "$scratch" "$kit"/cases/* >/dev/null; } 2>&1

echo "== A bf16 Llama block, $(<"$kit/llama/sizes.json")"
strew_kit 90 time "$kit"/llama/*.so 2>&1 | { grep -v -e '^result' -e '^ok' -e ': note: ' || true; }
if until_percent 100 "$python" -c 'import importlib.util, sys
sys.exit(not importlib.util.find_spec("torch"))' 2>/dev/null; then
  until_percent 100 "$python" "$kit/llama/llama_torch.py" "$kit/llama/sizes.json" ||
    echo "PyTorch's timing did not finish"
else
  echo "PyTorch is not installed, so it is not timed"
fi
echo "== Done in $SECONDS s"
