#!/usr/bin/env bash
# Installs the package as a user would, from the manylinux wheel and from git, and runs the three core faults.
#
#   tools/check_wheel.sh [PYTHON]
#
# Run tools/build_wheels.sh first. PYTHON must have PyTorch. The fresh environments borrow it,
# and Triton and torch-mlir too if PYTHON has them. From git, only what is committed is built.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
. "$root/tools/debian.sh"
python=$(command -v "${1:-$root/build/venv/bin/python}")
python=$(cd "$(dirname "$python")" && pwd)/$(basename "$python")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export XDG_CACHE_HOME=$work/cache PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1

# A .pth file adds a folder but not the .pth files in it, so PYTHON's own npu_mlir stays hidden.
borrow_torch() {
  "$python" -c 'import pathlib, torch; print(pathlib.Path(torch.__file__).parents[1])' \
    > "$("$1/bin/python" -c 'import site; print(site.getsitepackages()[0])')/torch.pth"
}

check_install() {
  borrow_torch "$1"
  "$1/bin/python" -c 'import runpy, sys, npu_mlir; runpy.run_path(sys.argv[1], run_name="__main__")' \
    "$root/tools/check_install.py" # Our OpenMP is loaded first here, and PyTorch's below.
  "$1/bin/python" "$root/tools/check_install.py"
  echo 'func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
    %y = "npu.neg"(%x) : (tensor<2xf32>) -> tensor<2xf32>
    return %y : tensor<2xf32>
  }' > f.mlir
  "$1/bin/npu-opt" --npu-pipeline f.mlir | "$1/bin/npu-translate" --emit=triton > f.py
  grep -q f_kernel_0_launch f.py || fail "npu-translate printed no launcher"
  "$1/bin/npu-run" f.mlir --input 'dense<2.0> : tensor<2xf32>' | grep -q -- -2.0 || fail "npu-run is wrong"
}

check_contents() {
  local bytes library
  bytes=$(stat -c %s "$1")
  echo "$(basename "$1"): $bytes bytes"
  [[ $1 == *-cp310-abi3-* ]] || fail "the wheel is not for the stable ABI"
  ((bytes < 64 << 20)) || fail "the wheel is over 64 MiB"
  "$python" -m zipfile -e "$1" contents
  [[ -f contents/npu_mlir/py.typed ]] || fail "py.typed is missing"
  library=contents/npu_mlir/lib/libNPU.so
  ! nm -D --defined-only $library | grep -v ' npu' || fail "libNPU exports symbols that are not ours"
  ! readelf -d $library contents/npu_mlir/_C.abi3.so | grep -E 'NEEDED.*(LLVM|MLIR|torch|yaml|libomp|stdc|zstd)' ||
    fail "the wheel needs a library that it must not"
}

built=("$root"/dist/*manylinux*"_$(uname -m).whl")
[[ -f ${built[0]} ]] || fail "there is no wheel to check; run tools/build_wheels.sh"
git clone -q "$root" source
for name in wheel git; do "$python" -m venv $name; done

echo "== without MLIR"
if wheel/bin/pip wheel --no-deps ./source -C cmake.define.CMAKE_DISABLE_FIND_PACKAGE_MLIR=ON > log 2>&1; then
  fail "the build passed without MLIR"
fi
grep 'apt-get install' log || fail "the build did not say what to install"

echo "== from a wheel"
check_contents "${built[0]}"
wheel/bin/pip install -q "${built[0]}"
check_install wheel

echo "== from git"
git/bin/pip install -q "git+file://$work/source"
check_install git
echo "all passed"
