# shellcheck shell=bash
# Runs steps beside the caller's own. Sourced after setup.sh; it takes the EXIT trap.

declare -A background_pids=()
background_logs=$(mktemp -d)
trap stop_background EXIT

# in_background NAME COMMAND...: its output is kept for `await NAME`.
in_background() {
  say "in the background: $1"
  # Job control gives it a process group, so that its children can be stopped with it.
  set -m
  (
    export UNATTENDED=1
    "${@:2}"
  ) </dev/null &>"$background_logs/$1" &
  set +m
  background_pids[$1]=$!
}

# await NAME: shows its output, and ends the script if it failed.
await() {
  local status=0
  wait "${background_pids[$1]}" || status=$?
  say "from the background: $1"
  cat "$background_logs/$1"
  ((status == 0)) || { say "failed in the background, with status $status: $1"; exit "$status"; }
  unset "background_pids[$1]"
}

stop_background() {
  local pid tries
  for pid in "${background_pids[@]}"; do
    kill -- "-$pid" || continue
    wait "$pid" || true
    # The leader's children may take a moment longer.
    for ((tries = 0; tries < 50; tries++)); do
      kill -0 -- "-$pid" || break
      sleep 0.1
    done
    kill -KILL -- "-$pid" || true
  done 2>/dev/null
  # A signal sent to this script alone has not reached its foreground command.
  for pid in $(jobs -p); do kill "$pid" || true; done 2>/dev/null
  rm -rf "$background_logs"
}
