import os
import tempfile

import pytest

# Set before the first kernel is compiled, and inherited by the processes that tests start.
_cache = tempfile.TemporaryDirectory(prefix="npu-mlir-tests-")
os.environ["XDG_CACHE_HOME"] = _cache.name


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run every OpInfo sample")


@pytest.fixture
def thorough(request):
    return request.config.getoption("--thorough")
