"""Tensors that say they are on a GPU, are computed on the CPU, and refuse what CUDA refuses."""

import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA = torch.device("cuda", 0)
_PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "reshape_as"}
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
_WAITING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "bincount"}
_WAITING |= {"_linalg_check_errors", "_linalg_eigh", "_linalg_svd"}


def tensors(tree):
    """Without the stand-ins that an export traces with."""
    return [leaf for leaf in tree_leaves(tree) if type(leaf) in (Tensor, torch.nn.Parameter)]


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def mark(tree):
    with torch._C.DisableTorchFunction():
        for tensor in tensors(tree):
            tensor.untyped_storage().on_gpu = True
    return tree


def _is_cuda(device):
    return device is not None and torch.device(device).type == "cuda"


class Placement(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.capturing, self.replays, self.pointers = False, 0, set()
        self.fault = lambda name, result: result
        """What a faulty GPU does to each function's result."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        given = tensors((args, kwargs))
        there, here = [each for each in given if on_gpu(each)], [each for each in given if not on_gpu(each)]
        if name == "__get__" and there and function.__self__.__name__ in _PROPERTIES:
            return _PROPERTIES[function.__self__.__name__]
        if name in ("to", "cpu", "cuda") and given:
            return self._moved(name, *args, **kwargs)
        placed = bool(there)
        if (device := kwargs.get("device")) is not None:
            placed = _is_cuda(device)
            kwargs["device"] = "cpu" if placed else device
        elif there and name not in _MAY_MIX:
            self._check_mixing(name, args, here)
        if (generator := kwargs.get("generator")) is not None and getattr(generator, "on_gpu", False) != placed:
            raise RuntimeError(f"{name} was given a generator of another device")
        if there and name in ("numpy", "__array__"):
            raise TypeError("can't convert a cuda tensor to numpy")
        if there and name == "data_ptr":
            self.pointers.add(args[0].data_ptr())
        if (there and name == "tolist") or (there and here and name == "copy_"):
            self._cross(name)
        if placed and name in _FROM_DATA and not isinstance(args[0], Tensor):
            self._cross(name)
            args = (np.array(args[0]), *args[1:]) if isinstance(args[0], np.ndarray) else args
        result = function(*args, **kwargs)
        if placed:
            result = self.fault(name, result)
            hosts = {each.untyped_storage() for each in here}
            mark([each for each in tensors(result) if each.untyped_storage() not in hosts])
        return result

    def _check_mixing(self, name, args, here):
        if name in ("__getitem__", "__setitem__"):
            if not on_gpu(args[0]):
                raise RuntimeError("a cpu tensor was indexed with, or set to, a cuda one")
            # Indices may come from the host, at the cost of a copy, and a mask has to be counted there.
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            masks = name == "__getitem__" and any(each.dtype == torch.bool for each in tensors(index))
            if masks or here or any(isinstance(each, list | np.ndarray) for each in index):
                self._cross(name)
            here = [each for each in tensors(args[2:]) if not on_gpu(each)]
        if any(each.ndim for each in here):
            raise RuntimeError(f"{name} expected all tensors to be on the same device, and found cuda and cpu")

    def _moved(self, name, tensor, *args, copy=False, **kwargs):
        device, dtype, _, layout = torch._C._nn._parse_to(*(args if name == "to" else [name]), **kwargs)
        like = tensors(args)
        placed = on_gpu(like[0]) if like else on_gpu(tensor) if device is None else _is_cuda(device)
        if crosses := placed != on_gpu(tensor):
            self._cross(name)
        target = None if placed else device
        result = tensor.to(target, dtype, copy=copy or crosses, memory_format=layout or torch.preserve_format)
        return mark(result) if placed else result

    def _cross(self, name):
        if self.capturing:
            raise RuntimeError(f"{name} needs the host, which is not permitted while a graph is captured")


class Graph(TorchDispatchMode):
    """Replays the recorded kernels on the recorded memory, so that whatever Python decided stays frozen."""

    def __init__(self, placement):
        super().__init__()
        self._placement, self._kernels, self._done = placement, [], True

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket.__name__ in _WAITING:
            self._placement._cross(function)
        with torch._C.DisableTorchFunction():
            result = function(*args, **(kwargs or {}))
            if not function.is_view and torch.Tag.inplace_view not in function.tags and function.namespace == "aten":
                frozen = tree_map(lambda leaf: leaf.data if isinstance(leaf, Tensor) else leaf, (args, kwargs, result))
                self._kernels.append((function, *frozen))
        return result

    def replay(self):
        self._placement.replays += 1
        if self._done:  # Unlike CUDA's, this capture has itself computed the first.
            self._done = False
            return
        with torch._C.DisableTorchFunction():
            for function, args, kwargs, result in self._kernels:
                for kept, new in zip(tensors(result), tensors(function(*args, **(kwargs or {}))), strict=True):
                    kept.copy_(new)


def install(patch, placement):
    @contextmanager
    def capture(graph, stream):
        with graph, mock.patch.object(placement, "capturing", True):
            yield

    class Generator(torch.Generator):
        def __new__(cls, device="cpu"):
            made = super().__new__(cls)
            made.on_gpu = _is_cuda(device)
            return made

    class Autocast(torch.autocast):
        def __init__(self, device_type, *args, **kwargs):
            super().__init__("cpu", *args, **kwargs)

    def load(file, map_location=None, real=torch.load, **kwargs):
        return mark(real(file, **kwargs)) if _is_cuda(map_location) else real(file, map_location, **kwargs)

    def check_capture(optimizer, real=torch.optim.Optimizer._accelerator_graph_capture_health_check):
        with mock.patch.multiple(torch.accelerator, current_accelerator=lambda **_: CUDA, current_stream=Stream):
            real(optimizer)

    def group(lists, *args, real=torch._C._group_tensors_by_device_and_dtype):
        return {(parts[0][0][0].device, dtype): parts for (_, dtype), parts in real(lists, *args).items()}

    def run_thread(thread, real=threading.Thread.run):
        with placement:  # A mode belongs to one thread.
            real(thread)

    def wait(*_):
        placement._cross("synchronize")

    def Stream():
        return SimpleNamespace(synchronize=wait, is_capturing=lambda: placement.capturing)

    functions = {"is_available": lambda: True, "is_bf16_supported": lambda **_: True, "current_device": lambda: 0}
    functions |= {"synchronize": wait, "Stream": Stream, "current_stream": Stream, "stream": nullcontext}
    functions |= {"get_rng_state": torch.get_rng_state, "set_rng_state": torch.set_rng_state}
    for name, function in (functions | {"CUDAGraph": lambda: Graph(placement), "graph": capture}).items():
        patch.setattr(torch.cuda, name, function)
    for name, value in {"Generator": Generator, "autocast": Autocast, "load": load}.items():
        patch.setattr(torch, name, value)
    patch.setattr(torch.optim.Optimizer, "_accelerator_graph_capture_health_check", check_capture)
    patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", group)
    patch.setattr(threading.Thread, "run", run_thread)
