"""An ONNX graph as a PyTorch function: gradients for the audit, and the GPU runtime."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from colorfast.errors import UnsupportedOperatorError
from colorfast.models.graph import attributes_of, constants_of


def _same_pads(x: Tensor, kernel: list[int], strides: list[int], dilations: list[int], lower: bool) -> list[int]:
    totals = [
        max((math.ceil(size / stride) - 1) * stride + (extent - 1) * dilation + 1 - size, 0)
        for size, extent, stride, dilation in zip(x.shape[2:], kernel, strides, dilations, strict=True)
    ]
    starts = [(total + lower) // 2 for total in totals]
    return starts + [total - start for total, start in zip(totals, starts, strict=True)]


def _window(x: Tensor, kernel: Any, fill: float, attributes: dict[str, Any]) -> tuple[Tensor, Any, Any, Any]:
    """The input, strides, padding and dilations. PyTorch pads both sides alike, so uneven padding is applied here."""
    if x.ndim != 4:
        raise UnsupportedOperatorError("only two-dimensional convolutions and pools can be run in PyTorch")
    strides, dilations = attributes.get("strides", [1, 1]), attributes.get("dilations", [1, 1])
    pads = attributes.get("pads", [0] * 4)
    if (mode := attributes.get("auto_pad", "")).startswith("SAME"):
        pads = _same_pads(x, kernel, strides, dilations, mode == "SAME_LOWER")
    if pads[:2] == pads[2:]:
        return x, strides, pads[:2], dilations
    return functional.pad(x, (pads[1], pads[3], pads[0], pads[2]), value=fill), strides, [0, 0], dilations


def _conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, group: int = 1, **attributes: Any) -> Tensor:
    x, *geometry = _window(x, weight.shape[2:], 0, attributes)
    return functional.conv2d(x, weight, bias, geometry[0], geometry[1], geometry[2], group)


def plain_sum_conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, group: int = 1, **attributes: Any) -> Tensor:
    """Conv as a matrix product. cuDNN may use TF32, Winograd or Fourier, whose rounding no certificate covers."""
    x, strides, pads, dilations = _window(x, weight.shape[2:], 0, attributes)
    x = functional.pad(x, (pads[1], pads[1], pads[0], pads[0]))
    for axis, extent, stride, dilation in zip((2, 3), weight.shape[2:], strides, dilations, strict=True):
        x = x.unfold(axis, (extent - 1) * dilation + 1, stride)[..., ::dilation]
    patches, filters = x.unflatten(1, (group, -1)), weight.unflatten(0, (group, -1))
    result = torch.einsum("ngchwij,gfcij->ngfhw", patches, filters).flatten(1, 2)
    return result if bias is None else result + bias[:, None, None]


def _max_pool(x: Tensor, kernel_shape: Any, ceil_mode: int = 0, **attributes: Any) -> Any:
    x, strides, pads, dilations = _window(x, kernel_shape, -math.inf, attributes)
    return functional.max_pool2d(x, kernel_shape, strides, pads, dilations, bool(ceil_mode))


def _average_pool(x: Tensor, kernel_shape: Any, ceil_mode: int = 0, count_include_pad: int = 0, **rest: Any) -> Tensor:
    def pool(values: Tensor) -> Tensor:
        values, strides, pads, _ = _window(values, kernel_shape, 0, rest)
        return functional.avg_pool2d(values, kernel_shape, strides, pads, bool(ceil_mode))

    return pool(x) if count_include_pad else pool(x) / pool(torch.ones_like(x[:1, :1]))


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, alpha: float = 1, beta: float = 1, **flags: int) -> Tensor:
    a, b = a.T if flags.get("transA") else a, b.T if flags.get("transB") else b
    return alpha * (a @ b) if c is None else torch.addmm(c, a, b, alpha=alpha, beta=beta)


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        if not axes and noop_with_empty_axes:
            return x
        return function(x, dim=tuple(axes or range(x.ndim)), keepdim=bool(keepdims))

    return run


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(ends), strict=True):
        if step < 0:
            x, start, end, step = x.flip(axis), ~start, ~end, -step
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def _pad(x: Tensor, pads: Any, value: Tensor | None = None, axes: Any = None, mode: str = "constant") -> Tensor:
    sides = {axis % x.ndim: pads[i :: len(pads) // 2] for i, axis in enumerate(axes or range(x.ndim))}
    flat = [side for axis in reversed(range(x.ndim)) for side in sides.get(axis, (0, 0))]
    if mode == "constant":
        return functional.pad(x, flat, value=0.0 if value is None else float(value))
    return functional.pad(x, flat[:4], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _resize(x: Tensor, _: Any = None, scales: Any = None, sizes: Any = None, mode: str = "nearest", **rest: Any) -> Any:
    size = sizes[-2:] if sizes else [int(side * scale) for side, scale in zip(x.shape[2:], scales[-2:], strict=True)]
    if mode == "nearest":
        return functional.interpolate(x, size)
    corners = rest.get("coordinate_transformation_mode") == "align_corners"
    return functional.interpolate(x, size, None, f"bi{mode}", corners, antialias=bool(rest.get("antialias")))


def _reshape(x: Tensor, shape: Any, allowzero: int = 0) -> Tensor:
    return x.reshape([x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)])


def _split(x: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 0) -> Any:
    return x.split(split, axis) if split else x.chunk(num_outputs, axis)


def _dtype(code: int) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, helper.tensor_dtype_to_np_dtype(code))).dtype


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    return reduce(Tensor.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "And": torch.logical_and,
    "ArgMax": lambda x, axis=0, keepdims=1, **_: x.argmax(axis, bool(keepdims)),
    "AveragePool": _average_pool,
    "BatchNormalization": lambda x, scale, bias, mean, variance, epsilon=1e-5, **_: functional.batch_norm(
        x, mean, variance, scale, bias, eps=epsilon
    ),
    "Cast": lambda x, to, **_: x.to(_dtype(to)),
    "CastLike": lambda x, like, **_: x.to(like.dtype),
    "Clip": lambda x, low=None, high=None: x.clamp(low, high),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConstantOfShape": lambda shape, value=None: torch.tensor(
        np.full(shape, np.float32(0) if value is None else numpy_helper.to_array(value)[0])
    ),
    "Conv": _conv,
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Einsum": lambda *parts, equation: torch.einsum(equation, *parts),
    "Elu": functional.elu,
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, tuple(shape))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Floor": torch.floor,
    "Gather": lambda x, indices, axis=0: x[(slice(None),) * (axis % x.ndim) + (indices,)],
    "GatherElements": lambda x, indices, axis=0: x.gather(axis, indices),
    "Gelu": functional.gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax((2, 3), keepdim=True),
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, scale, bias, epsilon=1e-5: functional.instance_norm(
        x, weight=scale, bias=bias, eps=epsilon
    ),
    "IsNaN": torch.isnan,
    "LayerNormalization": lambda x, scale, bias=None, axis=-1, epsilon=1e-5, **_: functional.layer_norm(
        x, x.shape[axis:], scale, bias, epsilon
    ),
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Log": torch.log,
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "MatMul": torch.matmul,
    "Max": lambda *parts: reduce(torch.maximum, parts),
    "MaxPool": _max_pool,
    "Mean": lambda *parts: reduce(torch.add, parts) / len(parts),
    "Min": lambda *parts: reduce(torch.minimum, parts),
    "Mish": functional.mish,
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Pad": _pad,
    "Pow": torch.pow,
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Range": lambda start, limit, step: torch.arange(start.item(), limit.item(), step.item()).to(start),
    "Reciprocal": torch.reciprocal,
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "ReduceSumSquare": _reduction(lambda x, **where: x.square().sum(**where)),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Resize": _resize,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], device=x.device),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": functional.softplus,
    "Split": _split,
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes=None: x.squeeze(tuple(axes)) if axes else x.squeeze(),
    "Sub": torch.sub,
    "Sum": lambda *parts: reduce(torch.add, parts),
    "Tanh": torch.tanh,
    "Tile": lambda x, repeats: x.repeat(repeats),
    "Transpose": lambda x, perm=None: x.permute(perm or list(reversed(range(x.ndim)))),
    "Unsqueeze": _unsqueeze,
    "Where": torch.where,
}

# Inputs that PyTorch wants as Python numbers. Constant ones are converted once, so that a GPU need not be waited for.
_PLAIN_INPUTS = {
    **{name: (1,) for name in _OPERATORS if name.startswith("Reduce")},
    **dict.fromkeys(("Expand", "Reshape", "Split", "Squeeze", "Tile", "Unsqueeze"), (1,)),
    **dict.fromkeys(("Pad", "Resize"), (1, 2, 3)),
    "Clip": (1, 2),
    "ConstantOfShape": (0,),
    "Slice": (1, 2, 3, 4),
}


class Interpreter:
    """Call it with the graph's inputs for a list of its outputs. Floats run in `dtype`."""

    def __init__(
        self,
        model: onnx.ModelProto,
        device: str = "cpu",
        dtype: torch.dtype = torch.float32,
        overrides: dict[str, Callable[..., Any]] | None = None,
    ) -> None:
        operators = _OPERATORS | (overrides or {})
        if missing := sorted({node.op_type for node in model.graph.node} - operators.keys()):
            raise UnsupportedOperatorError(f"PyTorch cannot run the operator {', '.join(missing)} here")
        constants = constants_of(model)
        self._inputs = [tensor.name for tensor in model.graph.input]
        self._outputs = [tensor.name for tensor in model.graph.output]
        self._constants: dict[str, Any] = {"": None}
        last_use = {name: position for position, node in enumerate(model.graph.node) for name in node.input}
        self._steps = []
        for position, node in enumerate(model.graph.node):
            plain = _PLAIN_INPUTS.get(node.op_type, ())
            names = [f"{name}/plain" if i in plain and name in constants else name for i, name in enumerate(node.input)]
            for name, source in zip(names, node.input, strict=True):
                if name != source:
                    self._constants[name] = constants[source].tolist()
                elif name in constants and name not in self._constants:
                    tensor = torch.tensor(constants[name], device=device)
                    self._constants[name] = tensor.to(dtype) if tensor.is_floating_point() else tensor
            spent = {name for name in names if last_use.get(name) == position and name not in self._outputs}
            self._steps.append((operators[node.op_type], names, plain, attributes_of(node), list(node.output), spent))

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        values = self._constants | dict(zip(self._inputs, inputs, strict=True))
        for function, names, plain, attributes, outputs, spent in self._steps:
            operands = [values[name] for name in names]
            for i in plain:
                if i < len(operands) and isinstance(operands[i], Tensor):
                    operands[i] = operands[i].tolist()
            result = function(*operands, **attributes)
            values.update(zip(outputs, result if isinstance(result, tuple) else (result,), strict=False))
            for name in spent:
                del values[name]
        return [values[name] for name in self._outputs]
