import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

SIDE = 72
COLOURS = {"green": (60, 170, 60), "red": (170, 60, 60), "blue": (60, 60, 170)}


@pytest.fixture(scope="package")
def photos(tmp_path_factory):
    """Noisy pictures of three colours, in a training and a test part."""
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for part, count in (("train", 40), ("test", 6)):
        for name, colour in COLOURS.items():
            (root / part / name).mkdir(parents=True)
            for number in range(count):
                patches = (colour + rng.normal(0, 35, (6, 6, 3))).clip(0, 255).astype(np.uint8)
                Image.fromarray(patches).resize((SIDE, SIDE)).save(root / part / name / f"{number}.png")
    return root


@pytest.fixture(scope="package")
def colour_model():
    """Names the strongest channel, in the order red, green, blue."""
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 3, 12, 12, bias=False), nn.ReLU(), nn.AvgPool2d(6), nn.Flatten(), nn.Linear(3, 3)
    )
    with torch.no_grad():
        model[0].weight[:] = torch.eye(3)[..., None, None] / 144
        model[4].weight[:], model[4].bias[:] = 20 * torch.eye(3), 0
    return model


@pytest.fixture(scope="package")
def backbones(tmp_path_factory):
    """Tiny untrained models, saved as the Hugging Face Hub keeps them."""
    root, small = tmp_path_factory.mktemp("backbones"), {"hidden_size": 16, "intermediate_size": 16}
    small |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    vision = small | {"image_size": 32, "patch_size": 8}
    torch.manual_seed(0)
    resnet = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")
    deeper = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 32, 40], depths=[1] * 4)
    for name, model in {
        "resnet": transformers.ResNetForImageClassification(resnet),
        "vit": transformers.ViTForImageClassification(transformers.ViTConfig(**vision)),
        "clip": transformers.CLIPModel(transformers.CLIPConfig(text_config=small, vision_config=vision)),
        "four-stages": transformers.ResNetModel(deeper),
    }.items():
        model.save_pretrained(root / name)
        (root / name / "preprocessor_config.json").write_text(json.dumps({"size": 32, "crop_size": 32}))
    return root
