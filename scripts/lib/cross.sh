# shellcheck shell=bash
# What a build for another system needs. Sourced after setup.sh.

CROSS_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/rdmabench-cross
CROSS_PACKAGES=(libibverbs1 libibverbs-dev librdmacm1 librdmacm-dev libnl-3-200 libnl-route-3-200)

die() { say "$@"; exit 1; }

# step SECONDS COMMAND...
step() {
  say "${*:2}"
  timeout --foreground --verbose --kill-after 10 "$@"
}

# debian_name x86_64|aarch64
debian_name() { [[ $1 == x86_64 ]] && echo amd64 || echo arm64; }

has_target() { compgen -G "$(rustc --print target-libdir --target "$1")/libstd-*.rlib" >/dev/null; }

# from_conda FOLDER SPEC...: with conda's own installer from PyPI, so that no conda has to be there already.
from_conda() (
  setup_tools conda-tools
  rm -rf "$1"
  step 900 python3 "$REPO/tools/from_conda.py" "$@" >&2
  : >"$1/complete"
)

# setup_target TARGET: may put another compiler first on the PATH.
setup_target() {
  local rust=$CROSS_CACHE/rust-$1
  has_target "$1" && return
  if [[ ! -e $rust/complete ]]; then
    have rustup && step 300 rustup target add "$1" && return
    # A standard library fits only the compiler that built it, and conda-forge may lack this rustc's. So take a pair.
    from_conda "$rust" rust "rust-std-$1>=$RUST_MINIMUM"
  fi
  PATH=$rust/bin:$PATH
  has_target "$1" || die "$rust has no $1 target; remove it and run this again"
}

# unpack_libraries ARCH FOLDER: apt gets lists of its own, so the host's architectures stay as they are.
unpack_libraries() {
  local arch work=$2.part deb link apt
  arch=$(debian_name "$1")
  apt=(apt-get -qq -o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o "APT::Sandbox::User=$(id -un)"
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o Dir::State::status=/dev/null)
  have_apt || die "the $arch libraries come from apt, which this host lacks"
  say "downloading for $arch, to unpack and not to install: ${CROSS_PACKAGES[*]}"
  rm -rf "$work"
  mkdir -p "$work"/{lists/partial,root/usr/lib}
  timeout 300 "${apt[@]}" update || say "going on with the package lists that arrived"
  (cd "$work" && timeout 300 "${apt[@]}" download "${CROSS_PACKAGES[@]}") ||
    die "apt's sources do not offer these packages for $arch"
  # Packages use /lib or /usr/lib, and link from one to the other by absolute paths.
  ln -s usr/lib "$work/root/lib"
  for deb in "$work"/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$work/root"
  done
  find "$work/root" -lname '/*' | while read -r link; do ln -sfr "$work/root$(readlink "$link")" "$link"; done
  mv "$work/root" "$2"
  rm -rf "$work"
}

# setup_libraries ARCH: sets CROSS_ROOT to a tree with its RDMA libraries and their headers, and CROSS_LIBRARIES.
setup_libraries() {
  CROSS_ROOT=$CROSS_CACHE/$1-$(cksum <<<"${CROSS_PACKAGES[*]}" | cut -d' ' -f1)
  [[ -d $CROSS_ROOT ]] || unpack_libraries "$1" "$CROSS_ROOT"
  export CROSS_LIBRARIES=$CROSS_ROOT/usr/lib/$1-linux-gnu
}

# setup_tools NAME: puts the programs of packaging/NAME.txt, from PyPI, first on the PATH.
setup_tools() {
  local list=$REPO/packaging/$1.txt tools=$CROSS_CACHE/$1
  if ! cmp -s "$list" "$tools/installed.txt"; then
    say "installing the tools of packaging/$1.txt into $tools"
    python3 -m venv "$tools"
    step 900 "$tools/bin/pip" install --quiet --disable-pip-version-check --requirement "$list" >&2
    cp "$list" "$tools/installed.txt"
  fi
  PATH=$tools/bin:$PATH
}

# check_symbols BINARY: fails if it needs more than glibc 2.28 and rdma-core 28 have.
check_symbols() {
  local newest needed
  needed=$(objdump -p "$1" | awk '$1 == "NEEDED" {print $2}' | grep -vE '^(lib(c|m|dl|rt|util|pthread|ibverbs|rdmacm)\.so|ld-linux)') &&
    die "$1 needs other libraries than glibc's and rdma-core's: $needed"
  for newest in GLIBC_2.28 IBVERBS_1.8 RDMACM_1.2; do
    needed=$(objdump -p "$1" | grep -oE "${newest%_*}_[0-9A-Z_.]+" | sort --version-sort | tail -1)
    printf '%s\n' "$needed" "$newest" | sort --check=quiet --version-sort || die "$1 needs $needed, which is after $newest"
  done
}
