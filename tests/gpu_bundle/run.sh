#!/usr/bin/env bash
# Usage: run.sh [TEST ...]
# Runs netbuild's conformance suite and then the cookbook, or the named tests and recipes, on this
# machine's GPU. It needs the driver, CUDA's libraries and cuDNN; set CUDA_HOME and CUDNN_HOME if the
# loader cannot find them. $JOBS tests run at once. Each has a process of its own, so a fault on the
# GPU hides no other. Recipes run one at a time and at full size, since they print timings.
# Last come three further tests: load, on eight streams, and memcheck and racecheck, which run the
# conformance tests under compute-sanitizer. racecheck:NAME runs only that group or test there.
# The exit status is 1 if a test failed, and 77 if all were skipped.
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
export PATH=$here/bin:$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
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
  timeout 150 "${command[@]}" >"$logs/$name.log" 2>&1
  local status=$?
  case $status in
    0) touch "$logs/$name.passed" && echo "passed $name ($((SECONDS - start)) s)" ;;
    77) touch "$logs/$name.skipped" && echo "skipped $name: $(grep -vm 1 '^\[' "$logs/$name.log")" ;;
    *) echo "FAILED $name (exit status $status)" ;;
  esac
}
export -f run_test
export here logs

run_recipe() {
  local name=$1 digits=$here/digits arguments=()
  case $name in
    calibrate_int8 | extend_model) arguments=("$digits/model.onnx" "$digits/sample.npy") ;;
    generate_tokens) arguments=("$here/decoder.onnx" 3 1 4 1 5) ;;
    import_onnx) arguments=(--extent 8 "$digits/model.onnx") ;;
    serve_engine)
      arguments=("$logs/digits.engine")
      netbuild build "$digits/model.onnx" -o "${arguments[0]}" --self-test \
        --min-shapes image:1x1x8x8 --opt-shapes image:8x1x8x8 --max-shapes image:16x1x8x8
      ;;
  esac
  timeout 300 "$here/cookbook/$name" "${arguments[@]}" && touch "$logs/$name.passed"
}

# Some tests expect a CUDA call to fail, and some make none, so neither is an error here. The tool
# can exit with 0 though the program never ran, so the test's own verdict has to be there too.
sanitize_test() {
  local tool=$1 name=$2 log=$logs/$1-$2.log
  timeout 900 compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no \
    --require-cuda-init no test_conformance cuda 0 "$name" >"$log" 2>&1
  case $? in
    0)
      grep -q '^\[  PASSED  \]' "$log" && ! grep -q '^\[  FAILED  \]' "$log" &&
        touch "$logs/$tool.ran" && return
      ;;
    77) echo "skipped $name under $tool" && return ;;
  esac
  echo "FAILED $name under $tool"
  grep -m 10 '^=========' "$log" || tail -n 10 "$log"
  return 1
}
export -f sanitize_test

run_further() {
  local tool only
  IFS=: read -r tool only <<<"$1"
  if [[ $1 == load ]]; then
    timeout 900 test_load cuda 100000
  elif command -v compute-sanitizer >/dev/null; then
    rm -f "$logs/$tool.ran"
    # The tool waits for launches itself, which is what one test forbids.
    # shellcheck disable=SC2016  # the inner shell expands it
    test_conformance --list ${only:+"$only"} | grep -vx the_second_enqueue_neither_allocates_nor_waits |
      xargs -r -P "$jobs" -n 1 bash -c 'sanitize_test "$1" "$2"' - "$tool" || return
    [[ -f $logs/$tool.ran ]] || ! touch "$logs/$1.skipped"
  else
    echo "skipped $tool: compute-sanitizer is neither on the PATH nor in CUDA_HOME"
    touch "$logs/$1.skipped"
    return 1
  fi
}

names=("$@") tests=() recipes=() further=()
if ((${#names[@]} == 0)); then
  mapfile -t names < <(test_conformance --list && ls "$here/cookbook")
  names+=(conv_relu_on_stream engine_fixtures load memcheck racecheck)
fi
for name in "${names[@]}"; do
  case $name in
    load | memcheck | racecheck | memcheck:* | racecheck:*) further+=("$name") ;;
    *) if [[ -f $here/cookbook/$name ]]; then recipes+=("$name"); else tests+=("$name"); fi ;;
  esac
done
cores=$(nproc)
jobs=${JOBS:-$((cores < 12 ? cores : 12))}
# shellcheck disable=SC2016  # the inner shell expands it
printf '%s\n' "${tests[@]}" |
  xargs -r -P "$jobs" -n 1 bash -c 'run_test "$1"' -

for name in "${recipes[@]}"; do
  echo "==== $name"
  run_recipe "$name" 2>&1 | tee "$logs/$name.log"
done
if [[ -e $logs/stream_overlap.passed ]]; then
  echo "The best pipeline against its slowest stage; the aim on an H100 is 1.25 at most:"
  awk '/ kernel$/ { title = $0 } / binds\. / { print "  " $8, ($8 > 1.25 ? "OVER  " : "within"), title }' \
    "$logs/stream_overlap.log"
fi

for name in "${further[@]}"; do
  echo "==== $name"
  run_further "$name" 2>&1 | tee "$logs/$name.log" && touch "$logs/$name.passed"
done

failures=0 skipped=0
for name in "${names[@]}"; do
  [[ -e $logs/$name.passed ]] && continue
  if [[ -e $logs/$name.skipped ]]; then
    skipped=$((skipped + 1))
    continue
  fi
  failures=$((failures + 1))
  echo "---- $name"
  grep -v '^\[ *\(=*\|RUN\|PASSED\|FAILED\) *\]\|FAILED TEST\|^$' "$logs/$name.log" | tail -n 12
done
echo "$((${#names[@]} - failures - skipped)) of ${#names[@]} tests passed and $skipped were skipped, in $SECONDS s"
((skipped < ${#names[@]})) || exit 77
((failures == 0))
