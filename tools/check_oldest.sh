#!/usr/bin/env bash
# Runs the Python tests on the oldest PyTorch that the package supports, with the Triton that it
# brings. The package is the one that `tools/dev.sh python` has built.
#
#   [PYTHON=python3.10] tools/check_oldest.sh [PYTEST ARGUMENT]...
#
# The first run makes the environment, build/oldest, from PYTHON.
set -euo pipefail
cd "$(dirname "$0")/.."
. tools/debian.sh

venv=build/oldest
[[ -d build/python ]] || fail "the package is not built; run tools/dev.sh python"
if [[ ! -x $venv/bin/pytest ]]; then
  step "Installing PyTorch 2.10 into $venv"
  "${PYTHON:-python3}" -m venv $venv
  $venv/bin/pip install -q uv # It takes less than half of pip's time.
  # The interpreter of that PyTorch's Triton fails with a later NumPy.
  $venv/bin/uv pip install -q --no-cache --python $venv/bin/python \
    'torch==2.10.*' 'numpy<2.3' pytest expecttest hypothesis safetensors
fi
PYTHONPATH=$PWD/build/python:$PWD/test/python $venv/bin/python -m pytest -q -p older_pytorch "$@"
