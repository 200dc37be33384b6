"""Reuses the storage of large CPU results, since mapping fresh pages costs more than a kernel.

The storages are PyTorch's own, so a result can be resized, shared or saved as any other. One is
reused only while the pool holds the last reference to it and nothing about it has changed.
"""

import math
import os
import sys
import threading
import time
from dataclasses import dataclass

import torch

# What Inductor allocates with: torch.empty_strided, without the dispatcher.
allocate_fresh = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]

SMALLEST = 31 << 20  # malloc itself reuses smaller blocks.
SECONDS_KEPT = 1.0
limit = int(float(os.environ.get("NPU_MLIR_POOL_MB", "256")) * (1 << 20))


@dataclass(eq=False)
class _Entry:
    storage: torch.UntypedStorage
    nbytes: int
    used_at: float

    def python_references(self) -> int:
        return sys.getrefcount(self.storage)

    def is_free(self) -> bool:
        return (
            torch._C._storage_Use_Count(self.storage._cdata) == 1
            and self.python_references() == _UNSHARED
        )

    def fits(self, nbytes: int) -> bool:
        storage = self.storage
        return (
            storage.nbytes() == self.nbytes == nbytes
            and storage.resizable()
            and not storage.is_shared()
        )


_UNSHARED = _Entry(torch.UntypedStorage(0, device="cpu"), 0, 0).python_references()
_entries: list[_Entry] = []
_lock = threading.Lock()
_is_watched = False


def _let_go_of_idle_entries() -> None:
    global _is_watched
    while True:
        time.sleep(SECONDS_KEPT / 2)
        with _lock:
            _entries[:] = [
                each for each in _entries if time.monotonic() - each.used_at < SECONDS_KEPT
            ]
            if not _entries:
                _is_watched = False
                return


def _start_afresh() -> None:
    global _entries, _lock, _is_watched
    _entries, _lock, _is_watched = [], threading.Lock(), False


os.register_at_fork(after_in_child=_start_afresh)


def allocate(sizes: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """A dense tensor."""
    global _is_watched
    nbytes = math.prod(sizes) * dtype.itemsize
    if not SMALLEST <= nbytes <= limit:
        return allocate_fresh(sizes, strides, dtype)
    with _lock:
        if found := next((each for each in _entries if each.is_free() and each.fits(nbytes)), None):
            found.used_at = time.monotonic()
            return allocate_fresh((0,), (1,), dtype).set_(found.storage, 0, sizes, strides)
        # Free what does not fit before asking for more.
        _entries[:] = [each for each in _entries if not each.is_free()]
        tensor = allocate_fresh(sizes, strides, dtype)
        if not _is_watched:
            threading.Thread(
                target=_let_go_of_idle_entries, name="npu_mlir pool", daemon=True
            ).start()
            _is_watched = True  # Not before, or Ctrl-C could leave the pool with no thread.
        if sum(each.nbytes for each in _entries) + nbytes <= limit:
            _entries.append(_Entry(tensor.untyped_storage(), nbytes, time.monotonic()))
        return tensor
