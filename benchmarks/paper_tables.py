"""Tables 1 to 7 of Asadi et al., with the paper's own key: the nearest of 200 references a class, by pixels.

OMP_NUM_THREADS=1 python -m benchmarks.paper_tables --mnist DATA --fashion-mnist DATA --notmnist DATA

It prints Markdown. A set that is not given is skipped. docs/paper.md sets the figures beside the paper's.
"""

import tempfile
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from colorfast.arrays import Floats, Ints, to_unit
from colorfast.attacks.brief import attack_briefly
from colorfast.attacks.effort import Effort
from colorfast.attacks.gradients import differentiable
from colorfast.attacks.scoreboard import Scoreboard, judge, undefended_ids
from colorfast.attacks.transfer import craft, transfer_attacks
from colorfast.attacks.votes import Votes
from colorfast.audit.baselines import BASELINES
from colorfast.audit.features import Layers, nearest
from colorfast.audit.sample import draw_sample
from colorfast.building.builder import build
from colorfast.building.demo_model import train_to_file
from colorfast.defense.pipeline import Pipeline
from colorfast.defense.whitening import statistics_of
from colorfast.models.runtime import OnnxRuntime
from colorfast.reference_index.search import IndexData

CACHE = Path(__file__).parent / ".cache"
WIDTH = 0.25
EPOCHS = {"mnist": 2, "fashion-mnist": 5, "notmnist": 8}
STEPS = 50
LAYER_SETS = {"Layer 7": "7", "Layer 10": "10", "Layer 13": "13", "All 3": "7,10,13"}

Attack = tuple[str, float]
"""A name, and the radius or C&W's constant."""

CLEAN, FGSM, PGD = ("Clean", 0.0), ("FGSM", 0.3), ("PGD", 0.3)
TABLE_2: dict[str, list[Attack]] = {
    "mnist": [FGSM, PGD, ("C&W L2", 1), ("MIM", 0.3), ("Salt and pepper", 0)],
    "fashion-mnist": [FGSM, PGD, ("BIM", 0.05)],
    "notmnist": [FGSM, PGD, ("BIM", 0.05)],
}


class _Given:
    """Statistics that are handed over, in place of a bundle's."""

    def __init__(self, rows: Floats) -> None:
        self.rows = rows

    def fetch(self, references: Ints) -> Floats:
        return self.rows[references]


class Experiment:
    """One data set, its classifier, and a bundle for each set of layers."""

    def __init__(self, name: str, data: Path, model: Path, scratch: Path, samples: int, few: int) -> None:
        self.name, self.few = name, few
        options: dict[str, Any] = {"key": "pixels", "threat": "transfer", "max_accuracy_loss": 100, "int8": False}
        self.defenses = {
            title: Pipeline(build(model, data, scratch / f"{name}-{number}", layers=layers, **options), OnnxRuntime())
            for number, (title, layers) in enumerate(LAYER_SETS.items())
        }
        self.deepest = self.defenses["Layer 13"]
        self.differentiable = differentiable(self.deepest)
        sample = draw_sample(self.deepest.bundle, data, samples)
        self.clean, self.labels = to_unit(sample.pixels), sample.labels
        self._crafted = {CLEAN: self.clean}
        # The pixels key holds the references themselves, and the model is right on each.
        self.references = np.array(IndexData.open(self.deepest.bundle).embeddings).reshape(-1, *self.clean.shape[1:])
        self.owners = self.deepest.classes[self.deepest.reference_places]

    def images(self, attack: Attack) -> Floats:
        if attack not in self._crafted:
            name, strength = attack
            method = transfer_attacks(STEPS, constant=strength, rounds=1)[name]
            count = None if method.bounded else self.few
            self._crafted[attack] = craft(
                self.differentiable, method, self.clean[:count], self.labels[:count], strength
            )
        return self._crafted[attack]

    def score(self, answers: Ints) -> float:
        return 100 * float(np.mean(answers == self.labels[: len(answers)]))

    def undefended(self, attack: Attack) -> float:
        return self.score(undefended_ids(self.deepest, self.images(attack)))

    def defended(self, attack: Attack, layers: str = "Layer 13") -> float:
        return self.score(judge(self.defenses[layers], self.images(attack)).class_ids)

    @cached_property
    def _gallery(self) -> dict[int, Floats]:
        return Layers(self.deepest).vectors(self.references)

    def neighbours(self, attack: Attack, refined_at: str | None = None) -> dict[int, Ints]:
        """By layer, each image's nearest reference in that layer's features."""
        layers = Layers(self.defenses[refined_at] if refined_at else self.deepest)
        found = layers.vectors(self.images(attack), refined=bool(refined_at))
        return {layer: nearest(vectors, self._gallery[layer]) for layer, vectors in found.items()}

    def neighbour_scores(self, attack: Attack, refined_at: str | None = None) -> list[float]:
        return [self.score(self.owners[found]) for found in self.neighbours(attack, refined_at).values()]


