"""The audit's attacks beside the real AutoAttack (Croce and Hein, 2020), on a bundle's guide with no margin.

python -m benchmarks.autoattack BUNDLE --images DATA

Each gets the same images, and the served pipeline judges what both find.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from pyautoattack import AutoAttack

from colorfast import Classifier
from colorfast.arrays import to_unit
from colorfast.attacks.adaptive import Attacker
from colorfast.attacks.effort import Effort
from colorfast.attacks.scoreboard import Scoreboard, ball, defended_ids
from colorfast.attacks.votes import Votes
from colorfast.audit.sample import draw_sample

BATCHES = {"cpu": 20, "cuda": 200}


class Guide(torch.nn.Module):
    def __init__(self, votes: Votes) -> None:
        super().__init__()
        self.forward = lambda images: votes.pipeline.selector.graph(images)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--attacks", default="apgd-ce,apgd-t,fab-t,square", help="AutoAttack's, by default all four")
    parser.add_argument("--targets", type=int, default=9, help="classes that its targeted attacks aim at")
    parser.add_argument("--device", choices=list(BATCHES), default="cpu")
    options = parser.parse_args()
    served, batch = Classifier(options.bundle, options.device).pipeline.with_margin(0.0), BATCHES[options.device]
    sample, epsilon = draw_sample(served.bundle, options.images, options.count), served.spec.epsilon
    images, labels = np.ascontiguousarray(to_unit(sample.pixels)), sample.labels  # AutoAttack takes flat views.
    votes, board = Votes(served, images), Scoreboard(served, images, labels, epsilon)
    for _, attack in Attacker(votes, board, board.right, Effort.plan(votes.pipeline)).selector_attacks().values():
        attack()
    print(f"{len(labels)} images at radius {epsilon:.4g}: clean {board.right.mean():.1%}, ours {board.held.mean():.1%}")

    theirs = AutoAttack(Guide(votes), norm="Linf", eps=epsilon, version="standard", device=options.device, seed=0)
    theirs.attacks_to_run = options.attacks.split(",")
    theirs.apgd_targeted.n_target_classes = theirs.fab.n_target_classes = min(options.targets, len(served.classes) - 1)
    places, held = torch.tensor(np.searchsorted(served.classes, labels)), board.right.copy()
    for start in range(0, len(labels), batch):
        rows, done = slice(start, start + batch), slice(start + batch)
        found, _ = theirs.run_standard_evaluation(torch.tensor(images[rows]), places[rows], batch_size=batch)
        held[rows] &= defended_ids(served, found.cpu().numpy().clip(*ball(images[rows], epsilon))) == labels[rows]
        print(
            f"First {len(held[done])}: AutoAttack {held[done].mean():.1%}, ours {board.held[done].mean():.1%}; only it "
            f"broke {(board.held & ~held)[done].sum()}, only we {(held & ~board.held)[done].sum()}",
            flush=True,
        )


if __name__ == "__main__":
    main()
