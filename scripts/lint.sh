# shellcheck shell=bash
# ./dev lint and ./dev format. Sourced by ./dev.

# The build uses Bazel's native C++ rules, since rules_cc would need a download.
BUILDIFIER_WARNINGS=-native-cc-binary,-native-cc-common,-native-cc-info,-native-cc-library
BUILDIFIER_WARNINGS+=,-native-cc-test,-native-cc-toolchain,-native-sh-binary,-native-sh-test

# Sorts the files under the given paths, tracked or new, into an array for each language, and
# enters the repository's root, to which they are relative.
find_sources() {
  local path file paths=()
  for path in "$@"; do
    [[ -e $path ]] || die "no such file or folder: $path"
    path=$(realpath "$path")
    [[ $path/ == "$STREW_ROOT"/* ]] || die "outside the repository: $path"
    paths+=("$path")
  done
  cd "$STREW_ROOT" || exit
  git rev-parse --git-dir >/dev/null || die "the sources are listed by git, so this needs a clone"

  cpp=() starlark=() python=() typed_python=() shell=()
  while IFS= read -r -d '' file; do
    [[ -f $file ]] || continue
    case /$file in
      *.c | *.cpp | *.cu | *.h) cpp+=("$file") ;;
      *.BUILD | *.bazel | *.bzl | /WORKSPACE) starlark+=("$file") ;;
      */test/*.py | */test_*.py | *_test.py) python+=("$file") ;;
      *.py) python+=("$file") typed_python+=("$file") ;;
      *.sh | /.ci/run | /dev) shell+=("$file") ;;
    esac
  done < <(git ls-files -z --cached --others --exclude-standard -- "${paths[@]}")
}

# run_on FILES COMMAND...: runs COMMAND on the array named FILES, and notes a failure.
run_on() {
  local -n files=$1
  shift
  ((${#files[@]})) || return 0
  say "$1 on ${#files[@]} file(s)"
  PATH=$STREW_PREFIX/bin:$PATH "$@" "${files[@]}" || failures+=("$1")
}

# Runs the clang-tidy aspect on the packages that hold the given files.
clang_tidy() {
  local folder patterns=()
  for folder in "$@"; do
    until [[ -e $folder/BUILD.bazel ]]; do folder=$(dirname "$folder"); done
    patterns+=("//${folder#.}:all")
  done
  bazel build --keep_going --show_result=0 \
    --aspects=//bazel:clang_tidy.bzl%clang_tidy --output_groups=clang_tidy "${patterns[@]}"
}

dev_lint() {
  local failures=()
  find_sources "$@"
  run_on cpp clang-format --dry-run --Werror
  run_on starlark buildifier -mode=check -lint=warn -warnings="$BUILDIFIER_WARNINGS"
  run_on python ruff check --quiet
  run_on python ruff format --quiet --diff
  run_on typed_python mypy --no-error-summary
  run_on shell shellcheck --external-sources
  run_on cpp clang_tidy
  ((${#failures[@]} == 0)) || die "lint failed: ${failures[*]}"
  say "lint passed"
}

dev_format() {
  local failures=()
  find_sources "$@"
  run_on cpp clang-format -i
  run_on starlark buildifier -lint=fix -warnings="$BUILDIFIER_WARNINGS"
  run_on python ruff check --quiet --select=I --fix
  run_on python ruff format --quiet
  ((${#failures[@]} == 0)) || die "formatting failed: ${failures[*]}"
}
