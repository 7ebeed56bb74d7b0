# shellcheck shell=bash
# Installs and builds. Sourced by launch/quickstart, launch/fleet, tests/run and the scripts in .ci.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# All that the CMake files need when the tests are off.
build_packages=(
  g++ cmake ninja-build pkg-config ca-certificates python3-pip
  libboost-dev libcli11-dev libcurl4-openssl-dev libedit-dev libfmt-dev libpcre2-dev libsimdjson-dev libspdlog-dev
  libibverbs-dev libsentencepiece-dev libssl-dev libutf8proc-dev libxxhash-dev libyaml-cpp-dev libzmq3-dev
)
quickstart_packages=("${build_packages[@]}" curl jq)
# shellcheck disable=SC2034
test_packages=(
  "${quickstart_packages[@]}" ccache libbenchmark-dev libgmock-dev libgtest-dev libopenmpi-dev openmpi-bin
  openssl python3-dev python3-venv
)
# For tests/softroce-vm. The tests that need it are skipped where these cannot be installed.
# shellcheck disable=SC2034
softroce_packages=(busybox-static ibverbs-providers iproute2 kmod qemu-system-x86 xz-utils)

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

# install_packages PACKAGE...: those that are missing, from apt.
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "This system has no apt. Install what it calls these Debian packages, if they are missing: $*"
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f='${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|[[:space:]])installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  say "Installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
  if ((EUID == 0)) || command -v sudo >/dev/null; then
    "${apt[@]}" update || true # one broken source need not stop the rest
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" && return
  fi
  fail "Cannot install them. Run this as root, and then try again:" \
    "  apt-get update && apt-get install --no-install-recommends ${missing[*]}"
}

# install_python_packages FILE [FOLDER]: the pinned packages that it lists, into FOLDER/venv, or build/venv.
install_python_packages() {
  local venv=$root/${2:-build}/venv stamp
  stamp=$venv/installed-$(sha256sum <"$1" | cut -c1-16)
  [[ -e $stamp && -x $venv/bin/python ]] && return
  say "Installing the Python packages of ${1#"$root/"}"
  [[ -x $venv/bin/pip && -x $venv/bin/python ]] || python3 -m venv --clear "$venv" ||
    fail "Cannot make $venv. Install Python 3.10 or later with its venv module, and try again."
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$1" ||
    fail "Cannot install them. Run this, and then try again:" "  $venv/bin/python -m pip install -r $1"
  touch "$stamp"
}

# The cores that we may use, within a container's quota (cgroup version 2, or else 1).
usable_cores() {
  local cores quota period
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  read -r quota period < <(cat /sys/fs/cgroup/{cpu.max,cpu/cpu.cfs_{quota,period}_us} 2>/dev/null | xargs)
  if [[ $quota =~ ^[0-9]+$ ]] && ((quota / period < cores)); then cores=$((quota / period)); fi
  echo $((cores > 1 ? cores : 1))
}

# Likewise the memory, in MiB.
usable_memory() {
  local memory limit
  memory=$(awk '/^MemAvailable:/ { print int($2 / 1024) }' /proc/meminfo)
  limit=$(cat /sys/fs/cgroup/{memory.max,memory/memory.limit_in_bytes} 2>/dev/null || true)
  if [[ $limit =~ ^[0-9]+$ ]] && ((limit >> 20 < memory)); then memory=$((limit >> 20)); fi
  echo "$memory"
}

# A container may have the driver's files and not its tools.
has_gpu() {
  compgen -G '/dev/nvidia[0-9]*' >/dev/null || [[ $(timeout 30 nvidia-smi -L 2>/dev/null) == GPU* ]]
}

# configure FOLDER [CMAKE_ARGUMENT...]
configure() {
  local folder=$root/$1 generator=(-G Ninja)
  shift
  [[ -e $folder/CMakeCache.txt ]] && generator=()
  cmake -S "$root" -B "$folder" "${generator[@]}" --log-level=WARNING "$@" ||
    fail "CMake failed. The build needs these Debian packages, or their equivalents: ${build_packages[*]}"
}

# build FOLDER TARGET...: with as many compilers as there are cores and gigabytes for.
build() {
  local folder=$1 jobs room
  shift
  jobs=$(usable_cores) room=$(($(usable_memory) / 1200))
  ((room < jobs)) && jobs=$((room > 1 ? room : 1))
  say "Building $* in $folder"
  CCACHE_BASEDIR=${CCACHE_BASEDIR:-$root} cmake --build "$root/$folder" --parallel "$jobs" --target "$@"
}
