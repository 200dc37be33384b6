"""Notes a program's state before a run, and puts it back afterwards."""

import contextlib
import functools
import random
import sys
import sysconfig
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

import torch

LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
HOLDERS = (torch.nn.Module, torch.optim.Optimizer, torch.Tensor, types.SimpleNamespace)
PROGRAM_PACKAGES = ("torch.optim", "torch.amp", "torch.ao", "torch.nn", "collections")
ATOMS = (str, bytes, int, float, type, type(None), types.ModuleType)
MISSING = object()


def _is_programs(value: Any) -> bool:
    """Whether its attributes are the program's state, and not that of a logger, say, or a lock."""
    module = str(type(value).__module__)
    package = module.partition(".")[0]
    is_machinery = package in sys.stdlib_module_names or package in ("torch", "npu_mlir")
    return isinstance(value, HOLDERS) or module.startswith(PROGRAM_PACKAGES) or not is_machinery


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


def _are_same(now: list[Any], before: list[Any]) -> bool:
    return len(now) == len(before) and all(a is b for a, b in zip(now, before, strict=True))


def _refill(container: Any, items: list[Any]) -> None:
    if not _are_same([*container], items):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items)


def _refill_mapping(mapping: dict[Any, Any], keys: list[Any], values: list[Any]) -> None:
    if not (_are_same([*mapping.keys()], keys) and _are_same([*mapping.values()], values)):
        mapping.clear()
        for key, value in zip(keys, values, strict=True):
            mapping[key] = value


def _slot(owner: Any, name: str) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):  # The second is an empty cell's.
        return MISSING


def _put_slot(owner: Any, name: str, value: Any) -> None:
    if _slot(owner, name) is value:
        return
    if value is MISSING:
        object.__delattr__(owner, name)
    else:
        object.__setattr__(owner, name, value)


def _put_entry(entries: dict[str, Any], name: str, value: Any) -> None:
    if value is MISSING:
        entries.pop(name, None)
    else:
        entries[name] = value


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    return tensor.untyped_storage() if torch._C._has_storage(tensor) else None


