"""Tiny untrained transformers models, and the processors that come with real ones."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from colorfast.arrays import to_unit
from colorfast.building.options import BuildOptions
from colorfast.building.processors import imitate
from colorfast.building.sources import SourceModel, load_source, preprocessing_of
from colorfast.defense.selectors.embeddings import encoder_embedding
from colorfast.errors import BuildError
from colorfast.models.graph import GraphBuilder
from colorfast.models.interpreter import Interpreter
from colorfast.models.onnx_import import ImageInput, input_graph, standardise
from colorfast.models.runtime import OnnxRuntime
from colorfast.models.split import SplitModel

RNG = np.random.default_rng(0)
PICTURES = [Image.fromarray(RNG.integers(0, 256, (*size, 3), np.uint8)) for size in ((75, 100), (131, 64), (40, 40))]
SQUARE, SHORTEST = {"height": 32, "width": 32}, {"shortest_edge": 32}
SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = SMALL | {"image_size": 32, "patch_size": 8}


def processor(kind, **settings):
    return getattr(transformers, f"{kind}ImageProcessorPil")(**settings)


def pixels(preprocessing):
    return to_unit(np.stack([preprocessing.from_picture(picture) for picture in PICTURES]))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": {"height": 32, "width": 48}}),
        ("ViT", {"size": SQUARE, "do_rescale": False, "do_normalize": False}),
        ("ConvNext", {"size": SHORTEST}),
        ("MobileViT", {"size": {"shortest_edge": 36}, "crop_size": SQUARE}),
        ("EfficientNet", {"size": SQUARE, "resample": 0, "image_std": [0.47, 0.48, 0.49]}),
        ("EfficientNet", {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("Levit", {"size": SHORTEST, "crop_size": SQUARE}),
        ("PoolFormer", {"size": SHORTEST, "crop_size": SQUARE}),
        ("DeiT", {"size": {"height": 37, "width": 37}, "crop_size": SQUARE}),
        ("CLIP", {"size": SHORTEST, "crop_size": SQUARE}),
    ],
)
def test_the_model_gets_what_its_own_processor_would_give_it(kind, settings):
    found = imitate(kind, own := processor(kind, **settings), 3)
    shape = found.preprocessing.shape
    graph = input_graph(shape, ImageInput("input", *shape, 0, "NCHW", False), found.normalisation)
    expected = np.stack(own(images=PICTURES)["pixel_values"])
    (actual,) = OnnxRuntime(1).load(graph)(pixels(found.preprocessing))
    assert found.mismatch is None
    np.testing.assert_allclose(actual, expected, atol=np.ptp(expected) * 1.5 / 255)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("Donut", {"size": {"height": 48, "width": 32}}, "resizes in a way of its own: the nearest, --fit pad"),
        ("ViT", {"size": SHORTEST}, "size varies"),
    ],
)
def test_resizing_that_cannot_be_matched_stops_the_build_until_a_fit_is_chosen(kind, settings, message):
    found, graph = imitate(kind, processor(kind, **settings), 3), GraphBuilder("model")
    model = graph.finish({"output": (graph.input("images", ["batch", *found.preprocessing.shape]), [])})
    source = SourceModel(model, {"fit": found.preprocessing.fit}, found.normalisation, mismatch=found.mismatch)
    with pytest.raises(BuildError, match=message):
        preprocessing_of(source, BuildOptions())
    assert preprocessing_of(source, BuildOptions(fit="pad"))[0].fit == "pad"


def test_a_processor_that_bends_colours_is_refused():
    class Gamma(transformers.ViTImageProcessorPil):
        def rescale(self, image, scale, **_):
            return (image * scale) ** 2.2

    with pytest.raises(BuildError, match="more to colours than scale and shift"):
        imitate("gamma", Gamma(size=SQUARE), 3)


def loaded(folder, model, own, encoder=False):
    """The model's graph from its folder, the pictures for that, and the pictures for the model itself."""
    model.eval().save_pretrained(folder)
    own.save_pretrained(folder)
    source = load_source(folder, None, encoder=encoder)
    preprocessing, normalisation = preprocessing_of(source, BuildOptions())
    graph = standardise(source.graph, preprocessing.shape, normalisation)
    return graph, pixels(preprocessing), own(images=PICTURES, return_tensors="pt")["pixel_values"]


@pytest.mark.parametrize(("kind", "positions"), [("ViT", 17), ("ConvNext", 16)])
def test_a_classifier_is_cut_at_its_last_positions_and_has_gradients(tmp_path, kind, positions):
    torch.manual_seed(0)
    fields = VISION if kind == "ViT" else {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}
    config = getattr(transformers, f"{kind}Config")(**fields, num_labels=3)
    model = getattr(transformers, f"{kind}ForImageClassification")(config)
    graph, images, own = loaded(tmp_path, model, processor(kind, size=SQUARE if kind == "ViT" else SHORTEST))
    network = SplitModel(graph)
    (cut,) = network.find_cuts([])
    assert (cut.shape.channels, cut.shape.positions) == (16, positions)
    front, tail = map(Interpreter, network.split([cut]))
    (logits,) = tail(*front(images := torch.tensor(images, requires_grad=True)))
    torch.testing.assert_close(logits, model(own).logits, atol=1e-3, rtol=0)
    assert torch.autograd.grad(logits.sum(), images)[0].any()


@pytest.mark.parametrize("kind", ["ViT", "CLIP"])
def test_an_encoder_gives_the_models_own_embedding(tmp_path, kind):
    torch.manual_seed(0)
    if kind == "ViT":
        model, own = (
            transformers.ViTForImageClassification(transformers.ViTConfig(**VISION)),
            processor(kind, size=SQUARE),
        )
    else:
        model = transformers.CLIPModel(
            transformers.CLIPConfig(text_config=SMALL, vision_config=VISION, projection_dim=8)
        )
        own = processor(kind, size=SHORTEST, crop_size=SQUARE)
    graph, images, own = loaded(tmp_path, model, own, encoder=True)
    expected = model.vit(own).last_hidden_state[:, 0] if kind == "ViT" else model.get_image_features(own).pooler_output
    expected, key = torch.nn.functional.normalize(expected).detach(), encoder_embedding(graph)
    np.testing.assert_allclose(OnnxRuntime(1).load(key)(images)[0], expected, atol=1e-3)
    np.testing.assert_allclose(Interpreter(key)(torch.tensor(images))[0], expected, atol=1e-3)
