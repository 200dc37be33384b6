#!/usr/bin/env bash
# Runs the aarch64 wheel in dist/ under qemu-user, on the oldest host that it is for: glibc 2.34,
# Python 3.10, PyTorch 2.10, and a processor with NEON but no SVE. Needs Debian and micromamba.
#
#   tools/check_arm.sh [faults] [lit] [selfcheck] [values]
#
# Afterwards build/arm/bin/python and build/arm/bin/npu-run run other things on that host.
set -euo pipefail
cd "$(dirname "$0")/.."
. tools/debian.sh

arm=$PWD/build/arm
sysroot=$arm/env/aarch64-conda-linux-gnu/sysroot
packages=$arm/env/lib/python3.10/site-packages
unset PYTHONPATH
export XDG_CACHE_HOME=$arm/cache

# The kernel is not set up to run Arm programs, so each gets a script that stands for it.
wrap() {
  printf '#!/usr/bin/env bash\nexec qemu-aarch64 -cpu neoverse-n1 -L %q -0 "$0" %q "$@"\n' "$sysroot" "$2" >"$1"
  chmod +x "$1"
}

# LLVM and PyTorch read the processor's name and features here, and would find this machine's.
describe_processor() {
  mkdir -p "$sysroot/proc"
  for ((core = 0; core < $(nproc --all); core++)); do
    printf '%s\t: %s\n' processor $core Features "fp asimd atomics fphp asimdhp asimdrdm asimddp" \
      "CPU implementer" 0x41 "CPU architecture" 8 "CPU variant" 0x4 "CPU part" 0xd0c "CPU revision" 1
    echo
  done >"$sysroot/proc/cpuinfo"
}

set_up_host() {
  install_packages qemu-user python3-venv llvm-22 llvm-22-tools
  [[ ! -e $arm/bin/python ]] || return 0
  step "Setting up an Arm host in build/arm"
  rm -rf "$arm" && mkdir -p "$arm/bin"
  micromamba create -qy -p "$arm/env" --platform linux-aarch64 --override-channels -c conda-forge \
    python=3.10 pip libstdcxx sysroot_linux-aarch64=2.34
  # Every host has these two. OpenMP and zstd, which not every host has, stay out of reach.
  cp "$arm"/env/lib/lib{gcc_s.so.1,stdc++.so.6} "$sysroot/lib64"
  rm "$arm"/env/lib/lib{gomp,zstd}.so*
  describe_processor
  # uv, unlike pip, can choose packages for another processor.
  python3 -m venv "$arm/uv" && "$arm/uv/bin/pip" install -q uv
  "$arm/uv/bin/uv" pip install -q --no-cache --python "$arm/uv/bin/python" --target "$packages" \
    --python-version 3.10 --python-platform aarch64-manylinux_2_34 'torch==2.10.*' numpy pytest
  for tool in npu-opt npu-run npu-translate; do wrap "$arm/bin/$tool" "$packages/npu_mlir/bin/$tool"; done
  wrap "$arm/env/bin/emulated-python" "$arm/env/bin/python3.10"
  printf '#!/usr/bin/env bash\nexec %q "$@"\n' "$arm/env/bin/emulated-python" >"$arm/bin/python"
  chmod +x "$arm/bin/python"
}

install_wheel() {
  local wheel=(dist/*manylinux*_aarch64.whl)
  [[ -f ${wheel[0]} ]] || fail "there is no wheel to check; run tools/build_wheels.sh aarch64"
  [[ ${wheel[0]} -nt $packages/npu_mlir ]] || return 0
  step "Installing ${wheel[0]}"
  "$arm/bin/python" -m pip install -q --no-index --no-deps --force-reinstall --root-user-action=ignore "${wheel[0]}"
}

check_faults() { "$arm/bin/python" tools/check_install.py; }
check_selfcheck() { "$arm/bin/python" -m npu_mlir.selfcheck --device cpu; }
check_values() { NPU_MLIR_BUILD=$arm "$arm/bin/python" -m pytest -q test/python/test_{values,host}.py; }

# Each lit test that computes values. The driver's own need limits that the emulator would break.
check_lit() {
  local tests
  mapfile -t tests < <(git grep -lE 'RUN:.*(npu-run|%check_all)' test ':!test/driver')
  python3 /usr/lib/llvm-22/bin/lit -sv -Dbuild="$arm" -Demulated=1 "${tests[@]}"
}

(($#)) || set -- faults lit selfcheck values
for part in "$@"; do
  declare -F "check_$part" >/dev/null || fail "the parts are faults, lit, selfcheck and values, not $part"
done
set_up_host
install_wheel
for part in "$@"; do
  step "$part"
  "check_$part"
done
echo "all passed"
