# shellcheck shell=bash
# The host's side of one job in a lab guest; lab-guest.sh is the other. Sourced by rxe-lab.
# It starts no process while it waits, so that it does not disturb a measurement.

# Copies what is new in a file, NUL bytes included.
pass_on() {
  local LC_ALL=C chunk
  while IFS= read -r -d '' -u "$1" chunk; do printf '%s\0' "$chunk"; done
  printf '%s' "$chunk"
}

# exec_in_guest STATE GUEST COMMAND SECONDS: takes over the calling shell, and exits it.
exec_in_guest() {
  state=$1 guest=$2 command=$3 limit=$4
  name=$BASHPID-${EPOCHREALTIME//[!0-9]/}
  job=$state/job/$name serial=$state/serial.$guest
  [[ -e $state/job/up.$guest ]] || die "guest $guest is not running"

  # QEMU is this pipe's only writer, so its end of file means that the guest is gone.
  # Holding it open for writing meanwhile keeps the open from blocking.
  exec {writer}<>"$serial.out"
  exec {alive}<"$serial.out" {writer}>&- {requests}<>"$serial.in"

  printf '%s\n' "$command" >"$job.sh"
  : >"$job.out" 2>"$job.err" 3>"$job.status"
  exec {stdout}<"$job.out" {stderr}<"$job.err" {result}<"$job.status"
  status=
  trap '[[ $status ]] || echo "kill $name" >&"$requests"' EXIT
  echo "run $name" >&"$requests"

  deadline=$((SECONDS + limit))
  while :; do
    waited=0
    read -r -t 0.02 -u "$alive" _ || waited=$?
    read -r -u "$result" status || status=
    pass_on "$stdout"
    pass_on "$stderr" >&2
    [[ -z $status ]] || exit "$status"
    ((waited != 1)) || die "guest $guest has stopped"
    if ((SECONDS > deadline)); then
      say "guest $guest did not finish in $limit s: $command"
      exit 124
    fi
  done
}
