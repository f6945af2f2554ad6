# shellcheck shell=bash
# Builds the Soft-iWARP module, which Debian's kernels lack. Sourced by lab-image.sh.
# A module loads only into the kernel it was built for, so every package must have that kernel's version.

# download_exactly VERSION INTO PACKAGE...
download_exactly() {
  local version=$1 into=$2 name offered
  for name in "${@:3}"; do
    offered=$(apt-cache madison "$name" | awk -F' *[|] *' '$3 ~ /Packages$/ {print $2}' | sort -u | xargs)
    [[ " $offered " == *" $version "* ]] ||
      die "siw needs $name of the kernel's version, $version, but apt offers ${offered:-none}; choose another --kernel"
  done
  shift 2
  download_packages "$into" "${@/%/=$version}"
}

# add_siw TREE DEBS WORK: puts siw among the modules of TREE, which was unpacked from the packages in DEBS.
add_siw() {
  local tree=$1 debs=$2 work=$3 release version='' deb source parts headers gcc
  release=$(ls "$tree/lib/modules")
  [[ -z $(find "$tree/lib/modules/" -name 'siw.ko*') ]] || return 0
  have_apt || die "this kernel has no siw, and building it needs apt"
  for deb in "$debs"/*.deb; do
    [[ $(dpkg-deb -f "$deb" Package) != *"$release"* ]] || version=$(dpkg-deb -f "$deb" Version)
  done
  [[ $version ]] || die "cannot build siw: no kernel package is named after $release"
  source=linux-source-$(cut -d. -f1,2 <<<"$release")

  mkdir -p "$work/siw"
  apt_update
  download_exactly "$version" "$work" "linux-headers-$release" "$source"
  mapfile -t parts < <(dpkg-deb -f "$work"/linux-headers-*.deb Depends | grep -oE 'linux-(headers|kbuild)-[^ ,]+')
  download_exactly "$version" "$work" "${parts[@]}"
  for deb in "$work"/*.deb; do dpkg-deb -x "$deb" "$work"; done

  headers=$work/usr/src/linux-headers-$release
  gcc=$(sed -n 's/^CONFIG_GCC_VERSION=\(.*\)....$/gcc-\1/p' "$headers/.config")
  setup_module_tools "$gcc" || die "the tools that build siw are missing"
  say "building siw for Linux $release"
  xz -dc -T0 "$work/usr/src/$source.tar.xz" |
    tar -x -C "$work/siw" --strip-components=5 "$source/drivers/infiniband/sw/siw"
  # The headers expect to be installed. Without BTF the build needs no pahole, and no debugging information.
  sed -i "s|/usr/src/|$work/usr/src/|" "$headers/Makefile"
  make -s -j"$(nproc)" -C "$headers" M="$work/siw" CONFIG_RDMA_SIW=m CONFIG_DEBUG_INFO_BTF_MODULES= \
    KCFLAGS=-g0 modules ||
    die "siw did not build for Linux $release"
  strip --strip-debug -o "$tree/lib/modules/$release/kernel/siw.ko" "$work/siw/siw.ko"
}
