# shellcheck shell=bash
# ./dev clients and ./dev test clients. Sourced by ./dev.

# Runs a command with PyTorch, JAX and the package strew, installing and building them as needed.
dev_clients() {
  (($#)) || die "clients needs a command, such as: python examples/gpt2.py"
  local lists=$STREW_ROOT/test/clients prefix
  prefix=$STREW_CACHE/clients-$(lists_digest "$lists")
  (
    flock 9
    if [[ ! -e $prefix/.complete ]]; then
      say "installing PyTorch and JAX in $prefix (once)"
      rm -rf "$prefix" # Left by an interrupted run.
      install_listed "$prefix" "$lists" </dev/null >&2
      touch "$prefix/.complete"
    fi
  ) 9>"$STREW_CACHE/clients.lock"
  dev_bazel build --show_result=0 //python:strew //tools:strew-{opt,run} >&2
  PATH=$prefix/bin:$STREW_ROOT/bazel-bin/tools:$PATH PYTHONPATH=$STREW_ROOT/python:$STREW_ROOT \
    PYTHONDONTWRITEBYTECODE=1 exec "$@"
}

test_clients() {
  dev_bazel build --show_result=0 //test/gpu/tools:{libstrew_{compiler,runtime}.so,strew-compile} \
    //test/gpu/{kit:strew-kit,simulator:libsimulator.so} >&2
  dev_clients python -m pytest -p no:cacheprovider "$STREW_ROOT/test/clients/frameworks" "$@"
}
