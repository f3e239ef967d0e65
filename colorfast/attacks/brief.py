"""The audit's kinds of attack at a fraction of its effort: for a build's gate."""

from collections.abc import Callable
from functools import partial

import numpy as np

from colorfast.attacks.adaptive import Attacker
from colorfast.attacks.effort import Effort
from colorfast.attacks.scoreboard import Scoreboard
from colorfast.attacks.transfer import craft, transfer_attacks
from colorfast.attacks.votes import Votes
from colorfast.errors import UnsupportedOperatorError


def attack_briefly(votes: Votes, board: Scoreboard, effort: Effort) -> dict[str, str]:
    """Leaves its results on `board`. Returns, by name, why any attack could not run."""
    attacker, transfers = Attacker(votes, board, board.open_to_attack, effort), transfer_attacks(effort.model_steps)

    def transfer(name: str) -> None:
        # Where every reference decides, these rarely work, so a costly model's first images are enough to tell.
        count = effort.through_model if all(board.served.spec.proven) else None
        if len(rows := np.flatnonzero((attacker.targets & ~board.changed)[:count])):
            found = craft(votes.pipeline, transfers[name], board.images[rows], board.labels[rows], board.epsilon)
            board.submit(rows, found)

    attacks: dict[str, Callable[[], None]] = {name: attack for name, (_, attack) in attacker.all_attacks().items()}
    attacks |= {name: partial(transfer, name) for name, attack in transfers.items() if attack.bounded}
    not_run = {}
    for name, attack in attacks.items():
        try:
            attack()
        except UnsupportedOperatorError as error:
            not_run[name] = str(error)
    return not_run
