# shellcheck shell=bash
# Installs the toolchain of environment.yml in the user's cache folder. Sourced by ./dev.

say() { echo "dev: $*" >&2; }

die() {
  say "$*"
  exit 1
}

# Without a conda client, PyPI's py-rattler is fetched to stand in for one.
install_with_rattler() {
  command -v python3 >/dev/null || die "the set-up needs micromamba, mamba, conda or python3"
  local scratch=$STREW_CACHE/bootstrap python=python3
  rm -rf "$scratch"
  if ! python3 -m pip --version &>/dev/null; then
    python3 -m venv "$scratch/venv" || die "the set-up needs a conda client, pip or python3-venv"
    python=$scratch/venv/bin/python
  fi
  PIP_ROOT_USER_ACTION=ignore \
    "$python" -m pip install --quiet --target "$scratch/site" 'py-rattler<0.31'
  PYTHONPATH=$scratch/site "$python" "$STREW_ROOT/scripts/install_with_rattler.py" \
    "$1" "$STREW_CACHE/packages" "${@:2}"
  rm -rf "$scratch"
}

# install_packages PREFIX SPECS...: makes an environment of conda-forge's packages.
install_packages() {
  local client
  for client in micromamba mamba conda; do
    if command -v "$client" >/dev/null; then
      "$client" create --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
      return
    fi
  done
  install_with_rattler "$@"
}

# What names an environment: the digest of FOLDER's two lists of packages.
lists_digest() { cat "$1"/{environment.yml,requirements.txt} | sha256sum | cut -c1-12; }

# install_listed PREFIX FOLDER: the packages of FOLDER's environment.yml and requirements.txt.
install_listed() {
  # The file is one flat list. It is not handed to `env create`, whose flags and reading of
  # `nodefaults` differ between clients.
  local specs
  mapfile -t specs < <(sed -n 's/^ *- *\([^ #]*\).*/\1/p' "$2/environment.yml")
  install_packages "$1" "${specs[@]}"
  "$1/bin/python" -m pip install --quiet --no-deps --root-user-action=ignore \
    --requirement "$2/requirements.txt"
}

# The loader keeps one library of each name in a process, and JAX needs another build of oneDNN under
# the usual name. So strew links a copy with a name of its own, which has the same length.
rename_onednn() {
  LC_ALL=C sed 's/libdnnl\.so\.3/strewdnnl.so/g' "$STREW_PREFIX/lib/libdnnl.so.3" >"$1.new"
  chmod +x "$1.new"
  mv "$1.new" "$1"
}

# Makes the environment if it is missing, and exports STREW_CACHE and STREW_PREFIX.
ensure_environment() {
  [[ $(uname -sm) == "Linux x86_64" ]] || die "the toolchain needs Linux on x86-64"
  STREW_CACHE=${STREW_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/strew}
  mkdir -p "$STREW_CACHE"
  STREW_CACHE=$(cd "$STREW_CACHE" && pwd -P)
  STREW_PREFIX=$STREW_CACHE/env-$(lists_digest "$STREW_ROOT")
  export STREW_CACHE STREW_PREFIX

  local stamp=$STREW_PREFIX/.complete onednn=$STREW_PREFIX/lib/strewdnnl.so
  [[ -e $stamp && -e $onednn && $STREW_CACHE/env -ef $STREW_PREFIX ]] && return
  # A subshell, so that Bazel's server never inherits the lock.
  (
    if ! flock --nonblock 9; then
      say "waiting for another ./dev to finish the set-up"
      flock 9
    fi
    if [[ ! -e $stamp ]]; then
      rm -rf "$STREW_PREFIX" # Left by an interrupted run.
      say "installing the toolchain in $STREW_PREFIX (once; about 6 GB)"
      install_listed "$STREW_PREFIX" "$STREW_ROOT" </dev/null >&2
      echo "common --disk_cache='$STREW_CACHE/disk'" >"$STREW_PREFIX/cache.bazelrc"
      touch "$stamp"
    fi
    [[ -e $onednn ]] || rename_onednn "$onednn"
    ln -sfn "${STREW_PREFIX##*/}" "$STREW_CACHE/env"
  ) 9>"$STREW_CACHE/lock"
}

# conda-forge's `bazel` wrapper splits arguments at spaces, and Bazel's own binaries find their
# libraries only under this output root.
bazel() {
  JAVA_HOME=$STREW_PREFIX/lib/jvm "$STREW_PREFIX/bin/bazel-real" \
    --output_user_root="$STREW_PREFIX/share/bazel" --bazelrc="$STREW_PREFIX/cache.bazelrc" "$@"
}
