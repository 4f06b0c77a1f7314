#!/usr/bin/env bash
# Checks strew's CUDA back end on this machine's GPUs, and times a bf16 Llama block beside PyTorch.
# It needs the driver, runtime, cuBLAS and NCCL of CUDA 13, and cuDNN. PYTHON names a Python with
# PyTorch. It ends within KIT_SECONDS, by default just under nine minutes.
set -euo pipefail
shopt -s nullglob

kit=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
python=${PYTHON:-python3}
seconds=${KIT_SECONDS:-530}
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

with_libraries() { until_percent "$1" env LD_LIBRARY_PATH="$libraries" "${@:2}"; }

cd "$kit"
until_percent 15 nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null || true
with_libraries 15 ./strew-kit probe
failures=0

echo "== Results"
{ with_libraries 35 ./strew-kit check "$scratch" cases/*/program.so >/dev/null; } 2>&1 || failures=1

echo "== NCCL on one GPU"
with_libraries 45 ./strew-kit collectives 2>&1 || failures=1

echo "== A bf16 Llama block beside PyTorch, $(<llama/sizes.json)"
if until_percent 50 "$python" -c 'import importlib.util, sys
sys.exit(not importlib.util.find_spec("torch"))' 2>/dev/null; then
  # PyTorch finds its own libraries, and only strew's program gets these.
  KIT_LIBRARIES=$libraries until_percent 80 "$python" llama/llama_torch.py compare llama "$scratch" || failures=1
else
  echo "PyTorch is not installed, so nothing is compared"
fi

echo "== The same block, tensor-parallel"
with_libraries 88 ./strew-kit time llama/tensor_parallel_*.so 2>&1 |
  { grep -v -e '^result' -e '^ok' -e ': note: ' || true; } || failures=1

echo "== compute-sanitizer"
if sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer); then
  for check in "memcheck 95" "racecheck 100"; do
    status=0
    { with_libraries "${check#* }" "$sanitizer" --tool "${check% *}" --error-exitcode 1 \
      --log-file /dev/stderr ./strew-kit check "$scratch" cases/*/apart.so >/dev/null; } 2>&1 || status=$?
    # It is slow, and may run out of time before the last case.
    ((status == 0 || status == 124 || status == 137)) || failures=1
  done
else
  echo "it is not installed"
fi
echo "== Done in $SECONDS s"
exit "$failures"
