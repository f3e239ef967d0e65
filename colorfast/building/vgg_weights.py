"""A VGG16 from a file of weights, whatever its width and however its parameters are named."""

import math
import pickle
import re
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from colorfast.building.vgg import STRIDE, VGG16, WIDTHS
from colorfast.errors import BuildError


def read_weights(path: Path) -> dict[str, Tensor]:
    """Never runs code from the file."""
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise BuildError(
            f"{path} is not a plain file of weights, and loading anything else could run code; "
            "save it with torch.save(model.state_dict(), path)"
        ) from error
    except (safetensors.SafetensorError, RuntimeError, EOFError, OSError, KeyError, IndexError) as error:
        raise BuildError(f"{path} cannot be read as weights: {error}") from error
    for wrapper in ("state_dict", "model_state_dict", "model", "net"):
        state = state.get(wrapper, state) if isinstance(state, dict) else state
    if not isinstance(state, dict):
        raise BuildError(f"{path} holds a {type(state).__name__}, not a state dict")
    return {name: value for name, value in state.items() if isinstance(value, Tensor)}


def vgg_from_weights(state: dict[str, Tensor], size: tuple[int, int] | None) -> tuple[VGG16, tuple[int, ...]]:
    """The network and its input shape. Without `size`, that is the one its first dense layer was made for."""

    def order(name: str) -> tuple[bool, list[str]]:
        # timm's last layer, `head`, would sort before its `pre_logits`.
        return "head" in name, [part.zfill(9) for part in re.split(r"(\d+)", name)]

    layers = sorted((name.removesuffix("weight") for name in state if name.endswith("weight")), key=order)
    norms = [name for name in layers if f"{name}running_mean" in state]
    convolutions = [name for name in layers if state[f"{name}weight"].shape[2:] == (3, 3)]
    dense = [name for name in layers if name not in norms + convolutions]
    if len(convolutions) != len(WIDTHS) or len(norms) not in (0, len(WIDTHS)) or not dense:
        raise BuildError(
            f"the weights are not a VGG16's: they have {len(convolutions)} 3 x 3 convolutions, {len(norms)} batch "
            f"normalisations and {len(dense)} other layers; export any other network to ONNX"
        )
    widths, (*hidden, classes) = ([len(state[f"{name}weight"]) for name in names] for names in (convolutions, dense))
    pooled = math.isqrt(state[f"{dense[0]}weight"][0].numel() // widths[-1])
    shape = state[f"{convolutions[0]}weight"].shape[1], *(size or (pooled * STRIDE,) * 2)
    if min(shape[1:]) < STRIDE:
        raise BuildError(
            f"VGG16 needs at least {STRIDE} pixels a side; for 28 x 28 images use --size 32 or --padding 2"
        )
    model = VGG16(shape, widths, hidden, classes, bool(norms), pooled)
    for kind, names in ((nn.Conv2d, convolutions), (nn.BatchNorm2d, norms), (nn.Linear, dense)):
        for module, name in zip((part for part in model.modules() if isinstance(part, kind)), names, strict=True):
            for field, target in module.state_dict().items():
                source = state.get(name + field, torch.zeros_like(target))
                if source.numel() != target.numel():
                    raise BuildError(f"the weights are not a VGG16's: {name}{field} has the shape {list(source.shape)}")
                target.copy_(source.reshape(target.shape))
    return model, shape
