# What the cases share. `run` starts each in namespaces of its own, and sets WORK, DEBIAN and SCRATCH.
# shellcheck shell=bash
set -euo pipefail
ip link set lo up
unset "${!FARGPU_@}" LD_LIBRARY_PATH

fail() { echo "FAILED: $*" >&2; exit 1; }

# says PATTERN COMMAND...: it must succeed, and print a line that matches.
says() {
  local output
  output=$("${@:2}" 2>&1) || fail "${*:2}: $output"
  grep -Eq -- "$1" <<<"$output" || fail "${*:2} did not say '$1': $output"
}

# passes COMMAND...: one of tests/programs, which check their own results.
passes() {
  local output
  output=$("$@" 2>&1) || fail "$*: $output"
  [[ $output == *': ok'* && $output != *': skipped'* ]] || fail "$* left something out: $output"
}

# start NAME READY COMMAND...: runs it in the background, and waits until it has said READY.
start() {
  local log=$SCRATCH/$1.log tries
  "${@:3}" >"$log" 2>&1 &
  for ((tries = 300; tries > 0; --tries)); do
    grep -qs "$2" "$log" && return
    sleep 0.1
  done
  fail "$1 did not start"
}

# unpack ARCHITECTURE FOLDER
unpack() {
  mkdir "$2"
  tar -xf "$WORK"/packages/fargpu-*-"$1".tar.gz -C "$2" --strip-components 1
}

# serve_from FOLDER: an x86-64 host on loopback. Sets `invite`.
serve_from() {
  local host=(env FARGPU_HOME="$SCRATCH/host" FARGPU_SOFT_DEVICES=2 "$1/bin/fargpu")
  start serve 'serving on' "${host[@]}" serve --driver soft --listen 127.0.0.1:0
  # shellcheck disable=SC2034
  invite=$("${host[@]}" invite client)
  export FARGPU_HOME=$SCRATCH/client ASSUME_CONCURRENT_MANAGED_ACCESS=1
}

# engine ARGUMENT...: podman, with storage of its own. Only for use under with_podman.
engine() {
  podman --root "$SCRATCH/storage" --runroot /run/storage --tmpdir /run/podman --storage-driver=vfs --runtime=runc \
    --cgroup-manager=cgroupfs --events-backend=none "$@"
}

run_container() {
  engine run --rm --pull=never --cgroup-parent="$FARGPU_TEST_CGROUP" --ulimit=nofile=1024 --ulimit=nproc=4096 "$@"
}

# with_podman FUNCTION: runs it where its containers leave nothing behind.
with_podman() {
  export -f "${1?}" engine run_container fail passes says start
  tests/containers/isolate build podman bash -euo pipefail -c "$1"
}
