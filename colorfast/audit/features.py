"""The paper's analysis of hidden layers: nearest neighbours, t-SNE, and features turned back into pictures."""

import base64
import logging
from io import BytesIO
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import onnx
import torch
from sklearn.manifold import TSNE
from torch import Tensor

from colorfast.arrays import Floats, Ints, to_picture, to_pixels, to_unit
from colorfast.attacks.ascent import Box, annealed, climb
from colorfast.attacks.gradients import differentiable
from colorfast.attacks.scoreboard import chunks, judge
from colorfast.audit.figures import percent
from colorfast.audit.options import AuditOptions
from colorfast.audit.sample import outputs_of
from colorfast.bundle.classifier_spec import stage_file
from colorfast.defense.pipeline import Pipeline
from colorfast.defense.selectors.embeddings import pixel_embedding
from colorfast.defense.whitening import whitening_graph
from colorfast.errors import InvalidInputError
from colorfast.images.datasets import open_dataset
from colorfast.images.loading import load_pixels
from colorfast.models.graph import float_tensor
from colorfast.models.runtime import Program
from colorfast.models.split import Place, SplitModel

log = logging.getLogger(__name__)

GALLERY_PER_IMAGE = 2
GALLERY_LEAST = 200
SHOWN = 6
MAPPED = 100
INVERSION_STEPS = 200
SMOOTHNESS = 0.3


class Layers:
    """Four evenly spaced layers of the protected model, which in a VGG16 are the paper's 4, 7, 10 and 13."""

    def __init__(self, served: Pipeline) -> None:
        self._served, bundle = served, served.bundle
        self._pipeline = differentiable(served)
        load = self._pipeline.runtime.load
        graphs = [onnx.load(bundle.file(stage_file(number))) for number in range(len(served.spec.layers) + 1)]
        places, done = dict[int, tuple[int, Place]](), 0
        for number, graph in enumerate(graphs):
            numbered = SplitModel(graph).numbered
            places |= {done + layer: (number, place) for layer, place in numbered.items() if layer}
            done += sum(node.op_type == "Conv" for node in graph.graph.node)
        order = sorted(places)
        self.numbers = sorted({order[round(at)] for at in np.linspace(0, len(order) - 1, 5)[1:] if order})
        self._taps: list[dict[int, Program]] = [{} for _ in graphs]
        self._at_cut = set()
        for layer in self.numbers:
            number, place = places[layer]
            outputs = graphs[number].graph.output
            if place.tensor == outputs[0].name:
                self._at_cut.add(layer)
            outputs.append(float_tensor(place.tensor, []))
            sizes = {"C": place.shape.channels, "H": place.shape.height, "W": place.shape.width}
            self._taps[number][layer] = load(pixel_embedding(tuple(sizes[axis] for axis in place.axes[1:])))
        self._stages = [load(graph) for graph in graphs]

    @torch.no_grad()
    def vectors(self, images: Floats, *, refined: bool = False) -> dict[int, Floats]:
        """Each layer's features, flat, and averaged down if large: in the undefended model, or as defended."""
        pipeline, found = self._pipeline, {layer: list[Tensor]() for layer in self.numbers}
        for rows in chunks(np.arange(len(images)), images):
            values: Any = images[rows]
            references = judge(self._served, values).references if refined else None
            for number, (stage, taps) in enumerate(zip(self._stages, self._taps, strict=True)):
                values, *tapped = stage(values)
                if references is not None and number + 1 < len(self._stages):
                    values = pipeline.recolour(number, values, pipeline.rows(references))
                for (layer, flatten), features in zip(taps.items(), tapped, strict=True):
                    found[layer] += flatten(values if layer in self._at_cut else features)
        return {layer: torch.cat(parts).cpu().numpy() for layer, parts in found.items()}


def nearest(queries: Floats, gallery: Floats) -> Ints:
    found: Ints = faiss.knn(queries, gallery, 1)[1][:, 0]
    return found


