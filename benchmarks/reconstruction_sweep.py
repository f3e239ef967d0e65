"""DCSAT's sweep of λ at 80% and 60% sampling, plain against hardened, with training curves.

python -m benchmarks.reconstruction_sweep --mnist DATA --cifar10 DATA --out sweep
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from matplotlib.figure import Figure

from colorfast.images.datasets import open_dataset
from colorfast.models.device import Device, resolve_device
from colorfast.reconstruction.audit.run import sample_test_images
from colorfast.reconstruction.spec import Architecture
from colorfast.reconstruction.training.hardening import DEFAULT_LAMBDAS, Trainer, best_hardened
from colorfast.reconstruction.training.risk import measure_risks, sampling_mask, standardised_fit
from colorfast.reconstruction.training.run import flat_tensor, load_training_images

SAMPLING_RATES = (0.8, 0.6)


def sweep(
    images: Path, network: Architecture, epochs: int, tuning_epochs: int, samples: int, subset: int | None, device: str
) -> list[Any]:
    """λ is chosen on held-out training images, and each generator is then measured on test images."""
    dataset = open_dataset(images, "train", need_labels=False)
    if subset:
        chosen = np.random.default_rng(0).permutation(len(dataset))[:subset]
        items = [dataset.files[index] for index in chosen] if dataset.files else np.asarray(dataset.items)[chosen]
        dataset = replace(dataset, labels=dataset.labels[chosen], items=items)
    learn, held = load_training_images(dataset, None)
    held = held[:samples]
    test = flat_tensor(sample_test_images(images, learn.shape[1:], samples), device)
    trainer = Trainer(flat_tensor(learn, device), flat_tensor(held, device), seed=0)
    start = trainer.warm_start(network, learn.shape[1:], epochs)
    rows = []
    for sampling in SAMPLING_RATES:
        mask = sampling_mask(test, sampling, seed=0)
        for hardening, weights in DEFAULT_LAMBDAS.items():
            candidates = trainer.sweep(start, mask, hardening, weights, tuning_epochs)
            for tuned in candidates:
                fit = standardised_fit(tuned.autoencoder.encoder, tuned.autoencoder.generator, test, mask)
                setting = {"network": network, "sampling": sampling, "hardening": hardening, "lambda": tuned.weight}
                risks = measure_risks(fit, thorough=False)
                rows.append(setting | risks | {"chosen": tuned is best_hardened(candidates), "curve": tuned.curve})
    return rows


def label(row: dict[str, Any]) -> str:
    return "plain" if row["lambda"] is None else f"λ = {row['lambda']:g}"


def draw(rows: list[Any], path: Path) -> None:
    networks = list(dict.fromkeys(row["network"] for row in rows))
    figure = Figure(figsize=(14, 3.4 * len(networks)), layout="constrained")
    panels = iter(figure.subplots(len(networks), len(SAMPLING_RATES) * len(DEFAULT_LAMBDAS), squeeze=False).flat)
    axes: dict[str, Any] = {}
    for row in rows:
        title = f"{row['network']}, {row['sampling']:.0%}, {row['hardening']}"
        if title not in axes:
            axes[title] = next(panels)
            axes[title].set(title=title, xlabel="epoch", ylabel="risk (solid), fitting loss (dashed)")
        (line,) = axes[title].plot([point["risk_pgd"] for point in row["curve"]], label=label(row))
        axes[title].plot([point["fitting_loss"] for point in row["curve"]], "--", color=line.get_color())
        axes[title].legend(fontsize="small")
    figure.savefig(path, dpi=90)


def report(rows: list[Any], out: Path) -> None:
    out.with_suffix(".json").write_text(json.dumps(rows, indent=1) + "\n")
    draw(rows, out.with_suffix(".png"))
    print("| Network | Sampling | Hardening | λ | Fitting loss | Risk, PGD | Sum |\n|---|---|---|---|---|---|---|")
    for row in rows:
        fitting, risk = row["fitting_loss"], row["risk_pgd"]
        print(
            f"| {row['network']} | {row['sampling']:.0%} | {row['hardening']} | {label(row)}"
            f"{' (chosen)' * row['chosen']} | {fitting:.2f} | {risk:.2f} | {fitting + risk:.2f} |"
        )


def main(
    mnist: Annotated[Path | None, typer.Option(help="Images for the paper's dense network.")] = None,
    cifar10: Annotated[Path | None, typer.Option(help="Images for its convolutional network.")] = None,
    out: Annotated[Path, typer.Option(help="Writes OUT.json and the curves as OUT.png.")] = Path("sweep"),
    epochs: int = 30,
    tuning_epochs: int = 8,
    samples: Annotated[int, typer.Option(help="Test images, and the most held-out ones.")] = 1000,
    subset: Annotated[int | None, typer.Option(help="Use only so many random training images.")] = None,
    device: Device = "auto",
) -> None:
    sets: dict[Architecture, Path | None] = {"dense": mnist, "convolutional": cifar10}
    if not any(sets.values()):
        raise typer.BadParameter("give --mnist, --cifar10 or both")
    rows = []
    for network, images in sets.items():
        if images:
            rows += sweep(images, network, epochs, tuning_epochs, samples, subset, resolve_device(device))
    report(rows, out)


if __name__ == "__main__":
    typer.run(main)
