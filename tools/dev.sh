#!/usr/bin/env bash
# Sets up, builds and tests npu-mlir on Debian 12 or later. Everything goes into build/.
set -euo pipefail
cd "$(dirname "$0")/.."
. tools/debian.sh

USAGE="usage: tools/dev.sh COMMAND
  demo        show the three core faults before and after, and run them (no PyTorch)
  build       build the tools and the plugin
  python      also set up build/venv, with PyTorch and the npu_mlir package
  test        run every test, and the format and lint checks
  lit [FILE]  run the lit tests, or one of them
  lint        run the format and lint checks
  bench       measure run time and compile time, and rewrite docs/benchmarks.md"

LLVM=/usr/lib/llvm-22/bin
VENV=build/venv/bin
BUILD_PACKAGES=(build-essential cmake ninja-build python3 python3-dev libmlir-22-dev mlir-22-tools
  llvm-22-dev llvm-22-tools clang-22 libyaml-dev libjansson-dev zlib1g-dev libzstd-dev)
TEST_PACKAGES=(git libdnnl2 python3-venv clang-format-22 clang-tidy-22 libclang-rt-22-dev)

# configure_and_build FOLDER [CMAKE OPTION]...
configure_and_build() {
  install_packages "${BUILD_PACKAGES[@]}"
  step "Building in $1"
  cmake -S . -B "$1" -G Ninja --log-level=WARNING -DCMAKE_C_COMPILER=gcc \
    -DCMAKE_CXX_COMPILER=clang++-22 "${@:2}"
  ninja -C "$1"
}

build() {
  configure_and_build build "$@"
  ln -sf build/compile_commands.json .
}

set_up_python() {
  install_packages "${TEST_PACKAGES[@]}"
  if ! cmp -s tools/requirements.txt build/venv/requirements.txt; then
    step "Installing Python packages into build/venv (PyTorch takes some minutes)"
    python3 -m venv build/venv
    $VENV/pip install --progress-bar off -r tools/requirements.txt | grep -v '^Requirement already'
    cp tools/requirements.txt build/venv/
  fi
  if ! cmp -s tools/requirements-jax.txt build/jax/requirements-jax.txt; then
    step "Installing JAX and IREE into build/jax"
    python3 -m venv build/jax
    build/jax/bin/pip install -q -r tools/requirements-jax.txt
    cp tools/requirements-jax.txt build/jax/
  fi
  if ! cmp -s tools/requirements-ascend.txt build/triton-ascend/requirements-ascend.txt; then
    step "Installing triton-ascend into build/triton-ascend"
    rm -rf build/triton-ascend
    $VENV/pip install -q --no-deps --no-compile --target build/triton-ascend -r tools/requirements-ascend.txt
    cp tools/requirements-ascend.txt build/triton-ascend/
  fi
  build -DNPU_PYTHON=ON -DNPU_WERROR=ON -DNPU_ASSERTIONS=ON -DPython_EXECUTABLE="$PWD/$VENV/python"
  echo "$PWD/build/python" >"$($VENV/python -c 'import site; print(site.getsitepackages()[0])')/npu_mlir.pth"
}

show() {
  local file=examples/$1
  step "$file"
  cat "$file"
  printf '\n--- after npu-opt --npu-pipeline\n'
  build/bin/npu-opt --npu-pipeline "$file" 2>&1 | sed -E '/^$/d; s/^module attributes .*/module {/'
}

run() {
  printf -- '--- npu-run %s\n' "$*"
  build/bin/npu-run "examples/$1" "${@:2}" --check 2>&1
}

demo() {
  build
  show host_scalar.mlir
  run host_scalar.mlir --input 'dense<[1.0, 2.0, 3.0]> : tensor<3xbf16>' --input 'dense<0.3> : tensor<f64>'
  show zero.mlir
  for size in 1 2 4; do
    run zero.mlir --input "dense<7.0> : tensor<${size}xf32>"
  done
  show where.mlir
  run where.mlir --input 'dense<[true, false, true]> : tensor<3xi1>'
  step "The kernels ran on this CPU, which stood in for the target."
}

