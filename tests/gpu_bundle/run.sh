#!/usr/bin/env bash
# Usage: run.sh [TEST ...]
# Runs netbuild's conformance suite, or the named tests, on this machine's GPU. It needs the driver,
# CUDA's libraries and cuDNN; set CUDA_HOME and CUDNN_HOME if the loader cannot find them.
# $JOBS tests run at once. Each has a process of its own, so a fault on the GPU hides no other.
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
  if timeout 150 "${command[@]}" >"$logs/$name.log" 2>&1; then
    touch "$logs/$name.passed"
    echo "passed $name ($((SECONDS - start)) s)"
  else
    echo "FAILED $name (exit status $?)"
  fi
}
export -f run_test
export logs

tests=("$@")
if ((${#tests[@]} == 0)); then
  mapfile -t tests < <(test_conformance --list)
  tests+=(conv_relu_on_stream)
fi
cores=$(nproc)
# shellcheck disable=SC2016  # the inner shell expands it
printf '%s\n' "${tests[@]}" |
  xargs -P "${JOBS:-$((cores < 12 ? cores : 12))}" -n 1 bash -c 'run_test "$1"' -

failures=0
for name in "${tests[@]}"; do
  [[ -e $logs/$name.passed ]] && continue
  failures=$((failures + 1))
  echo "---- $name"
  grep -v '^\[ *\(=*\|RUN\|PASSED\|FAILED\) *\]\|FAILED TEST\|^$' "$logs/$name.log" | tail -n 12
done
echo "$((${#tests[@]} - failures)) of ${#tests[@]} tests passed in $SECONDS s"
((failures == 0))
