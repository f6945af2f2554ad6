# shellcheck shell=bash
# Installs what the scripts need, and says what it installs. Sourced; every setup_* is cheap to repeat.
# Callers may test these functions with `if`, which turns `set -e` off, so they return failures by hand.

REPO=$(realpath "${BASH_SOURCE[0]%/*}/../..")
VENV=$REPO/.venv
RUST_MINIMUM=1.88

BUILD_PACKAGES=(build-essential cmake clang libclang-dev pkg-config libnl-3-dev libnl-route-3-dev
  libibverbs-dev librdmacm-dev ibverbs-providers python3 python3-venv)
LAB_PACKAGES=(qemu-system-x86 busybox-static cpio kmod xz-utils zstd iproute2 ibverbs-providers)
# The kernel's objtool needs libelf.
MODULE_PACKAGES=(make binutils libelf-dev)
TEST_PACKAGES=(perftest ibverbs-utils valgrind binutils mawk iproute2 shellcheck time openssh-client
  libwrap0 openmpi-bin)

# Debian leaves these out of an ordinary user's PATH; depmod, rdma and tc are there.
PATH=$PATH:/usr/sbin:/sbin

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
have() { command -v "$1" >/dev/null; }
have_apt() { have apt-get && have dpkg-query; }
apt_offers() { apt-cache policy "$1" 2>/dev/null | grep -E '^ +[0-9][^ ]* -?[0-9]+$|^ \*\*\* ' >/dev/null; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif have sudo; then
    # In the background, a password prompt would wait for ever.
    sudo ${UNATTENDED:+-n} "$@"
  else
    say "this needs root, and there is no sudo: $*"
    return 1
  fi
}

# One unreachable source fails the update, though the packages wanted may still be there.
apt_update() {
  [[ -z ${APT_UPDATED:-} ]] || return 0
  # Exported, so that the scripts that this one runs do not update again.
  export APT_UPDATED=1
  as_root apt-get update -qq >&2 || say "going on with the package lists as they are"
}

# require_packages PURPOSE 'COMMAND...' PACKAGE...
# Without apt, the commands stand for the packages.
require_packages() {
  local purpose=$1 commands=$2 missing=() name removed
  shift 2
  if ! have_apt; then
    say "$purpose needs these packages (Debian's names): $*"
    for name in $commands; do have "$name" || missing+=("$name"); done
    ((${#missing[@]})) || return 0
    say "install them and run this again; not found: ${missing[*]}"
    return 1
  fi
  for name; do
    [[ $(dpkg-query -W -f '${Status}' "$name" 2>/dev/null) == *'ok installed'* ]] || missing+=("$name")
  done
  ((${#missing[@]})) || return 0
  say "installing with apt, for $purpose: ${missing[*]}"
  apt_update
  removed=$(LC_ALL=C apt-get install --simulate --no-install-recommends "${missing[@]}" |
    awk '$1 == "Remv" {printf " %s", $2}') || return
  if [[ $removed ]]; then
    say "apt will REMOVE these packages, which conflict with them:$removed"
    if [[ -t 2 ]]; then
      say "going on in 10 s; Ctrl-C stops"
      sleep 10
    fi
  fi
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=300 "${missing[@]}" </dev/null >&2
}

# download_packages INTO PACKAGE...
download_packages() {
  say "downloading, to unpack and not to install: ${*:2}"
  # apt's own user cannot write to this folder.
  (cd "$1" && apt-get download -qq -o "APT::Sandbox::User=$(id -un)" "${@:2}")
}

rust_is_ready() {
  local version
  version=$(rustc --version 2>/dev/null | cut -d' ' -f2) &&
    printf '%s\n' "$RUST_MINIMUM" "$version" | sort --check=quiet --version-sort &&
    cargo fmt --version &>/dev/null && cargo clippy --version &>/dev/null
}

install_rustup() {
  if have_apt; then
    apt_update
    if apt_offers rustup; then
      require_packages "Rust" rustup rustup
      return
    fi
  fi
  require_packages "rustup's installer" curl curl ca-certificates || return
  say "installing rustup with its official installer, into ${CARGO_HOME:-~/.cargo}"
  curl --proto '=https' --tlsv1.2 -sSf --max-time 120 https://sh.rustup.rs |
    sh -s -- -y --no-modify-path --default-toolchain none >&2
}

setup_rust() {
  rust_is_ready && return
  PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
  rust_is_ready && return
  have rustup || install_rustup || return
  # For this run only: the user's default toolchain stays as it is.
  export RUSTUP_TOOLCHAIN=stable
  RUSTUP_AUTO_INSTALL=0 rust_is_ready && return
  say "installing stable Rust with rustfmt and clippy, through rustup"
  rustup toolchain install stable --profile minimal --component rustfmt,clippy --no-self-update >&2 || return
  rust_is_ready && return
  say "Rust $RUST_MINIMUM or later, with rustfmt and clippy, is still not on the PATH"
  return 1
}

setup_build() {
  require_packages "the build" 'cc cmake clang pkg-config python3' "${BUILD_PACKAGES[@]}" && setup_rust
}

setup_python() {
  local project=$REPO/plots/pyproject.toml installed=$VENV/installed-pyproject.toml
  cmp -s "$project" "$installed" && return
  say "installing the Python packages of plots/pyproject.toml into $VENV"
  python3 -m venv "$VENV" &&
    (cd "$REPO" && "$VENV/bin/pip" install --quiet --disable-pip-version-check -e './plots[dev]' >&2) &&
    cp "$project" "$installed"
}

setup_lab_tools() {
  require_packages "the Soft-RoCE lab" \
    'qemu-system-x86_64 busybox cpio depmod xz zstd ip rdma dpkg-deb flock setpriv' "${LAB_PACKAGES[@]}"
}

# setup_module_tools COMPILER: the one that built the kernel, such as gcc-12.
setup_module_tools() {
  require_packages "the Soft-iWARP module" "make strip $1" "${MODULE_PACKAGES[@]}" "$1"
}

setup_test_tools() {
  require_packages "the tests" 'ib_write_bw ibv_devinfo valgrind objdump awk ip shellcheck' "${TEST_PACKAGES[@]}"
}

# unpacked PACKAGE: prints the folder that holds its files. Installing a server would start it on this machine.
unpacked() {
  local folder=${XDG_CACHE_HOME:-$HOME/.cache}/rxe-lab/unpacked/$1
  if [[ ! -e $folder/complete ]]; then
    say "unpacking $1 into $folder, for the tests"
    apt_offers "$1" || apt_update
    mkdir -p "$folder" &&
      (cd "$folder" && apt-get download -qq "$1" && dpkg-deb -x ./*.deb . && rm ./*.deb && touch complete) >&2 || return
  fi
  echo "$folder"
}

# Puts prometheus and promtool first on the PATH.
setup_prometheus() {
  local folder
  have_apt || { require_packages "the alert rules" 'prometheus promtool' prometheus; return; }
  folder=$(unpacked prometheus) || return
  PATH=$folder/usr/bin:$PATH
  [[ ! -x $folder/usr/bin/promtool ]] || return 0
  # Later releases of Debian give it a package of its own.
  folder=$(unpacked promtool) || return
  PATH=$folder/usr/bin:$PATH
}

# built_binary debug|release: asks cargo, since CARGO_TARGET_DIR and its config files both move the folder.
built_binary() {
  cargo metadata --manifest-path "$REPO/Cargo.toml" --format-version 1 --no-deps |
    python3 -c 'import json, sys; print(json.load(sys.stdin)["target_directory"], sys.argv[1], "rdmabench", sep="/")' "$1"
}
