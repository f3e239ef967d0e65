"""Models and their preprocessing from the Hugging Face Hub, or from a folder saved in its layout."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from torch import Tensor, nn

from colorfast.building.processors import imitate
from colorfast.building.vgg_weights import read_weights, vgg_from_weights
from colorfast.errors import BuildError
from colorfast.models.onnx_import import Normalisation


@dataclass(frozen=True)
class HubModel:
    module: nn.Module
    shape: tuple[int, int, int]
    sizing: dict[str, Any]
    """Fields of `Preprocessing`."""
    normalisation: Normalisation
    labels: dict[int, str]
    mismatch: str | None = None
    """How the model's own resizing differs from `sizing`."""


class _Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(pixel_values=images).logits
        return logits


class _Embedding(nn.Module):
    """One vector an image: the model's pooled output, or else its class token or the mean of its last map."""

    def __init__(self, model: nn.Module, untrained: set[str]) -> None:
        super().__init__()
        # CLIP and its like also hold a text model, and compare images only after a projection.
        self.model, self._pooled = getattr(model, "vision_model", model), "pooler" not in untrained
        projected = hasattr(model, "visual_projection") and "visual_projection" not in untrained
        self.projection: Any = model.visual_projection if projected else nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images)
        last: Tensor = output.last_hidden_state
        if self._pooled and "pooler_output" in output:
            return torch.flatten(self.projection(output.pooler_output), 1)
        return last[:, 0] if last.ndim == 3 else last.mean((2, 3))


def load_from_hub(name: str, size: tuple[int, int] | None, *, encoder: bool) -> HubModel:
    config = json.loads(_file(name, "config.json").read_bytes())
    return _from_timm(name, config, size, encoder) if "pretrained_cfg" in config else _from_transformers(name, encoder)


def _file(name: str, file: str) -> Path:
    if (Path(name) / file).is_file():
        return Path(name) / file
    try:
        return Path(huggingface_hub.hf_hub_download(name, file))
    except Exception as error:  # Its errors come from the HTTP client, the file system and itself.
        reason = str(error).strip().splitlines()[0]
        raise BuildError(f"{name} is neither a model file nor a Hugging Face model with a {file} ({reason})") from error


def _from_timm(name: str, config: dict[str, Any], size: tuple[int, int] | None, encoder: bool) -> HubModel:
    settings = config["pretrained_cfg"]
    channels, height, width = settings["input_size"]
    module: nn.Module
    if config["architecture"] in ("vgg16", "vgg16_bn") and not encoder:
        module, _ = vgg_from_weights(read_weights(_file(name, "model.safetensors")), size or (height, width))
    else:
        try:
            import timm
        except (ImportError, RuntimeError) as error:
            raise BuildError(f"{name} needs timm (`pip install timm`), or an export to ONNX: {error}") from error
        source = f"{'local-dir' if Path(name).is_dir() else 'hf-hub'}:{name}"
        module = timm.create_model(source, pretrained=True, **({"num_classes": 0} if encoder else {}))
    sizing = {
        "fit": {"squash": "stretch", "border": "pad"}.get(settings.get("crop_mode"), "crop"),
        "crop_fraction": min(settings.get("crop_pct", 1.0), 1.0),
        "interpolation": settings.get("interpolation", "bilinear"),
    }
    normalisation = Normalisation(mean=tuple(settings["mean"]), std=tuple(settings["std"]))
    labels = dict(enumerate(config.get("label_names", [])))
    return HubModel(module, (channels, height, width), sizing, normalisation, labels)


def _from_transformers(name: str, encoder: bool) -> HubModel:
    import transformers

    _file(name, "preprocessor_config.json")
    loader = transformers.AutoModel if encoder else transformers.AutoModelForImageClassification
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # It warns of a classifier's unused last layer. We check the report.
    try:
        model, report = loader.from_pretrained(
            name, attn_implementation="eager", dtype="float32", trust_remote_code=False, output_loading_info=True
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil", trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:
        raise BuildError(f"{name} cannot be loaded as an image model: {str(error).strip().splitlines()[0]}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
    # A classifier's checkpoint has none for these parts of its bare model, and an encoder can do without them.
    spare = {"pooler", "visual_projection", "text_model", "text_projection", "logit_scale", "logit_bias"}
    parts = {key: key.partition(".")[0] for key in report["missing_keys"]}
    if missing := sorted(key for key, part in parts.items() if not (encoder and part in spare)):
        raise BuildError(f"{name} has no weights for {', '.join(missing[:3])}, which would be left random")
    module = _Embedding(model, set(parts.values())) if encoder else _Logits(model)
    found = imitate(name, processor, getattr(getattr(model.config, "vision_config", model.config), "num_channels", 3))
    fields = ("fit", "crop_fraction", "interpolation", "crop_rounding")
    sizing = {field: getattr(found.preprocessing, field) for field in fields}
    labels = dict(model.config.id2label or {})
    return HubModel(module, found.preprocessing.shape, sizing, found.normalisation, labels, found.mismatch)
