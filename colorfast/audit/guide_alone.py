"""The bundle with no margin, where the shortlist is the guide's own choice and the protected model has no say."""

from dataclasses import replace
from typing import Any

import numpy as np

from colorfast.arrays import Bools, Floats, Ints, Pixels, to_unit
from colorfast.attacks.adaptive import Attacker
from colorfast.attacks.scoreboard import SELECTOR_VALUES, Scoreboard, chunks, defended_ids
from colorfast.audit.figures import percent


def guide_alone(
    attacker: Attacker, withstood: Bools, pixels: Pixels, labels: Ints, crafted: list[Floats], seed: int
) -> dict[str, Any]:
    """`withstood` are the images whose answer `attacker` could not change. They need not be attacked again."""
    main, found = attacker.board, []
    alone, count = main.served.with_margin(0.0), len(main.labels)
    for rows in chunks(np.arange(len(pixels)), pixels, SELECTOR_VALUES):
        selection = alone.selector.select(images := to_unit(pixels[rows]))
        found.append((alone.labels(images, selection), alone.certify(images, selection, main.epsilon)))
    class_ids, certified = map(np.concatenate, zip(*found, strict=True))
    clean = replace(main.clean, class_ids=class_ids[:count], certified=certified[:count])
    board = Scoreboard(alone, main.images, main.labels, main.epsilon, clean)
    for candidates in (attacker.closest.cpu().numpy(), *crafted):
        rows = np.arange(len(candidates))
        board.changed[rows] |= board.inside(rows, candidates) & (defended_ids(alone, candidates) != class_ids[rows])
    again = Attacker(attacker.votes, board, board.open_to_attack & ~board.changed & ~withstood, attacker.effort, seed)
    for _, attack in again.selector_attacks().values():
        attack()
    right = class_ids == labels
    return {"clean": percent(right), "certified": percent(right & certified), "worst_case": percent(board.held)}
