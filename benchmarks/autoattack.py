"""The audit's attacks beside the real AutoAttack (Croce and Hein, 2020), on a bundle's guide with no margin.

python -m benchmarks.autoattack BUNDLE --images DATA

Each gets the same images, and the served pipeline judges what both find. AutoAttack needs gradients, so it attacks the
float guide, from which a served int8 one differs a little. Fooling either counts for it.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from pyautoattack import AutoAttack

from colorfast import Classifier
from colorfast.arrays import Bools, Floats, Ints, to_unit
from colorfast.attacks.adaptive import Attacker
from colorfast.attacks.effort import Effort
from colorfast.attacks.objectives import lead
from colorfast.attacks.scoreboard import Scoreboard, ball, defended_ids
from colorfast.attacks.votes import Votes
from colorfast.audit.sample import draw_sample
from colorfast.defense.pipeline import Pipeline

BATCHES = {"cpu": 10, "cuda": 200}
QUICK, SLOW = ["apgd-ce", "apgd-t"], ["fab-t", "square"]


class Guide(torch.nn.Module):
    def __init__(self, votes: Votes) -> None:
        super().__init__()
        self.forward = lambda images: votes.pipeline.selector.graph(images)[0]


def withstand(served: Pipeline, guide: Guide, images: Floats, labels: Ints, attacks: list[str]) -> Bools:
    """Which images keep their label under those of AutoAttack's attacks, at its standard settings."""
    epsilon, device = served.spec.epsilon, served.runtime.device
    suite = AutoAttack(guide, norm="Linf", eps=epsilon, version="standard", device=device, seed=0)
    suite.attacks_to_run = attacks
    suite.apgd_targeted.n_target_classes = suite.fab.n_target_classes = min(9, len(served.classes) - 1)
    places = torch.tensor(np.searchsorted(served.classes, labels))
    found, guessed = suite.run_standard_evaluation(torch.tensor(images), places, batch_size=len(images))
    answered = defended_ids(served, found.cpu().numpy().clip(*ball(images, epsilon)))
    return (guessed == places).numpy() & (answered == labels)


def least_sure_first(served: Pipeline, images: Floats) -> Ints:
    """The images in order of how far the guide's best vote leads its second."""
    votes = torch.tensor(served.selector.select(images).votes)
    return np.argsort(lead(votes, votes.argmax(1)).numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--slow", type=int, help="give FAB and Square only this many images, the guide's least sure")
    parser.add_argument("--device", choices=list(BATCHES), default="cpu")
    options = parser.parse_args()
    served, batch = Classifier(options.bundle, options.device).pipeline.with_margin(0.0), BATCHES[options.device]
    sample, epsilon = draw_sample(served.bundle, options.images, options.count), served.spec.epsilon
    images, labels = np.ascontiguousarray(to_unit(sample.pixels)), sample.labels  # AutoAttack takes flat views.
    votes, board = Votes(served, images), Scoreboard(served, images, labels, epsilon)
    for _, attack in Attacker(votes, board, board.right, Effort.plan(votes.pipeline)).selector_attacks().values():
        attack()
    print(f"{len(labels)} images at radius {epsilon:.4g}: clean {board.right.mean():.1%}, ours {board.held.mean():.1%}")

    guide, order, held = Guide(votes), least_sure_first(served, images), board.right.copy()
    for attacks, most in (QUICK, None), (SLOW, options.slow):
        standing = order[held[order]][:most]
        for start in range(0, len(standing), batch):
            rows = standing[start : start + batch]
            held[rows] = withstand(served, guide, images[rows], labels[rows], attacks)
            print(
                f"{' and '.join(attacks)} on {start + len(rows)} of {len(standing)}: AutoAttack {held.mean():.1%}; "
                f"only it broke {(board.held & ~held).sum()}, only we {(held & ~board.held).sum()}",
                flush=True,
            )


if __name__ == "__main__":
    main()