def has_own_dispatch(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_leaf(tensor: torch.Tensor) -> bool:
    try:
        return tensor.is_leaf
    except RuntimeError:  # A view taken without gradients, of a tensor that was written to since.
        return False


class Undo(contextlib.ExitStack):
    """Leaving it puts back all that it was asked to keep."""

    def __init__(self) -> None:
        super().__init__()
        self.objects: dict[int, Any] = {}  # By id, in the order in which they were reached.
        self.tensors: dict[int, torch.Tensor] = {}
        self.copies: dict[int, torch.Tensor] = {}  # That stand in for some of those.
        self.globals: list[tuple[dict[str, Any], str]] = []
        self.memories: set[int] = set()  # The storages that are saved, or that the run made.
        self.devices: set[torch.device] = set()

    def keep_reachable(self, *roots: Any) -> None:
        """Keeps what the objects refer to. A tensor's elements wait for `keep_memory`."""
        pending = deque(roots)
        while pending:
            value = pending.popleft()
            if id(value) not in self.objects and not isinstance(value, ATOMS):
                self.objects[id(value)] = value
                pending += self._keep_contents(value)
                pending += self._keep_attributes(value) if _is_programs(value) else ()

    def _keep_contents(self, value: Any) -> list[Any]:
        """Returns what it refers to."""
        if isinstance(value, dict):
            keys, values = [*value.keys()], [*value.values()]
            self.callback(_refill_mapping, value, keys, values)
            return keys + values
        if isinstance(value, list | set | deque):
            self.callback(_refill, value, [*value])
            return [*value]
        if isinstance(value, tuple | frozenset):
            return [*value]
        if isinstance(value, torch.Tensor):
            self.keep_tensor(value)
        elif isinstance(value, torch.Generator):
            self.keep_generator(value)
        elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            self.callback(value.setstate, value.getstate())
        elif isinstance(value, types.CellType):
            return [self._keep_slot(value, "cell_contents")]
        elif isinstance(value, types.FunctionType):
            return self._keep_function(value)
        elif isinstance(value, types.MethodType):
            return [value.__self__, value.__func__]
        elif isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        return []

    def _keep_slot(self, owner: Any, name: str) -> Any:
        value = _slot(owner, name)
        self.callback(_put_slot, owner, name, value)
        return value

    def _keep_attributes(self, value: Any) -> list[Any]:
        self._keep_slot(value, "__class__")  # A lazy module changes it.
        members = [pair for each in type(value).__mro__ for pair in vars(each).items()]
        slots = [
            self._keep_slot(value, name)
            for name, member in members
            if isinstance(member, types.MemberDescriptorType)
            and "__slots__" in vars(member.__objclass__)
        ]
        return [_slot(value, "__dict__"), *slots, *self._keep_class(type(value))]

    def _keep_class(self, kind: type) -> list[Any]:
        """Its methods lead to globals, and its attributes may be state too."""
        found: list[Any] = []
        for each in kind.__mro__:
            path = getattr(sys.modules.get(each.__module__), "__file__", None) or ""
            is_installed = each.__module__ == "builtins" or path.startswith(LIBRARIES)
            if id(each) not in self.objects and not is_installed and "torch" not in each.__module__:
                self.objects[id(each)] = each
                self.callback(_put_class, each, dict(vars(each)))
                found += [item for name, item in vars(each).items() if name != "__annotations__"]
        return found

    def _keep_function(self, function: types.FunctionType) -> list[Any]:
        module = function.__globals__.get("__name__", "")
        if module.partition(".")[0] in ("torch", "npu_mlir"):
            return [getattr(function, "__wrapped__", None)]
        found = [function.__closure__, function.__defaults__, function.__kwdefaults__]
        if not function.__code__.co_filename.startswith(LIBRARIES):
            for name in set(_global_names(function.__code__)):
                found.append(function.__globals__.get(name, MISSING))
                self.callback(_put_entry, function.__globals__, name, found[-1])
                self.globals.append((function.__globals__, name))
        return [*found, vars(function)]

    def keep_tensor(self, tensor: torch.Tensor) -> None:
        """Keeps all but its elements: its gradient, its history, and the memory that it views."""
        if id(tensor) in self.tensors:
            return
        self.tensors[id(tensor)] = tensor
        with torch._C.DisableTorchFunctionSubclass():
            if not tensor.is_inference():
                self.enter_context(torch.autograd._unsafe_preserve_version_counter(tensor))
            if not has_own_dispatch(type(tensor)):
                self.callback(_put_data, tensor, tensor.data)
            if tensor._base is not None:
                self.keep_tensor(tensor._base)
            if is_leaf(tensor):
                self.callback(_put_leaf, tensor, tensor.requires_grad, tensor.grad)

    def keep_memory(self, tensor: torch.Tensor) -> None:
        """Call it before each write."""
        storage = storage_of(tensor)
        if storage is None and tensor.layout != torch.strided and id(tensor) in self.tensors:
            self.callback(tensor.detach().copy_, tensor.detach().clone())
        elif storage is not None and storage._cdata not in self.memories:
            self.memories.add(storage._cdata)
            self.keep_tensor(tensor)
            if storage.device.type != "meta":
                self.callback(_put_memory, storage, storage.clone())

    def cut_histories(self) -> None:
        """Replaces each computed tensor that was reached with a copy that has no history.

        A backward pass would free the caller's graph, and a write would become part of it.
        """
        entries: list[Any] = [(names, name) for names, name in self.globals if name in names]
        for value in self.objects.values():
            if type(value) in (dict, OrderedDict, defaultdict):
                entries += [(value, key) for key in value]
            elif type(value) is list:
                entries += [(value, i) for i in range(len(value))]
            elif isinstance(value, types.CellType):
                _put_slot(
                    value, "cell_contents", self._without_history(_slot(value, "cell_contents"))
                )
        for container, key in entries:
            if (copy := self._without_history(container[key])) is not container[key]:
                container[key] = copy

    def _without_history(self, value: Any) -> Any:
        if type(value) is tuple:
            parts = [*map(self._without_history, value)]
            return value if _are_same(parts, [*value]) else tuple(parts)
        if id(value) not in self.tensors or is_leaf(value):
            return value
        if id(value) not in self.copies:
            self.copies[id(value)] = value.detach().requires_grad_().clone()
        return self.copies[id(value)]

    def keep_generator(self, generator: torch.Generator) -> None:
        self.callback(generator.set_state, generator.get_state())

    def keep_device_generator(self, device: torch.device) -> None:
        if device.type not in ("cpu", "meta") and device not in self.devices:
            self.devices.add(device)
            module = torch.get_device_module(device)
            self.callback(module.set_rng_state, module.get_rng_state(device), device)

    def keep_globals(self) -> None:
        """The random states, and PyTorch's modes."""
        self.keep_generator(torch.default_generator)
        self.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            self.callback(numpy.random.set_state, numpy.random.get_state())
        self.callback(torch._C._set_grad_enabled, torch.is_grad_enabled())
        self.callback(torch.set_default_dtype, torch.get_default_dtype())


def _put_class(kind: type, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        if vars(kind).get(name) is not value:
            setattr(kind, name, value)


def _put_memory(storage: torch.UntypedStorage, saved: torch.UntypedStorage) -> None:
    if storage.nbytes() != saved.nbytes():
        storage.resize_(saved.nbytes())
    storage.copy_(saved)


def _put_data(tensor: torch.Tensor, data: torch.Tensor) -> None:
    view: Callable[[Any], Any] = lambda x: (storage_of(x), x.size(), x.stride(), x.storage_offset())
    with torch._C.DisableTorchFunctionSubclass():
        if data.layout == torch.strided and not data.is_nested and view(tensor) != view(data):
            tensor.data = data


def _put_leaf(tensor: torch.Tensor, requires_grad: bool, grad: torch.Tensor | None) -> None:
    with torch._C.DisableTorchFunctionSubclass():
        if not is_leaf(tensor):
            if tensor._base is not None:
                return  # A view follows its base.
            tensor.detach_()
        if tensor.requires_grad != requires_grad:
            tensor.requires_grad = requires_grad
        if tensor.grad is not grad:
            tensor.grad = grad
