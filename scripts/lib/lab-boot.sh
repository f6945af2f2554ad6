# shellcheck shell=bash
# Starts and stops the lab's QEMU processes. Sourced by rxe-lab, which sets these:
: "${state?}" "${out?}" "${guests?}" "${icount?}" "${driver?}" "${image?}"

qemu_pids=()

# Some virtual machines have a /dev/kvm but no hardware behind it.
kvm_is_usable() { [[ -r /dev/kvm && -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; }

start_guest() {
  local guest=$1 mode=$2 cpus=$((guests == 1 ? 2 : 1)) listens=off words='' options link
  case $mode in
    kvm) options=(-accel kvm -cpu host -smp "$cpus") ;;
    emulated)
      # Under QEMU 7.2 a guest has panicked with garbage in its flags, just after its allocator's cmpxchg16b.
      options=(-accel 'tcg,thread=multi' -cpu 'max,-cx16' -smp "$cpus")
      # QEMU translates a program anew for each address that it is loaded at, which doubles the time of a short run.
      words=norandmaps
      ;;
    icount) options=(-accel tcg -cpu max -smp 1 -icount 'shift=0,sleep=off') ;;
  esac
  if ((guests == 2)); then
    ((guest == 2)) || listens=on
    # eth1 stays down until a second rail is wanted. A macvlan would not do: rxe0 would list its addresses as GIDs.
    for link in 0 1; do
      options+=(-device "virtio-net-pci,netdev=link$link,romfile=,mac=52:54:00:00:0$link:0$guest"
        -netdev "stream,id=link$link,server=$listens,addr.type=unix,addr.path=link.$link")
    done
  fi
  mkfifo "$state/serial.$guest".{in,out}
  # Relative paths keep the socket's name short. The parent-death signal covers a SIGKILL of this script.
  (cd "$state" && exec setpriv --pdeathsig KILL qemu-system-x86_64 -nodefaults -display none -no-reboot -m 2G \
    -kernel "$image/vmlinuz" -initrd "$image/initrd" \
    -append "console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable $words GUEST=$guest DRIVER=$driver RXE_LAB=$mode" \
    -serial "file:console.$guest" -serial "pipe:serial.$guest" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -virtfs local,path=job,mount_tag=job,security_model=none \
    -virtfs "local,path=${out//,/,,},mount_tag=out,security_model=none" \
    "${options[@]}") </dev/null &>"$state/qemu.$guest" &
  qemu_pids+=($!)
}

guests_are_running() {
  local pid
  for pid in "${qemu_pids[@]}"; do kill -0 "$pid" 2>/dev/null || return; done
}

# await_file PATH DEADLINE
await_file() {
  until [[ -e $1 ]]; do
    guests_are_running && ((SECONDS < $2)) || return
    sleep 0.05
  done
}

# Guests keep nothing worth a clean shutdown: their writes to $OUT are not cached.
stop_guests() {
  ((${#qemu_pids[@]})) || return 0
  { kill -KILL "${qemu_pids[@]}"; wait "${qemu_pids[@]}"; } 2>/dev/null || true
  qemu_pids=()
}

show_consoles() { (cd "$state" && tail -v -n 20 qemu.* console.*) >&2 || true; }

# boot_as MODE SECONDS
boot_as() {
  local mode=$1 deadline=$((SECONDS + $2))
  rm -rf "$state"/{job,link.*,serial.*,console.*,qemu.*}
  mkdir "$state/job" &&
    cp "$REPO/scripts/lib/lab-guest.sh" "$state/job/guest.sh" &&
    printf 'export PATH=%q\ncd %q\n' "$PATH" "$PWD" >"$state/job/environment" || return
  start_guest 1 "$mode"
  if ((guests == 2)); then
    await_file "$state/link.0" "$deadline" && await_file "$state/link.1" "$deadline" || return
    start_guest 2 "$mode"
  fi
  await_file "$state/job/up.1" "$deadline" && await_file "$state/job/up.$guests" "$deadline"
}

boot_guests() {
  local mode=emulated
  if [[ $icount ]]; then
    mode=icount
  elif kvm_is_usable; then
    boot_as kvm 30 && return
    stop_guests
    say "the guests did not come up under KVM; emulating them instead"
  fi
  boot_as "$mode" 180 && return
  show_consoles
  die "the guests did not come up"
}
