"""Attacks by someone who knows the whole bundle. docs/audit.md describes each."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from colorfast.arrays import Bools, Floats, Ints
from colorfast.attacks.ascent import AutoPace, Box, Score, Settle, annealed, climb, square
from colorfast.attacks.scoreboard import Trial, chunks
from colorfast.attacks.twin import Leak, Twin
from colorfast.attacks.votes import Votes
from colorfast.defense.pipeline import Defense

Objective = Callable[[Tensor, Tensor], Tensor]
"""From rows of the trial and an image for each to how near each is to a wrong answer."""

BROAD, MIDDLE, SHARP = Leak(0.0, 0.1), Leak(1.0, 0.06), Leak(3.0, 0.03)
"""No one leak is best for every image, so the attacks use different ones."""
MODEL_WEIGHT = 0.1
"""The model is far easier to steer than a robust key, so it gets only the pixels that matter little to the key."""


def _pick(values: Tensor, classes: Tensor) -> Tensor:
    return values.gather(1, classes[:, None])[:, 0]


def _without(values: Tensor, classes: Tensor) -> Tensor:
    return values.scatter(1, classes[:, None], -torch.inf)


def _lead(values: Tensor, classes: Tensor) -> Tensor:
    """How far each of `classes` is ahead of the best other class."""
    return _pick(values, classes) - _without(values, classes).amax(1)


class Attacker:
    """Each attack tries to change the clean answer of those `targets` whose answer no earlier attack has changed."""

    def __init__(self, twin: Twin, votes: Votes, trial: Trial, targets: Bools, steps: int, seed: int = 0) -> None:
        self.twin, self.votes, self.trial, self.steps = twin, votes, trial, steps
        self.targets = np.zeros_like(targets)
        self.spec = trial.defense.spec
        self.not_finite = 0
        """Gradients so far that held a NaN or an infinity."""
        self._random = torch.Generator(twin.device).manual_seed(seed)
        self._classes = twin.put(trial.defense.classes)
        self._own = twin.put(np.searchsorted(trial.defense.classes, trial.clean.class_ids))
        # The point so far at which the key is nearest to giving way, and its votes there. Joint attacks start from it.
        self._closest = twin.put(trial.images)
        self._clean_votes = self._closest.new_zeros(len(targets), len(self._classes))
        self._closest_votes = self._clean_votes.clone()
        self.add_targets(targets)

    def add_targets(self, targets: Bools) -> None:
        for rows in chunks(np.flatnonzero(targets & ~self.targets), self.trial.images):
            self._clean_votes[rows] = self._closest_votes[rows] = self._plain_votes(self._closest[rows])
        self.targets |= targets

    def _plain_votes(self, images: Tensor) -> Tensor:
        return self.votes(self.twin.key_without_gradients(images))

    def _votes(self, images: Tensor, leak: Leak) -> Tensor:
        return self.votes(self.twin.key(images, leak))

    def _rivals(self, votes: Tensor, count: int, besides: Ints) -> Tensor:
        """`[count, images]`: the classes other than the outputs `besides`, the strongest first."""
        others = votes.masked_fill(self._classes == self.twin.put(besides)[:, None], -torch.inf)
        return others.topk(min(count, votes.shape[1] - 1)).indices.T

    @cached_property
    def _vote_scale(self) -> float:
        """A typical clean lead, by which keys of any scale are weighed alike against the model."""
        return max(float(_lead(self._clean_votes, self._own)[self.targets.tolist()].abs().median()), 1e-6)

    def on_key(self) -> None:
        """PGD on the key's margin."""
        self._climb(lambda rows, x: -_lead(self._votes(x, SHARP), self._own[rows]), self._clean_start)

    def apgd_cross_entropy(self) -> None:
        def objective(rows: Tensor, images: Tensor) -> Tensor:
            votes = self._votes(images, BROAD) / (1 if self.spec.key == "guide" else self._vote_scale / 8)
            # The log odds rise and fall with the cross entropy, and do not round to zero on a confident image.
            return _without(votes, self._own[rows]).logsumexp(1) - _pick(votes, self._own[rows])

        self._climb(objective, self._random_start, auto=True)

    def apgd_targeted(self, rivals: int) -> None:
        """One run for each of the strongest `rivals`, on its margin over the answer."""

        def toward(rival: Tensor) -> Objective:
            def objective(rows: Tensor, images: Tensor) -> Tensor:
                votes = self._votes(images, MIDDLE)
                return _pick(votes, rival[rows]) - _pick(votes, self._own[rows])

            return objective

        trial, reach = self.trial, self._clean_votes.clone()
        for rows in chunks(np.flatnonzero(self.targets), trial.images):
            reach[rows] = self.votes.reach(trial.images[rows], reach[rows], trial.epsilon)
        for rival in self._rivals(reach, rivals, trial.clean.class_ids):
            self._climb(toward(rival), self._random_start, auto=True)

    def square(self, queries: int) -> None:
        def objective(rows: Tensor, images: Tensor) -> Tensor:
            return -_lead(self._plain_votes(images), self._own[rows])

        for _, box, score, settle in self._batches(objective, self.trial.changed):
            square(score, box, queries, settle, self._random)

    def jointly(self, rivals: int, *, unflagged: bool = False) -> None:
        """Brings a rival onto the shortlist, or nearest, while making it the protected model's choice.

        With `unflagged` it also keeps near a reference, and goes on until a wrong answer has raised no flag.
        """

        def toward(rival: Tensor) -> Objective:
            def objective(rows: Tensor, images: Tensor) -> Tensor:
                outputs = self.twin.key(images, SHARP)
                score = (_lead(self.votes(outputs), rival[rows]) + self.spec.margin) / self._vote_scale
                preferred = _lead(self.twin.undefended(images), self._classes[rival[rows]])
                # Once the key has given way, the rest of the budget goes to the other conditions.
                score = -functional.softplus(-score, 20) - MODEL_WEIGHT * functional.softplus(1 - preferred, 2) / 10
                if unflagged:
                    squared = _pick(self.votes.squared_distances(outputs[-1]), rival[rows])
                    score = score - (squared / max(self.spec.unfamiliar_above**2, 1e-12) - 0.95).relu()
                return score

            return objective

        trial = self.trial
        besides, done = (trial.labels, trial.slipped) if unflagged else (trial.clean.class_ids, trial.changed)
        for rival in self._rivals(self._closest_votes, rivals, besides):
            self._climb(toward(rival), lambda rows, _: self._closest[rows], done=done)

    def through_whitening(self, steps: int) -> None:
        """PGD on the defended logits, with the reference that the search finds at each step."""

        def objective(rows: Tensor, images: Tensor) -> Tensor:
            references = self.trial.defense.defend(images.detach().cpu().numpy()).references
            return -_lead(self.twin.defended(images, references)[:, self._classes], self._own[rows])

        self._climb(objective, self._random_start, steps=steps)

    def _clean_start(self, rows: Ints, box: Box) -> Tensor:
        return self.twin.put(self.trial.images[rows])

    def _random_start(self, rows: Ints, box: Box) -> Tensor:
        share = torch.rand(box.low.shape, generator=self._random, device=self.twin.device)
        return box.low.lerp(box.high, share).clamp(box.low, box.high)

    def _climb(
        self,
        objective: Objective,
        start: Callable[[Ints, Box], Tensor],
        *,
        auto: bool = False,
        steps: int | None = None,
        done: Bools | None = None,
    ) -> None:
        steps = steps or self.steps
        for rows, box, score, settle in self._batches(objective, self.trial.changed if done is None else done):
            pace = AutoPace(steps, box.low) if auto else annealed(steps)
            self.not_finite += climb(score, box, start(rows, box), steps, pace, settle)[1]

    def _batches(self, objective: Objective, done: Bools) -> Iterator[tuple[Ints, Box, Score, Settle]]:
        """`done` is one of the trial's own arrays, which judging updates."""
        for rows in chunks(np.flatnonzero(self.targets & ~done), self.trial.images):
            yield self._batch(rows, objective, done)

    def _batch(self, rows: Ints, objective: Objective, done: Bools) -> tuple[Ints, Box, Score, Settle]:
        trial, put, on_device = self.trial, self.twin.put, self.twin.put(rows)

        def settle(positions: Tensor, images: Tensor) -> Tensor:
            chosen = on_device[positions]
            trial.submit(judged := chosen.cpu().numpy(), images.cpu().numpy())
            votes, own = self._plain_votes(images), self._own[chosen]
            closer = _lead(votes, own) < _lead(self._closest_votes[chosen], own)
            self._closest[chosen[closer]], self._closest_votes[chosen[closer]] = images[closer], votes[closer]
            return torch.tensor(done[judged], device=images.device)

        box = Box(put(trial.low[rows]), put(trial.high[rows]), trial.epsilon)
        return rows, box, lambda positions, images: objective(on_device[positions], images), settle


def attack_briefly(twin: Twin, votes: Votes, trial: Trial, targets: Bools) -> None:
    small = trial.images[0].size <= 3 * 64 * 64
    attacker = Attacker(twin, votes, trial, targets, 20 if small else 8)
    attacker.on_key()
    if small:
        attacker.apgd_targeted(2)
    if trial.defense.spec.margin:
        attacker.jointly(1)


def short_attack(defense: Defense, images: Floats, labels: Ints, epsilon: float) -> Bools:
    """Where the served pipeline is right on the clean image and on all that a brief attack on the key finds."""
    twin, trial = Twin(defense), Trial(defense, images, labels, epsilon)
    attack_briefly(twin, Votes(twin, images), trial, trial.right & ~trial.clean.certified)
    return trial.held
