#!/usr/bin/env bash
# Checks strew's CUDA back end on this machine's GPUs, and times a bf16 Llama block.
# It needs the driver, runtime, cuBLAS and NCCL of CUDA 13. PYTHON names a Python with PyTorch.
set -euo pipefail

kit=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
python=${PYTHON:-python3}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# NVIDIA's libraries may come from the system, a toolkit, conda, or PyTorch's wheels.
wheels=$("$python" -c 'import glob, nvidia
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

strew_kit() { LD_LIBRARY_PATH=$libraries "$kit/strew-kit" "$@"; }

nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null || true
echo "== Results"
{ strew_kit check "$scratch" "$kit"/cases/* >/dev/null; } 2>&1

echo "== A bf16 Llama block, $(<"$kit/llama/sizes.json")"
strew_kit time "$kit"/llama/*.so 2>&1 | { grep -v -e '^result' -e '^ok' -e ': note: ' || true; }
if "$python" -c 'import torch' 2>/dev/null; then
  timeout 150 "$python" "$kit/llama/llama_torch.py" "$kit/llama/sizes.json" ||
    echo "PyTorch's timing did not finish"
else
  echo "PyTorch is not installed, so it is not timed"
fi
