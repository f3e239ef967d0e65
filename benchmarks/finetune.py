"""An ordinary photo model to protect: a pretrained ResNet with its last stage fine-tuned on class folders.

python -m benchmarks.finetune --images DATA --out FOLDER
"""

import argparse
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

from colorfast.building.hub import load_from_hub
from colorfast.images.datasets import open_dataset
from colorfast.images.loading import load_pixels
from colorfast.images.preprocess import Preprocessing
from colorfast.training_loop import Schedule, fit

PRETRAINED = "microsoft/resnet-18"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    source = load_from_hub(PRETRAINED, None, encoder=True)
    data = load_pixels(open_dataset(options.images, "train"), Preprocessing(*source.shape, **source.sizing))
    model = transformers.ResNetForImageClassification.from_pretrained(
        PRETRAINED, id2label=dict(enumerate(data.class_names)), ignore_mismatched_sizes=True
    )
    *early, last = model.resnet.encoder.stages
    frozen, tuned = (
        nn.Sequential(model.resnet.embedder, *early),
        nn.Sequential(last, model.resnet.pooler, model.classifier),
    )
    mean, std = (
        torch.tensor(values)[:, None, None] for values in (source.normalisation.mean, source.normalisation.std)
    )
    with torch.no_grad():
        features = torch.cat([frozen((part / 255 - mean) / std) for part in torch.tensor(data.pixels).split(16)])
    labels = torch.tensor(data.labels)

    def loss(batch: Tensor, _: Tensor) -> Tensor:
        return nn.functional.cross_entropy(tuned(features[batch]), labels[batch])

    fit(tuned, loss, len(labels), Schedule(3, 32, 5e-4, 0.05), "Fine-tuning")
    model.save_pretrained(options.out)
    processor = Path(hf_hub_download(PRETRAINED, "preprocessor_config.json"))
    (options.out / processor.name).write_bytes(processor.read_bytes())


if __name__ == "__main__":
    main()
