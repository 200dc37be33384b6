"""Captures a device's work as a CUDA graph, or as torch_npu's, which has the same API."""

import contextlib
import ctypes
import gc
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch

SHARE_OF_MEMORY = 8  # All recordings on a device hold at most an eighth of it.
STREAM_NON_BLOCKING = 1


def _private_stream(device: torch.device) -> Any:
    """PyTorch hands out its own streams many times over, and cuBLAS keeps memory for each."""
    if device.type != "cuda":
        return torch.get_device_module(device).Stream(device)
    handle = ctypes.c_void_p()
    if ctypes.CDLL("libcuda.so.1").cuStreamCreate(ctypes.byref(handle), STREAM_NON_BLOCKING):
        raise RuntimeError("CUDA could not create a stream")
    return torch.cuda.ExternalStream(handle.value, device)


def other_threads_rest() -> bool:
    """During a capture, another thread can neither wait for the device nor draw random numbers."""
    if len(sys._current_frames()) == 1:
        return True
    used_by_others = lambda: time.process_time() - time.thread_time()
    before = used_by_others()
    time.sleep(0.02)
    return used_by_others() - before < 0.0005


class Pool:
    """Memory for recordings that never run at the same time. It goes when the last of them does."""

    _all: "weakref.WeakSet[Pool]" = weakref.WeakSet()
    _of_streams: "weakref.WeakValueDictionary[Any, Pool]" = weakref.WeakValueDictionary()
    capturing = threading.Lock()  # PyTorch allows one capture at a time.

    def __init__(self, device: torch.device) -> None:
        self.device, self.api = device, torch.get_device_module(device)
        self.stream, self.handle = _private_stream(device), self.api.graph_pool_handle()
        self.playing = threading.Lock()
        self.bytes = 0
        Pool._all.add(self)

    @classmethod
    def of_current_stream(cls, device: torch.device) -> "Pool":
        stream = torch.get_device_module(device).current_stream(device)
        pool = cls._of_streams[stream] = cls._of_streams.get(stream) or cls(device)
        return pool

    @classmethod
    def room(cls, device: torch.device) -> int:
        memory = torch.get_device_module(device).get_device_properties(device).total_memory
        held = sum(pool.bytes for pool in cls._all if pool.device == device)
        return int(memory) // SHARE_OF_MEMORY - held

    def capture(self, work: Callable[[], Any]) -> tuple[Any, Any]:
        """Gives the graph, and what `work` returned. Nothing runs on the device."""
        self.api.synchronize(self.device)  # A capture resets the generator's state on the device.
        self.api.empty_cache()  # What the plain calls needed, the recording now needs instead.
        reserved, collects = self.api.memory_reserved(self.device), gc.isenabled()
        gc.disable()  # No graph may be destroyed during a capture.
        try:
            with self.api.stream(self.stream):
                return self._capture(work)
        finally:
            if collects:
                gc.enable()
            self.bytes += max(self.api.memory_reserved(self.device) - reserved, 0)
            self.stream.synchronize()

    def _begin(self, handle: Any) -> Any:
        graph = getattr(self.api, f"{self.device.type.upper()}Graph")()
        with torch.inference_mode(False):  # The generator's state outlives this mode.
            graph.capture_begin(pool=handle, capture_error_mode="thread_local")
        return graph

    def _capture(self, work: Callable[[], Any]) -> tuple[Any, Any]:
        graph = self._begin(self.handle)
        try:
            return graph, work()
        finally:
            try:
                graph.capture_end()
            except RuntimeError:
                self._recover()
                raise

    def _recover(self) -> None:
        """After a broken capture, PyTorch's allocator and generator think that it still goes on."""
        for stream in [key for key, pool in self._of_streams.items() if pool is self]:
            del self._of_streams[stream]
        if self.device.type == "cuda":
            with contextlib.suppress(RuntimeError):  # Some versions have seen to it.
                torch._C._cuda_endAllocateToPool(self.device.index, self.handle)
                torch._C._cuda_releasePool(self.device.index, self.handle)
        graph = self._begin(self.api.graph_pool_handle())
        torch.zeros(1, device=self.device)  # An empty graph would get a warning.
        graph.capture_end()
