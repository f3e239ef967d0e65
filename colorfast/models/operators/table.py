"""Every operator by name, and the limits of each."""

import math
from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

import torch
from onnx import TensorProto, numpy_helper
from torch import Tensor
from torch.nn import functional

from colorfast.models.operators import resize, windows

TYPES: dict[int, torch.dtype] = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.BOOL: torch.bool,
    TensorProto.UINT8: torch.uint8,
    TensorProto.INT8: torch.int8,
    TensorProto.INT16: torch.int16,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
}


def _arg_max(x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - x.flip(axis).argmax(axis, bool(keepdims))
    return x.argmax(axis, bool(keepdims))


def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,  # For training, which is refused.
    training_mode: int = 0,
) -> Tensor:
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    shape = x.shape[axis:]
    if scale.shape == shape and (bias is None or bias.shape == shape):
        return functional.layer_norm(x, shape, scale, bias, epsilon)
    return functional.layer_norm(x, shape, eps=epsilon) * scale + (0 if bias is None else bias)


def _lrn(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    """PyTorch's own puts the spare channel of an even `size` on the other side."""
    squares = functional.pad(x.float().square().movedim(1, -1), ((size - 1) // 2, size // 2))
    return (x / (bias + alpha * squares.unfold(-1, size, 1).mean(-1).movedim(-1, 1)).pow(beta)).to(x.dtype)


def _clip(x: Tensor, low: float | None = None, high: float | None = None) -> Tensor:
    if x.dtype == torch.float16:  # Exporters write the largest float32 for no limit.
        low, high = (None if limit is None or abs(limit) > torch.finfo(x.dtype).max else limit for limit in (low, high))
    return x if low is None and high is None else x.clamp(low, high)


def _constant_of_shape(shape: Any, value: TensorProto | None = None, *, device: str) -> Tensor:
    if value is None:
        return torch.zeros(shape, device=device)
    return torch.full(shape, numpy_helper.to_array(value).item(), dtype=TYPES[value.data_type], device=device)


def _depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, blocksize)


def _space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    x = functional.pixel_unshuffle(x, blocksize)
    return x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2) if mode == "DCR" else x


def _gather_elements(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return x.gather(axis, indices.long() % x.shape[axis])


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.mT if transA else a, b.T if transB else b
    if c is not None and a.ndim == 2:
        return torch.addmm(c, a, b, alpha=alpha, beta=beta)
    return alpha * (a @ b) if c is None else alpha * (a @ b) + beta * c


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        if not axes and noop_with_empty_axes:  # Each value alone is still squared, say.
            return function(x[None], dim=0)
        return function(x, dim=tuple(axes or range(x.ndim)), keepdim=bool(keepdims))

    return run


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(ends), strict=True):
        if step < 0:
            x, start, end, step = x.flip(axis), ~start, ~end, -step
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def _pad(x: Tensor, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant") -> Tensor:
    sides = {axis % x.ndim: pads[i :: len(pads) // 2] for i, axis in enumerate(axes or range(x.ndim))}
    if mode == "constant":
        flat = [side for axis in reversed(range(x.ndim)) for side in sides.get(axis, (0, 0))]
        x = functional.pad(x, [max(side, 0) for side in flat], value=value[0] if isinstance(value, list) else value)
        return functional.pad(x, [min(side, 0) for side in flat]) if min(flat) < 0 else x
    # PyTorch's own pads only the last axes, and by less than their length.
    for axis, (before, after) in sides.items():
        if before or after:
            x = x.narrow(axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
            size = x.shape[axis]
            places = torch.arange(-max(before, 0), size + max(after, 0), device=x.device)
            if mode == "reflect":
                places = size - 1 - (places % max(2 * size - 2, 1) - (size - 1)).abs()
            x = x.index_select(axis, places % size if mode == "wrap" else places.clamp(0, size - 1))
    return x


def _range(start: Tensor, limit: Tensor, step: Tensor, stash_type: int = 1) -> Tensor:
    count = max(math.ceil((limit.item() - start.item()) / step.item()), 0)
    return (start + step * torch.arange(count, device=start.device)).to(start.dtype)


def _reshape(x: Tensor, shape: Any, allowzero: int = 0) -> Tensor:
    return x.reshape([x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)])


def _split(x: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 0) -> tuple[Tensor, ...]:
    if split:
        return tuple(x.split(split, axis))
    size = math.ceil(x.shape[axis] / num_outputs)
    return x.tensor_split([size * part for part in range(1, num_outputs)], axis)


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    return reduce(Tensor.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "And": torch.logical_and,
    "ArgMax": _arg_max,
    "AveragePool": windows.average_pool,
    "BatchNormalization": _batch_norm,
    # `saturate` and `round_mode` are for 8-bit floats, which are not among the types.
    "Cast": lambda x, to, saturate=1, round_mode="up": x.to(TYPES[to]),
    "CastLike": lambda x, like, saturate=1, round_mode="up": x.to(like.dtype),
    "Ceil": torch.ceil,
    "Clip": _clip,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConstantOfShape": _constant_of_shape,
    "Conv": windows.conv,
    "Cos": torch.cos,
    "DepthToSpace": _depth_to_space,
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Einsum": lambda *parts, equation: torch.einsum(equation, *parts),
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, tuple(shape))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Floor": torch.floor,
    "Gather": lambda x, indices, axis=0: x[(slice(None),) * (axis % x.ndim) + (indices,)],
    "GatherElements": _gather_elements,
    "Gelu": lambda x, approximate="none": functional.gelu(x, approximate=approximate),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(tuple(range(2, x.ndim)), keepdim=True),
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, scale, bias, epsilon=1e-5: functional.group_norm(
        x, x.shape[1], scale, bias, epsilon
    ),
    "IsNaN": torch.isnan,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Log": torch.log,
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "LRN": _lrn,
    "MatMul": torch.matmul,
    "Max": lambda *parts: reduce(torch.maximum, parts),
    "MaxPool": windows.max_pool,
    "Mean": lambda *parts: reduce(torch.add, parts) / len(parts),
    "Min": lambda *parts: reduce(torch.minimum, parts),
    "Mish": functional.mish,
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Pad": _pad,
    "Pow": lambda x, power: x.pow(power) if x.is_floating_point() == power.is_floating_point() else x.pow(power).to(x),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Range": _range,
    "Reciprocal": torch.reciprocal,
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "ReduceSumSquare": _reduction(lambda x, **where: x.square().sum(**where)),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Resize": resize.resize,
    "Round": torch.round,
    "Selu": lambda x, alpha=1.6732632423543772, gamma=1.0507009873554805: gamma * functional.elu(x, alpha),
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64, device=x.device),
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": functional.softplus,
    "SpaceToDepth": _space_to_depth,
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

PLAIN_INPUTS = {
    **{name: (1,) for name in OPERATORS if name.startswith("Reduce")},
    **dict.fromkeys(("Expand", "Reshape", "Split", "Squeeze", "Tile", "Unsqueeze"), (1,)),
    **dict.fromkeys(("Pad", "Resize"), (1, 2, 3)),
    "Clip": (1, 2),
    "ConstantOfShape": (0,),
    "Slice": (1, 2, 3, 4),
}
"""The inputs that PyTorch wants as Python numbers."""

VALUES: dict[str, Collection[Any]] = {
    "coordinate_transformation_mode": resize.PLACES,
    "stash_type": {TensorProto.FLOAT},
    "to": TYPES,
    "training_mode": {0},
}
"""The attributes of which only some values are implemented."""

LEAST_OPSETS = {"LogSoftmax": 13, "Resize": 11, "Softmax": 13}
"""Before these, the same node meant something else."""
