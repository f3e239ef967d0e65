"""The audit of a classifier bundle, section by section."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode
from tqdm import tqdm

from colorfast.arrays import Bools, Floats, Pixels, to_unit
from colorfast.attacks.adaptive import Attacker, attack_briefly
from colorfast.attacks.scoreboard import Trial, chunks, flagged, judge, undefended_ids
from colorfast.attacks.transfer import TransferAttack, craft, transfer_attacks
from colorfast.attacks.twin import Twin
from colorfast.attacks.votes import Votes
from colorfast.audit.baselines import BASELINES
from colorfast.audit.features import study_features
from colorfast.audit.figures import CONFIDENCE, lower_bound, percent
from colorfast.audit.options import AuditOptions, Effort
from colorfast.audit.sample import draw_sample
from colorfast.defense.pipeline import Defense, Verdicts
from colorfast.errors import UnsupportedOperatorError
from colorfast.images.datasets import open_dataset
from colorfast.images.labels import display_name
from colorfast.images.loading import load_pixels

Row = dict[str, Any]
Attacks = dict[str, tuple[str, Callable[[], None]]]
"""By name: the settings in words, and the attack."""

RADIUS_FACTORS = (0.25, 0.5, 0.75, 1.1, 1.25, 1.5, 2, 4)
LARGE_RADII = (0.5, 1.0)
_DIGIT_MODEL_FLOPS, _DIGIT_PIXELS = 80e6, 32 * 32


def _cost(twin: Twin) -> float:
    """One image's cost in multiples of a small digit model's, by arithmetic where it can be counted."""
    shape = twin.defense.spec.preprocessing.shape
    with FlopCounterMode(display=False) as counter:
        for part in (twin.undefended, twin.key):
            with suppress(UnsupportedOperatorError):
                part(torch.zeros(1, *shape, device=twin.device))
    return max(counter.get_total_flops() / _DIGIT_MODEL_FLOPS, shape[1] * shape[2] / _DIGIT_PIXELS)


class ClassifierAudit:
    def __init__(self, defense: Defense, images: Path, options: AuditOptions) -> None:
        self.defense, self.spec, self.data, self.options = defense, defense.spec, images, options
        self.epsilon = options.epsilon or self.spec.epsilon
        self.twin = Twin(defense)
        self.effort = effort = Effort.plan(_cost(self.twin), options)
        self.sample = draw_sample(defense.bundle, images, effort.samples, options.seed, options.labels)
        self.images, self.labels = to_unit(self.sample.pixels[: effort.attacked]), self.sample.labels[: effort.attacked]
        self.trial = Trial(defense, self.images, self.labels, self.epsilon)
        self.transfers = transfer_attacks(effort.steps, rounds=min(effort.steps // 16, 3) or 1)
        self.crafted: dict[str, Floats] = {}
        self.not_run: dict[str, str] = {}
        self.broken_at_other_radii = np.zeros(len(self.labels), bool)
        self._bar: tqdm[Any] = tqdm(disable=True)
        self._goal = 0.0

    def run(self) -> Row:
        sections: dict[str, tuple[int, Callable[[], Any]]] = {
            "flags": (5, self._flags),
            "transfer": (25, self._transfer),
            "adaptive": (35, self._adaptive),
            "evasion": (5, self._evasion),
            "guide_alone": (10, self._guide_alone),
            "radii": (15, self._radii),
            "baselines": (5, self._baselines),
            "features": (20 * self.options.features, self._features),
        }
        found = {}
        layout = "{l_bar}{bar}| {elapsed}{postfix}"
        with tqdm(desc="Auditing", total=sum(share for share, _ in sections.values()), bar_format=layout) as self._bar:
            for name, (share, section) in sections.items():
                self._goal = self._bar.n + share
                found[name] = section()
                self._bar.update(self._goal - self._bar.n)
        return self._overview(found) | found

    @contextmanager
    def _attempt(self, name: str, remaining: int = 1) -> Iterator[None]:
        """Shows the work in the progress bar, and records why it could not be done. `remaining` includes it."""
        self._bar.set_postfix_str(name)
        try:
            yield
        except UnsupportedOperatorError as error:
            self.not_run[name] = str(error)
        self._bar.update((self._goal - self._bar.n) // remaining)

    def _judge_pixels(self, defense: Defense, pixels: Pixels) -> Verdicts:
        parts = chunks(np.arange(len(pixels)), pixels)
        return Verdicts.join([defense.defend(to_unit(pixels[rows]), self.epsilon) for rows in parts])

    @cached_property
    def clean(self) -> Verdicts:
        return self._judge_pixels(self.defense, self.sample.pixels)

    @cached_property
    def votes(self) -> Votes:
        return Votes(self.twin, self.images)

    @cached_property
    def probes(self) -> Bools:
        """Certified images that are attacked to test their certificates, those with the least to spare first."""
        certified = self.trial.clean.certified
        roomy = judge(self.defense, self.images, 1.05 * self.epsilon).certified if certified.any() else certified
        return np.isin(np.arange(len(certified)), np.lexsort((roomy, ~certified))[: self.effort.few]) & certified

    def _attacker(self, trial: Trial, targets: Bools) -> Attacker:
        return Attacker(self.twin, self.votes, trial, targets, self.effort.steps, self.options.seed)

    @cached_property
    def attacker(self) -> Attacker:
        return self._attacker(self.trial, (self.trial.right & ~self.trial.clean.certified) | self.probes)

    def _craft(self, attack: TransferAttack, count: int, epsilon: float) -> Floats:
        return craft(self.twin, attack, self.images[:count], self.labels[:count], epsilon, self.options.seed)

    def _flags(self) -> Row:
        self._bar.set_postfix_str("clean images")
        clean, foreign = self.clean, None
        if self.options.foreign:
            dataset = open_dataset(self.options.foreign, "test")
            chosen = np.random.default_rng(self.options.seed).permutation(len(dataset))[: self.effort.samples]
            found = self._judge_pixels(self.defense, load_pixels(dataset, self.spec.preprocessing, chosen).pixels)
            foreign = {"images": len(found.unfamiliar), "unfamiliar": percent(found.unfamiliar)}
        return {
            "suspicious_false_alarms": percent(clean.suspicious),
            "unfamiliar_false_alarms": percent(clean.unfamiliar),
            "foreign": foreign,
        }

    def _transfer(self) -> Row:
        trial, rows, caught = self.trial, [], [np.zeros(0, bool)]
        for position, (name, attack) in enumerate(self.transfers.items()):
            with self._attempt(name, len(self.transfers) - position):
                images = self._craft(attack, self.effort.attacked if attack.bounded else self.effort.few, self.epsilon)
                self.crafted[name], own, labels = images, np.arange(len(images)), self.labels[: len(images)]
                found = trial.submit(own, images)
                fooled = (trial.clean.undefended_ids[own] == labels) & (found.undefended_ids != labels)
                change = np.linalg.norm((images - self.images[own]).reshape(len(own), -1), axis=1)
                caught += [found.suspicious[fooled]] * attack.bounded
                rows.append(
                    {
                        "name": name,
                        "settings": attack.settings,
                        "bounded": attack.bounded,
                        "images": len(own),
                        "inside_ball": int(trial.inside(own, images).sum()),
                        "median_l2": round(float(np.median(change[fooled])), 3) if fooled.any() else None,
                        "undefended": percent(found.undefended_ids == labels),
                        "defended": percent(found.class_ids == labels),
                        "fooled": int(fooled.sum()),
                        "suspicious": percent(found.suspicious[fooled]),
                    }
                )
        return {
            "attacks": rows,
            "worst_case": percent(trial.held) if rows else None,
            "worst_case_lower_bound": lower_bound(trial.held) if rows else None,
            "suspicious": percent(np.concatenate(caught)),
        }

    def _key_attacks(self, attacker: Attacker) -> Attacks:
        steps, queries, rivals = (
            self.effort.steps,
            self.effort.queries,
            min(self.effort.rivals, len(self.spec.classes) - 1),
        )
        return {
            "PGD on the key": (f"{steps} steps", attacker.on_key),
            "APGD-CE": (f"{steps} steps", attacker.apgd_cross_entropy),
            "APGD-T": (f"{rivals} × {steps} steps", partial(attacker.apgd_targeted, rivals)),
            "Square": (f"{queries} queries", partial(attacker.square, queries)),
        }

    def _adaptive(self) -> list[Row]:
        attacker, trial, steps = self.attacker, self.trial, self.effort.steps
        brief, rivals = max(steps // 5, 2), min(-(-self.effort.rivals // 2), len(self.spec.classes) - 1)
        attacks: Attacks = {
            # First, so that its gradients are checked before the other attacks have left it no image.
            "Through the whitening": (f"{brief} steps", partial(attacker.through_whitening, brief)),
            **self._key_attacks(attacker),
            "Key and model jointly": (f"{rivals} × {steps} steps", partial(attacker.jointly, rivals)),
        }
        rows = []
        for position, (name, (settings, attack)) in enumerate(attacks.items()):
            with self._attempt(name, len(attacks) - position):
                standing, attacker.not_finite = attacker.targets & ~trial.changed, 0
                attack()
                rows.append(
                    {
                        "name": name,
                        "settings": settings,
                        "images": int(standing.sum()),
                        "changed": int((standing & trial.changed).sum()),
                        "left": percent(trial.held),
                        "gradients_not_finite": attacker.not_finite,
                    }
                )
        return rows

    def _evasion(self) -> Row | None:
        trial = self.trial
        with self._attempt("Evading the flags"):
            self.attacker.add_targets(~trial.right)
            self.attacker.jointly(min(self.effort.rivals, 2), unflagged=True)
            return {
                "without_attack": percent(~trial.right & ~flagged(trial.clean)),
                "wrong_and_unflagged": percent(trial.slipped),
            }
        return None

    def _guide_alone(self) -> Row | None:
        """With no margin the shortlist is the guide's own choice, and the protected model has no say."""
        if self.spec.key != "guide":
            return None
        alone = copy.copy(self.defense)
        alone.spec = self.spec.model_copy(update={"margin": 0.0})
        with self._attempt("The guide alone"):
            clean = self._judge_pixels(alone, self.sample.pixels)
            right, trial = clean.class_ids == self.sample.labels, Trial(alone, self.images, self.labels, self.epsilon)
            for images in self.crafted.values():
                trial.submit(np.arange(len(images)), images)
            for _, attack in self._key_attacks(self._attacker(trial, trial.right & ~trial.clean.certified)).values():
                attack()
            return {
                "clean": percent(right),
                "certified": percent(right & clean.certified),
                "worst_case": percent(trial.held),
            }
        return None

    def _radii(self) -> Row:
        count = self.effort.few
        images, labels, clean = self.images[:count], self.labels[:count], self.trial.clean
        held, plain = self.trial.right[:count], clean.undefended_ids[:count] == labels
        rows = [
            {
                "epsilon": 0.0,
                "certified": None,
                "undefended": percent(plain),
                "transferred": percent(held),
                "worst_case": percent(held),
            }
        ]
        # A handful of images cannot draw a fine curve, and a handful is what a costly model gets.
        near = [round(factor * self.epsilon, 6) for factor in RADIUS_FACTORS[:: 1 if count >= 10 else 3]]
        radii = sorted({self.epsilon, *LARGE_RADII, *(radius for radius in near if radius < LARGE_RADII[0])})
        for position, radius in enumerate(radii):
            with self._attempt("Accuracy against radius", len(radii) - position):
                trial = Trial(self.defense, images, labels, radius)
                found = trial.submit(np.arange(len(images)), self._craft(self.transfers["BIM"], count, radius))
                # What fell within a smaller ball has fallen within this one.
                trial.changed |= ~held & trial.right
                attack_briefly(self.twin, self.votes, trial, trial.right & ~trial.clean.certified)
                if radius <= self.epsilon:
                    self.trial.changed[:count] |= trial.changed
                held = trial.held & self.trial.held[:count] if radius >= self.epsilon else trial.held
                self.broken_at_other_radii[:count] |= trial.broken_certificates
                rows.append(
                    {
                        "epsilon": radius,
                        "certified": percent(trial.right & trial.clean.certified),
                        "undefended": percent(found.undefended_ids == labels),
                        "transferred": percent(found.class_ids == labels),
                        "worst_case": percent(held),
                    }
                )
        return {"images": len(images), "points": rows}

    def _baselines(self) -> list[Row]:
        self._bar.set_postfix_str("baselines")
        inputs = {"Clean": self.images} | {
            name: self.crafted[name] for name in ("FGSM", "PGD", "MIM") if name in self.crafted
        }
        answers: dict[str, Callable[[Floats], Any]] = {
            name: partial(lambda change, images: undefended_ids(self.defense, change(images)), change)
            for name, change in BASELINES.items()
        }
        answers["This bundle"] = lambda images: judge(self.defense, images).class_ids
        return [
            {"name": name} | {attack: percent(answer(images) == self.labels) for attack, images in inputs.items()}
            for name, answer in answers.items()
        ]

    def _features(self) -> Row | None:
        if not self.options.features:
            return None
        with self._attempt("Features"):
            adversarial = self.crafted.get("PGD")
            if adversarial is None:
                raise UnsupportedOperatorError(self.not_run["PGD"])
            return study_features(self.twin, self.data, self.images, adversarial, self.labels, self.options)
        return None

    def _classes(self) -> list[Row]:
        clean, labels, rows = self.clean, self.sample.labels, []
        for output in sorted({*labels.tolist(), *self.spec.classes}):
            own, right = labels == output, clean.class_ids == output
            rows.append(
                {
                    "class_id": output,
                    "label": display_name(self.spec.labels[output]),
                    "has_references": output in self.spec.classes,
                    "images": int(own.sum()),
                    "undefended": percent(clean.undefended_ids[own] == output),
                    "clean": percent(right[own]),
                    "certified": percent((right & clean.certified)[own]),
                    "certified_but_wrong": int((own & ~right & clean.certified).sum()),
                    "attacked_images": int((self.labels == output).sum()),
                    "worst_case": percent(self.trial.held[self.labels == output]),
                }
            )
        return rows

    def _overview(self, found: Row) -> Row:
        clean, trial, labels = self.clean, self.trial, self.sample.labels
        right = clean.class_ids == labels
        inside = [row for row in found["transfer"]["attacks"] if row["bounded"]]
        return {
            "summary": {
                "broken_certificates": int((trial.broken_certificates | self.broken_at_other_radii).sum()),
                "epsilon": self.epsilon,
                "images": len(labels),
                "undefended": percent(clean.undefended_ids == labels),
                "clean": percent(right),
                "certified": percent(right & clean.certified),
                "certified_lower_bound": lower_bound(right & clean.certified),
                "certified_but_wrong": int((~right & clean.certified).sum()),
                "attacked_images": len(self.labels),
                "worst_case": percent(trial.held),
                "worst_case_lower_bound": lower_bound(trial.held),
                "attacks": [row["name"] for row in inside + found["adaptive"]],
                "not_run": list(self.not_run),
            },
            "confidence": CONFIDENCE,
            "defense": self.spec.model_dump(include={"key", "threat", "epsilon", "margin"})
            | {"layers": [layer.name for layer in self.spec.layers], "shape": list(self.spec.preprocessing.shape)},
            "data": {"seen_by_the_build": self.sample.seen, "unreadable": self.sample.unreadable},
            "effort": asdict(self.effort) | {"seed": self.options.seed},
            "attacked": {
                "clean": percent(trial.right),
                "certified": percent(trial.right & trial.clean.certified),
                "certified_answers": int(trial.clean.certified.sum()),
                "certificates_probed": int(self.probes.sum()),
            },
            "not_run": self.not_run,
            "classes": self._classes(),
        }
