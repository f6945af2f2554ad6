# shellcheck shell=bash
# Process 1 of a lab guest: brings up the device, then runs the jobs that the host names on the second serial port.
# GUEST and DRIVER come from the kernel's command line. If this script ends, the kernel panics and QEMU exits.
set -e
# shellcheck source=/dev/null
source /run/job/environment
export HOME=/run TMPDIR=/dev/shm OUT=/run/out
ulimit -l unlimited

echo "guest$GUEST" >/proc/sys/kernel/hostname
printf '%s\n' '127.0.0.1 localhost' '::1 localhost' '192.0.2.1 guest1' '192.0.2.2 guest2' >/run/hosts
mount --bind /run/hosts /etc/hosts || echo "the guests' names will not resolve"

[[ -e /sys/class/net/eth0 ]] || ip link add eth0 type dummy
echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad
ip -batch - <<LINK
link set lo up
address add 192.0.2.$GUEST/24 dev eth0
link set eth0 mtu 9000 up
LINK
rdma link add "${DRIVER}0" type "$DRIVER" netdev eth0
unset DRIVER
# Added after the device, so that on rxe the IPv4 address is GID 1 and this one GID 2.
ip address add "2001:db8::$GUEST/64" dev eth0

run_job() {
  # A command's `kill 0` must not take its exit status with it.
  trap : HUP INT TERM
  bash "$1.sh" </dev/null >>"$1.out" 2>>"$1.err" 3<&-
  echo $? >>"$1.status"
}

exec 3</dev/ttyS1
stty -echo <&3
: >"/run/job/up.$GUEST"

# Job control gives each job a process group to kill, and leaves its SIGINT working.
set +e -m
declare -A groups
while read -r -u 3 request name; do
  case $request in
    run)
      run_job "/run/job/$name" &
      groups[$name]=$!
      ;;
    kill) kill -KILL -- "-${groups[$name]}" ;;
  esac
done
