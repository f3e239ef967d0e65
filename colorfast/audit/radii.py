"""Accuracy against the attack's radius."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from colorfast.arrays import Bools
from colorfast.attacks.adaptive import Attacker
from colorfast.attacks.effort import Effort
from colorfast.attacks.scoreboard import Scoreboard, undefended_ids
from colorfast.attacks.transfer import craft, transfer_attacks
from colorfast.attacks.votes import Votes
from colorfast.audit.figures import percent

RADIUS_FACTORS = (0.25, 0.5, 0.75, 1.1, 1.25, 1.5, 2, 4)
LARGE_RADII = (0.5, 1.0)


def radii_around(epsilon: float, images: int) -> list[float]:
    # A handful of images cannot draw a fine curve, and a handful is what a costly model gets.
    near = [round(factor * epsilon, 6) for factor in RADIUS_FACTORS[:: 1 if images >= 10 else 3]]
    return sorted({epsilon, *LARGE_RADII, *(radius for radius in near if radius < LARGE_RADII[0])})


def attack_at_radii(
    votes: Votes, main: Scoreboard, effort: Effort, seed: int
) -> Iterator[tuple[dict[str, Any], Bools]]:
    """On the first few images: each point of the curve, and the certificates that broke there.

    What falls within the audit's radius is also marked on `main`.
    """
    served, count, brief = main.served, effort.few, effort.brief()
    images, labels, held = main.images[:count], main.labels[:count], main.right[:count]
    for radius in radii_around(main.epsilon, count):
        board = Scoreboard(served, images, labels, radius)
        crafted = craft(votes.pipeline, transfer_attacks(effort.model_steps)["BIM"], images, labels, radius, seed)
        found = board.submit(np.arange(len(images)), crafted)
        attacker = Attacker(votes, board, board.open_to_attack, brief, seed)
        attacker.on_selector()
        attacker.apgd_targeted(brief.rivals)
        attacker.jointly(1)
        if radius <= main.epsilon:
            main.changed[:count] |= board.changed
        # What fell within a smaller ball has fallen within this one.
        held = held & board.held & (main.held[:count] | (radius < main.epsilon))
        point = {
            "epsilon": radius,
            "certified": percent(board.right & board.clean.certified),
            "undefended": percent(undefended_ids(served, crafted, found) == labels),
            "transferred": percent(found.class_ids == labels),
            "this_radius_alone": percent(board.held),
            "worst_case": percent(held),
        }
        yield point, board.broken_certificates
