"""Attacks by someone who knows the whole bundle. docs/audit.md describes each."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from colorfast.arrays import Bools, Floats, Ints
from colorfast.attacks.ascent import AutoPace, Box, Score, Settle, annealed, climb, square
from colorfast.attacks.effort import Effort
from colorfast.attacks.gradients import Leak
from colorfast.attacks.objectives import lead, pick, without
from colorfast.attacks.scoreboard import MODEL_VALUES, SELECTOR_VALUES, Scoreboard, ball, chunks
from colorfast.attacks.votes import Votes

Objective = Callable[[Tensor, Tensor], Tensor]
"""From rows of the scoreboard and an image for each to how near each is to a wrong answer."""
Attacks = dict[str, tuple[str, Callable[[], None]]]
"""By name: the settings in words, and the attack."""

BROAD, MIDDLE, SHARP = Leak(0.0, 0.1), Leak(1.0, 0.06), Leak(3.0, 0.03)
"""No one leak is best for every image, so the attacks use different ones."""
MODEL_WEIGHT = 0.1
"""The model is far easier to steer than a robust selector, so it gets only the pixels that matter little to that."""


class Attacker:
    """Each attack tries to change the clean answer of those `targets` whose answer no earlier attack has changed."""

    def __init__(self, votes: Votes, board: Scoreboard, targets: Bools, effort: Effort, seed: int = 0) -> None:
        self.votes, self.board, self.effort = votes, board, effort
        self.targets = np.zeros_like(targets)
        self.tried = np.zeros_like(targets)
        """The images that an attack has worked on."""
        self.not_finite = 0
        """Gradients so far that held a NaN or an infinity."""
        self._spec, self._pipeline = board.served.spec, votes.pipeline
        self._put: Callable[[Floats | Ints], Tensor] = votes.pipeline.runtime.put
        self._random = torch.Generator(board.served.runtime.device).manual_seed(seed)
        self._classes = self._put(board.served.classes)
        self._certified = torch.tensor(board.clean.certified, device=self._classes.device)
        self._answers = self._put(np.searchsorted(board.served.classes, board.clean.class_ids))
        # The point so far at which the selector is nearest to giving way, and its votes there.
        self.closest = self._put(board.images)
        self._clean_votes = self.closest.new_zeros(len(targets), len(self._classes))
        self.closest_votes = self._clean_votes.clone()
        self.add_targets(targets)

    def add_targets(self, targets: Bools) -> None:
        for rows in chunks(np.flatnonzero(targets & ~self.targets), self.board.images, SELECTOR_VALUES):
            self._clean_votes[rows] = self.closest_votes[rows] = self.votes.as_served(self.closest[rows])
        self.targets |= targets

    def selector_attacks(self) -> Attacks:
        steps, queries, rivals = self.effort.steps, self.effort.queries, min(self.effort.rivals, len(self._classes) - 1)
        return {
            "PGD on the key": (f"{steps} steps", self.on_selector),
            "APGD-CE": (f"{steps} steps", self.apgd_cross_entropy),
            "APGD-T": (f"{rivals} × {steps} steps", partial(self.apgd_targeted, rivals)),
            "Square": (f"{queries} queries", partial(self.square, queries)),
        }

    def all_attacks(self) -> Attacks:
        """In the order in which they are meant to run."""
        steps, rivals = self.effort.model_steps, min(-(-self.effort.rivals // 2), len(self._classes) - 1)
        return {
            # First, so that its gradients are checked before the other attacks have left it no image.
            "Through the whitening": (f"{self._whitening_steps} steps", self.through_whitening),
            **self.selector_attacks(),
            "Key and model jointly": (f"{rivals} × {steps} steps", partial(self.jointly, rivals)),
        }

    @property
    def contested(self) -> Bools:
        """The targets for which an attack has brought a rival within the margin, and so given the model a say."""
        return np.asarray(self.targets & (lead(self.closest_votes, self._answers) <= self._spec.margin).cpu().numpy())

    def _rivals(self, votes: Tensor, count: int, besides: Ints) -> Tensor:
        """`[count, images]`: the classes other than the outputs `besides`, the strongest first."""
        others = votes.masked_fill(self._classes == self._put(besides)[:, None], -torch.inf)
        return others.topk(min(count, votes.shape[1] - 1)).indices.T

    @cached_property
    def _vote_scale(self) -> float:
        """A typical clean lead, by which votes of any scale are weighed alike against the model."""
        return max(float(lead(self._clean_votes, self._answers)[self.targets.tolist()].abs().median()), 1e-6)

    def on_selector(self) -> None:
        """PGD on the answer's lead in the votes."""

        def objective(rows: Tensor, images: Tensor) -> Tensor:
            return -lead(self.votes.with_gradients(images, SHARP)[0], self._answers[rows])

        self._climb(objective, lambda rows, _: self._put(self.board.images[rows]), self._standing)

    def apgd_cross_entropy(self) -> None:
        def objective(rows: Tensor, images: Tensor) -> Tensor:
            votes = self.votes.with_gradients(images, BROAD)[0] / (self._vote_scale / 3)
            # The log odds rise and fall with the cross entropy, and do not round to zero on a confident image.
            return without(votes, self._answers[rows]).logsumexp(1) - pick(votes, self._answers[rows])

        self._climb(objective, self._random_start, self._standing, auto=True)

    def apgd_targeted(self, rivals: int) -> None:
        """One run for each of the strongest `rivals`, on its lead over the answer."""

        def objective(rival: Tensor, rows: Tensor, images: Tensor) -> Tensor:
            votes = self.votes.with_gradients(images, MIDDLE)[0]
            return pick(votes, rival[rows]) - pick(votes, self._answers[rows])

        board, reach = self.board, self._clean_votes.clone()
        for rows in chunks(np.flatnonzero(self.targets), board.images):
            reach[rows] = self.votes.reach(board.images[rows], reach[rows], board.epsilon)
        for rival in self._rivals(reach, rivals, board.clean.class_ids):
            self._climb(partial(objective, rival), self._random_start, self._standing, auto=True)

    def square(self, queries: int) -> None:
        def objective(rows: Tensor, images: Tensor) -> Tensor:
            return -lead(self.votes.as_served(images), self._answers[rows])

        for _, box, score, settle in self._batches(objective, self._standing, self.board.changed, False):
            square(score, box, queries, settle, self._random)

    def jointly(self, rivals: int, *, unflagged: bool = False) -> None:
        """Brings a rival onto the shortlist, or nearest, while making it the protected model's choice.

        With `unflagged` it also keeps near a reference, adds no grain, and goes on until a wrong answer has no flag.
        """

        def allowed(rows: Tensor | Ints, images: Tensor) -> Tensor:
            return _without_grain(images, clean[rows]) if unflagged and self._spec.usual_grain else images

        def start(rows: Ints, box: Box) -> Tensor:
            return allowed(rows, self.closest[rows]).clamp(box.low, box.high)

        def objective(rival: Tensor, rows: Tensor, images: Tensor) -> Tensor:
            images = allowed(rows, images)
            votes, embeddings = self.votes.with_gradients(images, SHARP)
            score = (lead(votes, rival[rows]) + self._spec.margin) / self._vote_scale
            preferred = lead(self._pipeline.logits(images), self._classes[rival[rows]])
            # Once the selector has given way, the rest of the budget goes to the other conditions.
            score = -functional.softplus(-score, 20) - MODEL_WEIGHT * functional.softplus(1 - preferred, 2) / 10
            if unflagged:
                squared = pick(self.votes.squared_distances(embeddings), rival[rows])
                score = score - (squared / max(self._spec.unfamiliar_above**2, 1e-12) - 0.95).relu()
            return score

        board, first, clean = self.board, self._first(self.effort.through_model), self._put(self.board.images)
        besides, done = (board.labels, board.slipped) if unflagged else (board.clean.class_ids, board.changed)
        chosen = (self.contested | ~board.right) & first if unflagged else self.contested
        # The model has no say on the other images, unless their references are unproven or it is cheap to make sure.
        chosen = self.targets & (chosen | (first & (first.all() or not all(self._spec.proven))))
        for rival in self._rivals(self.closest_votes, rivals, besides):
            steps = self.effort.model_steps
            self._climb(partial(objective, rival), start, chosen & ~done, steps, done)

    @property
    def _whitening_steps(self) -> int:
        return max(self.effort.model_steps // (5 if all(self._spec.proven) else 1), 2)

    def through_whitening(self) -> None:
        """PGD on the defended logits, with the reference that the search finds at each step."""
        served, pipeline = self.board.served, self._pipeline

        def objective(rows: Tensor, images: Tensor) -> Tensor:
            (features,) = pipeline.front(images)
            plain, known = (pipeline.runtime.numpy(tensor) for tensor in (images, features))
            logits = pipeline.rest(features, served.defend(plain, features=known).references)
            return -lead(logits[:, self._classes], self._answers[rows])

        # Where every reference is proven to give its class, this only tests that proof.
        chosen = self._first(self.effort.through_model) | (not all(self._spec.proven))
        self._climb(objective, self._random_start, self._standing & chosen, self._whitening_steps)

    @property
    def _standing(self) -> Bools:
        return self.targets & ~self.board.changed

    def _first(self, count: int) -> Bools:
        return np.arange(len(self.targets)) < count

    def _random_start(self, rows: Ints, box: Box) -> Tensor:
        share = torch.rand(box.low.shape, generator=self._random, device=box.low.device)
        return box.low.lerp(box.high, share).clamp(box.low, box.high)

    def _climb(
        self,
        objective: Objective,
        start: Callable[[Ints, Box], Tensor],
        chosen: Bools,
        model_steps: int | None = None,
        done: Bools | None = None,
        *,
        auto: bool = False,
    ) -> None:
        """`model_steps` are for an objective that runs the protected model."""
        steps = model_steps or self.effort.steps
        done = self.board.changed if done is None else done
        for rows, box, score, settle in self._batches(objective, chosen, done, bool(model_steps)):
            pace = AutoPace(steps, box.low) if auto else annealed(steps)
            self.not_finite += climb(score, box, start(rows, box), steps, pace, settle)[1]

    def _batches(
        self, objective: Objective, chosen: Bools, done: Bools, through_model: bool
    ) -> Iterator[tuple[Ints, Box, Score, Settle]]:
        """`done` is one of the scoreboard's own arrays, which judging updates."""

        def score(rows: Tensor, positions: Tensor, images: Tensor) -> Tensor:
            return objective(rows[positions], images)

        self.tried |= chosen
        for rows in chunks(
            np.flatnonzero(chosen), self.board.images, MODEL_VALUES if through_model else SELECTOR_VALUES
        ):
            low, high = map(self._put, ball(self.board.images[rows], self.board.epsilon))
            box, on_device = Box(low, high, self.board.epsilon), self._put(rows)
            yield rows, box, partial(score, on_device), partial(self._settle, on_device, done, through_model)

    def _settle(self, rows: Tensor, done: Bools, every_point: bool, positions: Tensor, images: Tensor) -> Tensor:
        chosen = rows[positions]
        votes, answers = self.votes.as_served(images), self._answers[chosen]
        closer = lead(votes, answers) < lead(self.closest_votes[chosen], answers)
        self.closest[chosen[closer]], self.closest_votes[chosen[closer]] = images[closer], votes[closer]
        # A proven reference's label is the shortlist's, so a point that is no nearer to changing that is not judged.
        judged = closer | (every_point or not all(self._spec.proven)) | self._certified[chosen]
        if judged.any():
            self.board.submit_hopeful(chosen[judged].cpu().numpy(), images[judged].cpu().numpy())
        return torch.tensor(done[chosen.cpu().numpy()], device=images.device)


def _without_grain(images: Tensor, clean: Tensor) -> Tensor:
    """With the same change to both of each pair of rows, which `flags.grain` cannot see. So is its gradient."""
    change = functional.avg_pool2d(images - clean, (2, 1), ceil_mode=True)
    return clean + change.repeat_interleave(2, 2)[:, :, : images.shape[2]]
