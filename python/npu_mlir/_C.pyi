from collections.abc import Callable, Iterable
from typing import Any

MAX_RANK: int
EMIT_ASCEND: int
EMIT_FACTS: int
EMIT_GRAPH: int
EMIT_MLIR: int
EMIT_REPORT: int
EMIT_UNFUSED_FACTS: int
EMIT_TRITON: int
EMIT_VALUES: int
OPERAND: object

class CompileError(ValueError): ...
class StartOver(Exception): ...

# An NpuType, a rank (-1 for a scalar), and whether it is a memref.
_Parameter = tuple[int, int, int]
_Allocator = Callable[[tuple[int, ...], tuple[int, ...], Any], Any]

class Program:
    def __init__(
        self, source: str | bytes, name: str | None, entry: str | None, target: str | None, /
    ) -> None: ...
    def signature(self) -> tuple[list[_Parameter], list[_Parameter], bool]: ...
    def messages(self) -> str: ...

# The tensor that owns the memory if there is one, an address, an NpuType, sizes and strides.
_View = tuple[Any, int, int, tuple[int, ...], tuple[int, ...]]

class Device:
    def __init__(
        self,
        launch: Callable[[int, list[_View]], bytes | None],
        copy: Callable[[_View, _View], Any],
        current_stream: Callable[[int], int] | None,
        index: int,
        allocate_bytes: Callable[[int], Any] = ...,
        /,
    ) -> None: ...

class Kernels:
    def __init__(self, source: str, /) -> None: ...
    def in_triton(
        self,
        kernel: int,
        layouts: Any,
        cores: int,
        halvings: int,
        overlaps: bool = ...,
        steady: int = ...,
        /,
    ) -> str: ...
    def first_destination(self, kernel: int, /) -> int: ...
    def in_pytorch(self, kernel: int, /) -> str: ...

class Recordings:
    def __init__(self, roles: str, most_staged_bytes: int, /) -> None: ...
    def find(
        self, arguments: tuple[Any, ...], context: int, staged: tuple[int, ...] = ..., /
    ) -> int | tuple[int, ...] | None: ...

class Host:
    def __init__(self, *fields: Any) -> None: ...

class Call:
    def __init__(
        self,
        program: Program,
        dtypes: tuple[Any, ...],
        allocate: _Allocator,
        allocate_on_host: _Allocator,
        host: Host | None = None,
        device: Device = ...,
        /,
    ) -> None: ...
    def run(self, *arguments: Any) -> Any: ...
    def run_emptying(self, arguments: list[Any], /) -> Any: ...
    def watched(
        self,
        watcher: Callable[[int, int, list[_View]], Callable[[], Any] | None],
        switch: tuple[dict[str, Any], str] = ...,
        /,
    ) -> Call: ...

def has_products() -> bool: ...
def multiply(result: Any, left: Any, right: Any, addend: Any, /) -> bool: ...
def attend(*tensors_then_scale_and_is_causal: Any) -> bool: ...
def convolve(written: int, /, *tensors_then_geometry: Any) -> bool: ...
def allocate(count: int, /) -> Any: ...
def translate(
    source: str | bytes, emission: int, name: str | None = None, target: str | None = None, /
) -> tuple[str, str]: ...
def target_names() -> list[str]: ...
def overlap_launches(overlaps: bool, /) -> None: ...
def read_target(request: str | None, /) -> tuple[str, list[str], str, int, int]: ...
def join_text(parts: Iterable[str], /) -> str: ...
def graph_ops() -> list[tuple[str, str, str, str, str]]: ...
def statistics() -> dict[str, int]: ...
