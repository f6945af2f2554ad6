# shellcheck shell=bash
# Builds and caches the lab's kernel and initramfs. Sourced after setup.sh.
# Kernel packages are unpacked, never installed: the host's boot files stay as they are.

# shellcheck source=scripts/lib/lab-siw.sh
source "$REPO/scripts/lib/lab-siw.sh"

declare -A DRIVER_MODULE=([rxe]=rdma_rxe [siw]=siw)
LAB_MODULES=(virtio_pci virtio_net 9pnet_virtio 9p rdma_ucm dummy veth
  sch_netem sch_tbf sch_prio sch_ingress cls_u32 cls_flower act_gact)
# Large families that no guest loads. depmod would decompress every one of them.
UNUSED_MODULES=(sound drivers/{gpu,hid,hwmon,iio,input,media,scsi,staging,usb} drivers/net/{ethernet,wireless}
  drivers/infiniband/hw)

default_kernel() {
  local name
  # Debian 12's newer kernel, Debian's usual one, Ubuntu's.
  for name in linux-image-6.12-amd64 linux-image-amd64 linux-image-generic; do
    if apt_offers "$name"; then
      echo "$name"
      return
    fi
  done
  die "apt offers no kernel that the lab knows; name one with --kernel"
}

# A package, and those of its dependencies that hold a kernel or modules.
kernel_packages() {
  local name
  echo "$1"
  for name in $(LC_ALL=C apt-cache depends "$1" |
    awk '$1 == "Depends:" && $2 ~ /^linux-(image|binary|modules)-/ {print $2}'); do
    kernel_packages "$name"
  done
}

download_kernel() {
  local kernel=$1 into=$2 packages
  have_apt || die "without apt, give --kernel the path of a Debian kernel package (.deb)"
  apt_update
  [[ $kernel ]] || kernel=$(default_kernel)
  apt_offers "$kernel" || die "apt offers no package named $kernel"
  mapfile -t packages < <(kernel_packages "$kernel" | sort -u)
  download_packages "$into" "${packages[@]}"
}

# copy_modules TREE INTO DRIVER: the lab's modules, uncompressed, and the order to load them in.
copy_modules() {
  local tree=$1 into=$2 driver=$3 version name path options
  version=$(ls "$tree/lib/modules")
  depmod -b "$tree" "$version"
  local depends=(modprobe -C /dev/null -d "$tree" -S "$version" --show-depends)
  {
    # Older kernels' rxe asks for this at run time; newer ones have no such module.
    "${depends[@]}" crc32_generic 2>/dev/null || true
    "${depends[@]}" --all "${LAB_MODULES[@]}" "${DRIVER_MODULE[$driver]}"
  } | awk '$1 == "insmod" && !seen[$2]++ {sub(/^insmod /, ""); print}' | while read -r path; do
    name=${path##*/}
    name=${name%%.*}.ko
    case $path in
      *.xz) xz -dc "$path" ;;
      *.zst) zstd -dcq "$path" ;;
      *) cat "$path" ;;
    esac >"$into/$name"
    options=
    [[ $name != dummy.ko ]] || options=numdummies=0
    echo "$name $options" >>"$into/order"
  done
}

build_image() {
  local kernel=$1 driver=$2 image=$3 work=$3.part deb vmlinuz
  rm -rf "$work"
  mkdir -p "$work"/{debs,image,tree/usr/lib} "$work"/root/{bin,modules,host}
  if [[ $kernel == *.deb ]]; then cp "$kernel" "$work/debs/"; else download_kernel "$kernel" "$work/debs"; fi
  say "building the guests' image in $image"
  # Packages and kmod each use /lib or /usr/lib, depending on their age.
  ln -s usr/lib "$work/tree/lib"
  for deb in "$work"/debs/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$work/tree" \
      "${UNUSED_MODULES[@]/#/--exclude=kernel/}"
  done
  vmlinuz=$(find "$work/tree" -type f -name 'vmlinuz*' -print -quit)
  [[ $vmlinuz && -d $work/tree/lib/modules ]] || die "${kernel:-the default package} does not hold both a kernel and its modules"
  cp "$vmlinuz" "$work/image/vmlinuz"
  [[ $driver != siw ]] || add_siw "$work/tree" "$work/debs" "$work/siw"
  copy_modules "$work/tree" "$work/root/modules" "$driver"
  cp "$(command -v busybox)" "$work/root/bin/"
  install -m 755 "$REPO/scripts/lib/lab-init.sh" "$work/root/init"
  (cd "$work/root" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/image/initrd"
  mv "$work/image" "$image"
  rm -rf "$work"
}

# prepare_image KERNEL DRIVER: sets `image` to a folder with vmlinuz and initrd. An empty KERNEL is the default one.
prepare_image() {
  local kernel=$1 driver=$2 cache=${XDG_CACHE_HOME:-$HOME/.cache}/rxe-lab lock key
  local inputs=("$REPO"/scripts/lib/lab-{init,image,siw}.sh) name=${kernel##*/}
  [[ $(uname -sm) == 'Linux x86_64' ]] || die "the lab needs an x86-64 Linux host, whose programs the guests run"
  if [[ $kernel == *.deb || $kernel == */* ]]; then
    [[ $kernel == *.deb && -f $kernel ]] || die "$kernel is not a .deb file"
    inputs+=("$kernel")
  fi
  key=$(cat "${inputs[@]}" | cksum | cut -d' ' -f1)
  mkdir -p "$cache"
  image=$(realpath "$cache")/${name:-default}-$driver-$key
  exec {lock}>"$cache/lock"
  flock -w 1800 "$lock" || die "another lab has held $cache/lock for 30 minutes"
  setup_lab_tools || die "the lab's tools are missing"
  [[ -d $image ]] || build_image "$kernel" "$driver" "$image" >&2
  exec {lock}>&-
}
