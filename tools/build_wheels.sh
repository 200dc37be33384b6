#!/usr/bin/env bash
# Builds manylinux wheels into dist/, on Debian 12 for either processor.
#
#   tools/build_wheels.sh [x86_64] [aarch64]
#
# Both are built alike: with that processor's compiler, from its Debian packages, which are only
# unpacked. All the work stays in build/wheels, so a second run is short.
set -euo pipefail
cd "$(dirname "$0")/.."
. tools/debian.sh

work=$PWD/build/wheels
NEWEST_GLIBC_MINOR=34
declare -A DEBIAN_NAME=([x86_64]=amd64 [aarch64]=arm64)
# MLIR's CMake files refuse to load unless the tools that they name are there too.
MLIR=(libmlir-22 libmlir-22-dev mlir-22-tools libllvm22 llvm-22 llvm-22-{dev,linker-tools,runtime,tools})
LIBRARIES=("${MLIR[@]}" libyaml-dev libjansson{4,-dev} zlib1g-dev libzstd-dev libpython3.11-dev
  libsleef3)

# unpack_libraries DEBIAN_NAME FOLDER. apt keeps its state apart, and the system stays as it is.
unpack_libraries() (
  [[ ! -f $2/packages || $(<"$2/packages") != "${LIBRARIES[*]}" ]] || return 0
  step "Unpacking MLIR for $1"
  rm -rf "$2" "$2.part" && mkdir -p "$2.part/lists/partial" && cd "$2.part"
  apt=(apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "Dir::State::Lists=$PWD/lists"
    -o Dir::State::status=/dev/null -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" download "${LIBRARIES[@]}"
  for package in *.deb; do dpkg-deb --extract "$package" root; done
  echo "${LIBRARIES[*]}" >root/packages
  mv root "$2" && rm -rf "$2.part"
)

build_wheel() {
  local triple=$1-linux-gnu debian=${DEBIAN_NAME[$1]} folder=$work/$1
  [[ $1 == "$(uname -m)" ]] || install_packages "gcc-${triple/_/-}" "libstdc++-12-dev-$debian-cross"
  unpack_libraries "$debian" "$folder/root"
  step "Building for $1"
  rm -rf "$folder/plain" "$folder/audited"
  _PYTHON_HOST_PLATFORM=linux-$1 "$work/venv/bin/pip" wheel -q --no-deps --no-build-isolation . \
    -w "$folder/plain" -C "build-dir=$folder/build" -C cmake.toolchain-file=cmake/Toolchain.cmake \
    -C "cmake.define.NPU_PROCESSOR=$1" -C "cmake.define.NPU_ROOT=$folder/root"
  # With no patcher, auditwheel only tags the wheel, and fails if a library is missing from it.
  "$work/venv/bin/auditwheel" repair --patcher none -w "$folder/audited" "$folder"/plain/*.whl
  local wheel=("$folder"/audited/*.whl)
  [[ ${wheel[0]} =~ manylinux_2_([0-9]+) ]] && ((BASH_REMATCH[1] <= NEWEST_GLIBC_MINOR)) ||
    fail "${wheel[0]} needs a glibc newer than 2.$NEWEST_GLIBC_MINOR; 'auditwheel show' says why"
  mkdir -p dist && rm -f dist/npu_mlir-*manylinux*"_$1.whl" && mv -v "${wheel[0]}" dist/
}

set_up_tools() {
  install_packages build-essential cmake ninja-build clang-22 lld-22 mlir-22-tools python3-venv
  [[ -x $work/venv/bin/auditwheel ]] && return
  /usr/bin/python3 -m venv "$work/venv"
  "$work/venv/bin/python" -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' |
    "$work/venv/bin/pip" install -q -r /dev/stdin 'auditwheel>=6.8' 'pip>=23.1'
}

(($#)) || set -- x86_64 aarch64
for processor in "$@"; do
  [[ ${DEBIAN_NAME[$processor]:-} ]] || fail "the processors are x86_64 and aarch64, not $processor"
done
set_up_tools
for processor in "$@"; do build_wheel "$processor"; done
