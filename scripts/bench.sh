# shellcheck shell=bash
# ./dev bench. Sourced by ./dev.

# ensure_peer VARIABLE SPECS...: unless VARIABLE names an interpreter, installs one with SPECS.
# Each peer has an environment of its own, since their versions of Abseil clash.
ensure_peer() {
  local variable=$1 prefix
  shift
  [[ -z ${!variable:-} ]] || return 0
  prefix=$STREW_CACHE/peer-$(sha256sum <<<"$*" | cut -c1-12)
  (
    flock 9
    if [[ ! -e $prefix/.complete ]]; then
      say "installing $* in $prefix (once)"
      rm -rf "$prefix" # Left by an interrupted run.
      install_packages "$prefix" "$@" </dev/null >&2
      touch "$prefix/.complete"
    fi
  ) 9>"$STREW_CACHE/lock"
  export "$variable=$prefix/bin/python"
}

dev_bench() {
  local check=${1:-all}
  case $check in
    gpt2 | calls | jax_steps) dev_clients python -m "bench.$1" ;;
    chart)
      ensure_peer CHART_PYTHON python=3.12 matplotlib-base </dev/null
      PYTHONPATH=$STREW_ROOT PYTHONDONTWRITEBYTECODE=1 exec "$CHART_PYTHON" -m bench.chart "${@:2}"
      ;;
    all | compile | solve | library | time | peers)
      ensure_peer XLA_PYTHON python=3.12 jax=0.10.2 'jaxlib=0.10.2=cpu*'
      ;;&
    all | time | peers) ensure_peer DTENSOR_PYTHON pytorch-cpu=2.14.1 numpy ;;
  esac
  [[ -n ${STREW_BIN:-} ]] || dev_build --show_result=0 >&2
  STREW_BIN=${STREW_BIN:-$STREW_ROOT/bazel-bin/tools} PYTHONPATH=$STREW_ROOT \
    PYTHONDONTWRITEBYTECODE=1 exec "$STREW_PREFIX/bin/python" -m bench.check "$@"
}
