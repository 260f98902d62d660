#!/usr/bin/env bash
# Usage: run.sh [TEST ...]
# Runs netbuild's conformance suite and then the cookbook, or the named tests and recipes, on this
# machine's GPU. It needs the driver, CUDA's libraries and cuDNN; set CUDA_HOME and CUDNN_HOME if the
# loader cannot find them. $JOBS tests run at once. Each has a process of its own, so a fault on the
# GPU hides no other. Recipes run one at a time and at full size, since they print timings.
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
export PATH=$here/bin:$PATH LD_LIBRARY_PATH=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export OMP_WAIT_POLICY=passive
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

netbuild devices
if ! test_conformance cuda 0 an_engine_lists_its_tensors >"$logs/probe" 2>&1 &&
  grep '^skipped' "$logs/probe" >&2; then
  echo "run.sh: there is no GPU to test" >&2
  exit 1
fi

run_test() {
  local name=$1 start=$SECONDS command=(test_conformance cuda 3 "$1")
  [[ $name == conv_relu_on_stream ]] && command=("$name" "$logs/conv.engine")
  [[ $name == engine_fixtures ]] && command=(test_engine_fixtures cuda "$here/fixtures")
  if timeout 150 "${command[@]}" >"$logs/$name.log" 2>&1; then
    touch "$logs/$name.passed"
    echo "passed $name ($((SECONDS - start)) s)"
  else
    echo "FAILED $name (exit status $?)"
  fi
}
export -f run_test
export here logs

run_recipe() {
  local name=$1 digits=$here/digits arguments=()
  case $name in
    calibrate_int8 | extend_model) arguments=("$digits/model.onnx" "$digits/sample.npy") ;;
    import_onnx) arguments=(--extent 8 "$digits/model.onnx") ;;
    serve_engine)
      arguments=("$logs/digits.engine")
      netbuild build "$digits/model.onnx" -o "${arguments[0]}" --self-test \
        --min-shapes image:1x1x8x8 --opt-shapes image:8x1x8x8 --max-shapes image:16x1x8x8
      ;;
  esac
  timeout 300 "$here/cookbook/$name" "${arguments[@]}" && touch "$logs/$name.passed"
}

names=("$@") tests=() recipes=()
if ((${#names[@]} == 0)); then
  mapfile -t names < <(test_conformance --list && ls "$here/cookbook")
  names+=(conv_relu_on_stream engine_fixtures)
fi
for name in "${names[@]}"; do
  if [[ -f $here/cookbook/$name ]]; then recipes+=("$name"); else tests+=("$name"); fi
done
cores=$(nproc)
# shellcheck disable=SC2016  # the inner shell expands it
printf '%s\n' "${tests[@]}" |
  xargs -r -P "${JOBS:-$((cores < 12 ? cores : 12))}" -n 1 bash -c 'run_test "$1"' -

for name in "${recipes[@]}"; do
  echo "==== $name"
  run_recipe "$name" 2>&1 | tee "$logs/$name.log"
done
if [[ -e $logs/stream_overlap.passed ]]; then
  echo "The best pipeline against its slowest stage; the aim on an H100 is 1.25 at most:"
  awk '/ kernel$/ { title = $0 } / binds\. / { print "  " $8, ($8 > 1.25 ? "OVER  " : "within"), title }' \
    "$logs/stream_overlap.log"
fi

failures=0
for name in "${names[@]}"; do
  [[ -e $logs/$name.passed ]] && continue
  failures=$((failures + 1))
  echo "---- $name"
  grep -v '^\[ *\(=*\|RUN\|PASSED\|FAILED\) *\]\|FAILED TEST\|^$' "$logs/$name.log" | tail -n 12
done
echo "$((${#names[@]} - failures)) of ${#names[@]} tests passed in $SECONDS s"
((failures == 0))