def study_features(
    served: Pipeline, data: Path, images: Floats, adversarial: Floats, labels: Ints, options: AuditOptions
) -> dict[str, Any] | None:
    gallery, owners = _gallery(served, data, images, options)
    if not (layers := Layers(served)).numbers:
        log.warning("--features looks at convolutions, and this model has none")
        return None
    known = layers.vectors(gallery)
    queries = {
        "clean": layers.vectors(images),
        "adversarial": layers.vectors(adversarial),
        "refined": layers.vectors(adversarial, refined=True),
    }
    neighbours = [
        {"layer": layer}
        | {name: percent(owners[nearest(found[layer], known[layer])] == labels) for name, found in queries.items()}
        for layer in layers.numbers
    ]
    # As in the paper, the map shows where the adversarial images of one class go.
    last, shown = layers.numbers[-1], int(np.bincount(labels).argmax())
    moved = [queries[name][last][labels == shown][:MAPPED] for name in ("adversarial", "refined")]
    points = np.concatenate([known[last], *moved])
    mapped = TSNE(perplexity=min(30, len(points) / 4), random_state=0).fit_transform(points).astype(float).round(2)
    places = np.split(mapped, np.cumsum([len(gallery), len(moved[0])]))
    return {
        "gallery": len(gallery),
        "neighbours": neighbours,
        "map": {"layer": last, "class_id": shown, "owners": owners.tolist()}
        | {name: part.tolist() for name, part in zip(("gallery", "adversarial", "refined"), places, strict=True)},
        "pictures": _pictures(served, images[:SHOWN], adversarial[:SHOWN]),
    }


def _gallery(served: Pipeline, data: Path, images: Floats, options: AuditOptions) -> tuple[Floats, Ints]:
    """Clean images to find neighbours among: from the training part of `data`, and never one of `images`."""
    spec, dataset = served.spec, open_dataset(data, "train")
    size = max(GALLERY_PER_IMAGE * len(images), GALLERY_LEAST)
    chosen = np.random.default_rng(options.seed).permutation(len(dataset))[: size + len(images)]
    loaded = load_pixels(dataset, spec.preprocessing, chosen)
    attacked, gallery = {image.tobytes() for image in images}, to_unit(loaded.pixels)
    kept = np.flatnonzero([image.tobytes() not in attacked for image in gallery])[:size]
    if len(kept) < 4:
        raise InvalidInputError("--features needs images besides the attacked ones; give more, or lower --attacked")
    return gallery[kept], outputs_of(dataset.class_names, spec, options.labels)[loaded.labels[kept]]


def _pictures(served: Pipeline, images: Floats, adversarial: Floats) -> dict[str, list[str]]:
    """Rows of PNG files in base64. The features are those at the bundle's first cut."""
    pipeline = differentiable(served)
    whiten = pipeline.runtime.load(whitening_graph(served.spec.layers[0].shape))
    (features,) = pipeline.front(adversarial)
    targets = {
        "Its features": features,
        "Whitened": whiten(features)[0],
        "Refined": pipeline.recolour(0, features, pipeline.rows(judge(served, adversarial).references)),
    }
    rows = {"Clean": images, "Adversarial": adversarial}
    rows |= {name: invert(pipeline, target, images) for name, target in targets.items()}
    return {name: [_png(image) for image in row] for name, row in rows.items()}


def invert(pipeline: Pipeline, features: Tensor, like: Floats) -> Floats:
    """Smooth images, of the shape of `like`, for which the model's front gives nearly `features`."""

    def score(rows: Tensor, images: Tensor) -> Tensor:
        error: Tensor = (pipeline.front(images)[0] - features[rows]).square().mean((1, 2, 3))
        roughness = sum(images.diff(dim=axis).abs().mean((1, 2, 3)) for axis in (2, 3))
        return -error / features[rows].square().mean((1, 2, 3)).clamp(min=1e-12) - SMOOTHNESS * roughness

    # A flat start, so that all that the result shows has come from the features.
    start = pipeline.runtime.put(np.full_like(like, like.mean()))
    box = Box(torch.zeros_like(start), torch.ones_like(start), 1.0)
    return climb(score, box, start, INVERSION_STEPS, annealed(INVERSION_STEPS, 0.03))[0].cpu().numpy()


def _png(image: Floats) -> str:
    to_picture(to_pixels(image)).save(file := BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