sources() { git ls-files --cached --others --exclude-standard -- "$@"; }
check_format() { sources '*.c' '*.h' '*.cpp' | xargs clang-format-22 --dry-run --Werror; }
check_tidy() {
  # GCC builds the C code, so omp.h is GCC's, with one attribute that Clang does not know.
  mkdir -p build/openmp && ln -sf "$(gcc -print-file-name=include/omp.h)" build/openmp/
  local openmp=(--extra-arg="-isystem$PWD/build/openmp" --extra-arg='-D__malloc__(free)=')
  sources 'lib/*.c' 'dialect/*.cpp' 'tools/*.c' 'python/*.c' |
    xargs -P "$(nproc)" -n 4 clang-tidy-22 -p build --quiet "${openmp[@]}" &&
    sources 'examples/*.c' 'test/*.c' | xargs -r -I{} clang-tidy-22 --quiet {} -- -Iinclude -isystem $LLVM/../include
}
check_ruff() { $VENV/ruff check --quiet . && $VENV/ruff format --check --quiet .; }
check_mypy() { $VENV/mypy --no-error-summary; }

passed=0 failed=0 skipped=0

lint() {
  for check in check_format check_ruff check_mypy check_tidy; do
    step "$check"
    if $check; then passed=$((passed + 1)); else failed=$((failed + 1)); fi
  done
}

# suite TITLE COMMAND... runs a command that writes build/results.xml, and adds up its tests.
suite() {
  local status=0 counts
  step "$1"
  rm -f build/results.xml
  "${@:2}" || status=$?
  read -ra counts < <($VENV/python tools/count_tests.py build/results.xml || echo 0 1 0)
  passed=$((passed + counts[0]))
  failed=$((failed + (status && !counts[1] ? 1 : counts[1])))
  skipped=$((skipped + counts[2]))
}

workers() { echo $(($(nproc) > 4 ? 4 : $(nproc))); }

lit() { $VENV/python $LLVM/lit -sv --no-progress-bar --xunit-xml-output=build/results.xml "$@"; }

# Python itself is not built with ASan, whose runtime must come first. It frees little at exit, so
# test_extension.py looks for leaks in the plain build instead.
sanitized_pytest() {
  LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc \
    PYTHONPATH=$PWD/build/sanitized/python $VENV/python -m pytest -q --capture=sys --junitxml=build/results.xml "$@"
}

summarize() {
  printf '\n%d passed, %d failed%s\n' $passed $failed "$( ((skipped == 0)) || echo ", $skipped skipped")"
  ((failed == 0))
}

test_all() {
  set_up_python
  suite "lit, through npu-opt" lit test
  suite "lit, through stock mlir-opt and the plugin" lit -Ddriver=plugin test
  configure_and_build build/sanitized -DNPU_SANITIZE=ON -DNPU_PYTHON=ON -DPython_EXECUTABLE="$PWD/$VENV/python"
  suite "lit, under ASan, UBSan and the leak checker" lit -Dbuild=build/sanitized test
  suite "pytest" $VENV/python -m pytest -q -n "$(workers)" --dist worksteal --junitxml=build/results.xml
  suite "pytest, under ASan and UBSan" sanitized_pytest test/python/test_{extension,function,contract,cpu_kernels}.py -k 'not billion'
  suite "pytest, with triton-ascend" env PYTHONPATH="$PWD/build/triton-ascend" \
    $VENV/python -m pytest -q --junitxml=build/results.xml test/ascend
  suite "pytest, on PyTorch 2.10" tools/check_oldest.sh --junitxml=build/results.xml test/python/test_{backend,contract,extension}.py
  lint
  summarize
}

case "${1:-}" in
demo) demo ;;
build) build ;;
python) set_up_python ;;
test) test_all ;;
lit) set_up_python && lit "${2:-test}" ;;
lint) set_up_python && lint && summarize ;;
bench) set_up_python && $VENV/pip install -q matplotlib onnxruntime onnxscript && $VENV/python benchmarks/page.py "${@:2}" ;;
*) echo "$USAGE" >&2 && exit 1 ;;
esac