def show(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [headings, ["---"] * len(headings), *rows]
    cells = ([cell if isinstance(cell, str) else f"{cell:.1f}" for cell in line] for line in lines)
    typer.echo("\n".join([f"## {title}", "", *(f"| {' | '.join(line)} |" for line in cells), ""]))


def title_of(attack: Attack) -> str:
    return f"{attack[0]} {attack[1]:g}" if attack[1] else attack[0]


def table_1(run: Experiment) -> None:
    rows = [(title_of(attack), *run.neighbour_scores(attack)) for attack in (CLEAN, FGSM)]
    show(f"Table 1, {run.name}: nearest neighbours", ["", "Layer 4", "Layer 7", "Layer 10", "Layer 13"], rows)


def table_2(run: Experiment) -> None:
    rows: list[Sequence[object]] = [
        (title_of(attack), run.undefended(attack), *(run.defended(attack, layers) for layers in LAYER_SETS))
        for attack in (CLEAN, *TABLE_2[run.name])
    ]
    board = Scoreboard(run.deepest, run.clean, run.labels, PGD[1])
    attack_briefly(Votes(run.deepest, run.clean), board, Effort().brief())
    rows.append(("On the key 0.3", "", "", "", 100 * float(board.held.mean()), ""))
    show(f"Table 2, {run.name}: the refined layer", ["", "No defense", *LAYER_SETS], rows)


def table_3(run: Experiment) -> None:
    for attack in (FGSM, PGD):
        rows = [("None", *run.neighbour_scores(attack)[1:], run.undefended(attack))]
        rows += [(at, *run.neighbour_scores(attack, at)[1:], run.defended(attack, at)) for at in LAYER_SETS]
        title = f"Table 3, {run.name}, {title_of(attack)}: nearest neighbours after refinement"
        show(title, ["Refined", "Layer 7", "Layer 10", "Layer 13", "Model"], rows)


def table_4(run: Experiment) -> None:
    defense, random = run.deepest, np.random.default_rng(0)
    (features,) = defense.front(run.images(FGSM))
    chosen = {f"Layer {layer}": found for layer, found in run.neighbours(FGSM).items() if layer >= 7}
    chosen["Right class"] = np.array([random.choice(np.flatnonzero(run.owners == label)) for label in run.labels])
    scores = {"Pixels": run.defended(FGSM)}
    scores |= {name: run.score(defense.recoloured_classes(features, references)) for name, references in chosen.items()}
    clean_rows = statistics_of(defense.front(run.clean)[0]).reshape(len(run.clean), -1)
    oracle = Pipeline(defense.bundle, defense.runtime, _Given(clean_rows))
    scores["Clean image"] = run.score(oracle.recoloured_classes(features, np.arange(len(clean_rows))))
    show(f"Table 4, {run.name}, {title_of(FGSM)}: the reference", list(scores), [list(scores.values())])


def _comparison(run: Experiment, title: str, attacks: list[Attack]) -> None:
    rows = [("No defense", *map(run.undefended, attacks)), ("Layer 13", *map(run.defended, attacks))]
    show(f"{title}, {run.name}", ["", *map(title_of, attacks)], rows)


def table_5(run: Experiment) -> None:
    for radius, constant in ((0.2, 1), (0.3, 10)):
        _comparison(run, "Table 5", [*((name, radius) for name in ("FGSM", "BIM", "MIM", "PGD")), ("C&W L2", constant)])


def table_6(run: Experiment) -> None:
    attacks = [("FGSM", 0.1), ("MIM", 0.1)]
    rows = [
        (name, *(run.score(undefended_ids(run.deepest, change(run.images(attack)))) for attack in attacks))
        for name, change in BASELINES.items()
    ]
    rows.append(("Layer 13", *map(run.defended, attacks)))
    show(f"Table 6, {run.name}: preprocessing", ["", *map(title_of, attacks)], rows)


def table_7(run: Experiment) -> None:
    _comparison(run, "Table 7", [CLEAN, ("FGSM", 0.05), ("FGSM", 0.15), PGD, ("C&W L2", 1)])


TABLES = {
    "mnist": (table_1, table_2, table_3, table_4, table_5, table_6),
    "fashion-mnist": (table_2, table_7),
    "notmnist": (table_2,),
}


def main(
    mnist: Path | None = None,
    fashion_mnist: Path | None = None,
    notmnist: Path | None = None,
    models: Annotated[Path, typer.Option(help="Holds a VGG16 for each set, such as mnist.onnx, or gets it.")] = CACHE,
    samples: Annotated[int, typer.Option(min=1, help="Random test images.")] = 1000,
    few: Annotated[int, typer.Option(min=1, help="Of those, images for C&W and for salt and pepper.")] = 200,
) -> None:
    given = {name: data for name, data in zip(TABLES, (mnist, fashion_mnist, notmnist), strict=True) if data}
    if not given:
        raise typer.BadParameter("give the folder of at least one data set")
    typer.echo(f"Accuracy in % on {samples} random test images, and on {few} for C&W and salt and pepper.\n")
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in given.items():
            if not (model := models / f"{name}.onnx").exists():
                train_to_file(data, model, WIDTH, EPOCHS[name], 0, "cpu")
            run = Experiment(name, data, model, Path(scratch), samples, few)
            for table in TABLES[name]:
                table(run)


if __name__ == "__main__":
    typer.run(main)
