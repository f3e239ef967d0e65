"""The audit of a classifier bundle, section by section."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from colorfast.arrays import Bools, Floats, Ints, Pixels, to_unit
from colorfast.attacks.adaptive import Attacker
from colorfast.attacks.effort import Effort
from colorfast.attacks.gradients import differentiable
from colorfast.attacks.scoreboard import Scoreboard, chunks, defended_ids, flagged, judge, undefended_ids
from colorfast.attacks.transfer import craft, transfer_attacks
from colorfast.attacks.votes import Votes
from colorfast.audit.baselines import BASELINES
from colorfast.audit.calibration import calibration
from colorfast.audit.changes import among_classes, changed_accuracy
from colorfast.audit.features import study_features
from colorfast.audit.figures import CONFIDENCE, lower_bound, percent
from colorfast.audit.guide_alone import guide_alone
from colorfast.audit.options import AuditOptions
from colorfast.audit.radii import attack_at_radii
from colorfast.audit.sample import draw_sample
from colorfast.defense.pipeline import Pipeline, Verdicts
from colorfast.errors import UnsupportedOperatorError
from colorfast.images.datasets import open_dataset
from colorfast.images.labels import display_name
from colorfast.images.loading import load_pixels

Row = dict[str, Any]


class ClassifierAudit:
    def __init__(self, served: Pipeline, images: Path, options: AuditOptions) -> None:
        self.served, self.spec, self.data, self.options = served, served.spec, images, options
        self.epsilon = options.epsilon or self.spec.epsilon
        given = options.model_dump(include=set(asdict(Effort())), exclude_none=True)
        self.effort = effort = Effort.plan(differentiable(served), **given)
        self.sample = draw_sample(served.bundle, images, effort.samples, options.seed, options.labels)
        self.images, self.labels = to_unit(self.sample.pixels[: effort.attacked]), self.sample.labels[: effort.attacked]
        self.votes = Votes(served, self.images)
        self.crafted: dict[str, Floats] = {}
        self.not_run: dict[str, str] = {}
        self.broken_at_other_radii = np.zeros(len(self.labels), bool)
        self._bar: tqdm[Any] = tqdm(disable=True)
        self._goal = 0.0

    def run(self) -> Row:
        sections: dict[str, tuple[int, Callable[[], Any]]] = {
            "flags": (5, self._flags),
            "calibration": (1, self._calibration),
            "changes": (5, self._changes),
            "transfer": (25, self._transfer),
            "adaptive": (35, self._adaptive),
            "evasion": (5, self._evasion),
            "guide_alone": (5, self._guide_alone),
            "radii": (15, self._radii),
            "baselines": (5, self._baselines),
            "features": (20 * self.options.features, self._features),
        }
        found = {}
        layout = "{l_bar}{bar}| {elapsed}{postfix}"
        with tqdm(desc="Auditing", total=sum(share for share, _ in sections.values()), bar_format=layout) as self._bar:
            for name, (share, section) in sections.items():
                self._goal = self._bar.n + share
                self._bar.set_postfix_str(name.replace("_", " "))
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

    def _parts(self, pixels: Pixels) -> Iterator[Floats]:
        return (to_unit(pixels[rows]) for rows in chunks(np.arange(len(pixels)), pixels))

    @cached_property
    def clean(self) -> Verdicts:
        return Verdicts.join([self.served.defend(part, self.epsilon) for part in self._parts(self.sample.pixels)])

    @cached_property
    def clean_logits(self) -> Floats:
        return np.concatenate([self.served.undefended(part) for part in self._parts(self.sample.pixels)])

    @cached_property
    def board(self) -> Scoreboard:
        return Scoreboard(self.served, self.images, self.labels, self.epsilon, self.clean.first(len(self.labels)))

    @cached_property
    def probes(self) -> Bools:
        """Certified images that are attacked to test their certificates, those with the least to spare first."""
        certified = self.board.clean.certified
        roomy = judge(self.served, self.images, 1.05 * self.epsilon).certified if certified.any() else certified
        return np.isin(np.arange(len(certified)), np.lexsort((roomy, ~certified))[: self.effort.few]) & certified

    @cached_property
    def attacker(self) -> Attacker:
        return Attacker(self.votes, self.board, self.board.open_to_attack | self.probes, self.effort, self.options.seed)

    def _flags(self) -> Row:
        clean, foreign = self.clean, None
        if self.options.foreign:
            dataset = open_dataset(self.options.foreign, "test")
            chosen = np.random.default_rng(self.options.seed).permutation(len(dataset))[: self.effort.samples]
            pixels = load_pixels(dataset, self.spec.preprocessing, chosen).pixels
            found = Verdicts.join([self.served.defend(part) for part in self._parts(pixels)])
            foreign = {"images": len(pixels), "unfamiliar": percent(found.unfamiliar)}
        return {
            "suspicious_false_alarms": percent(clean.suspicious),
            "unfamiliar_false_alarms": percent(clean.unfamiliar),
            "outside_references": percent(clean.outside_references),
            "withheld": {
                "uncertified": percent(~clean.certified),
                "suspicious": percent(clean.suspicious),
                "unfamiliar": percent(clean.unfamiliar | clean.outside_references),
            },
            "foreign": foreign,
        }

    def _calibration(self) -> Row | None:
        if not self.spec.scores:
            return None
        served, answers, pixels, parts = self.served, self.clean.class_ids, self.sample.pixels, []
        for rows in chunks(np.arange(len(answers)), pixels):
            parts.append(served.scores(served.selector.select(to_unit(pixels[rows])), answers[rows]))
        scores = np.concatenate(parts)[served.classes == answers[:, None]]
        return calibration(scores, answers == self.sample.labels)

    def _changes(self) -> Row:
        first = slice(max(self.effort.samples // 4, 100))
        labels = self.sample.labels[first]
        unchanged = {
            "name": "None",
            "undefended": percent(among_classes(self.served, self.clean_logits[first]) == labels),
            "defended": percent(self.clean.class_ids[first] == labels),
        }
        changed = changed_accuracy(self.served, to_unit(self.sample.pixels[first]), labels)
        return {"images": len(labels), "rows": [unchanged, *changed]}

    def _transfer(self) -> Row:
        board, effort, rows, caught = self.board, self.effort, [], [np.zeros(0, bool)]
        attacks = transfer_attacks(effort.model_steps, rounds=min(effort.model_steps // 16, 3) or 1)
        for position, (name, attack) in enumerate(attacks.items()):
            with self._attempt(name, len(attacks) - position):
                first = np.arange(len(self.labels))[: effort.through_model if attack.bounded else effort.few]
                clean, labels = self.images[first], self.labels[first]
                images = craft(self.votes.pipeline, attack, clean, labels, self.epsilon, self.options.seed)
                self.crafted[name], found = images, board.submit(first, images)
                undefended = undefended_ids(self.served, images, found)
                fooled = (self.clean_logits[first].argmax(1) == labels) & (undefended != labels)
                change = np.linalg.norm((images - clean).reshape(len(first), -1), axis=1)
                caught += [found.suspicious[fooled]] * attack.bounded
                rows.append(
                    {
                        "name": name,
                        "settings": attack.settings,
                        "bounded": attack.bounded,
                        "images": len(first),
                        "inside_ball": int(board.inside(first, images).sum()),
                        "median_l2": round(float(np.median(change[fooled])), 3) if fooled.any() else None,
                        "undefended": percent(undefended == labels),
                        "defended": percent(found.class_ids == labels),
                        "fooled": int(fooled.sum()),
                        "suspicious": percent(found.suspicious[fooled]),
                    }
                )
        held = board.held[: effort.through_model]
        return {
            "attacks": rows,
            "images": len(held),
            "worst_case": percent(held) if rows else None,
            "worst_case_lower_bound": lower_bound(held) if rows else None,
            "suspicious": percent(np.concatenate(caught)),
        }

    def _adaptive(self) -> list[Row]:
        attacker, board, rows = self.attacker, self.board, []
        attacks = attacker.all_attacks()
        for position, (name, (settings, attack)) in enumerate(attacks.items()):
            with self._attempt(name, len(attacks) - position):
                before, attacker.not_finite, attacker.tried[:] = board.changed.copy(), 0, False
                attack()
                rows.append(
                    {
                        "name": name,
                        "settings": settings,
                        "images": int(attacker.tried.sum()),
                        "changed": int((board.changed & ~before).sum()),
                        "left": percent(board.held),
                        "gradients_not_finite": attacker.not_finite,
                    }
                )
        return rows

    def _evasion(self) -> Row | None:
        board, first = self.board, slice(self.effort.through_model)
        with self._attempt("Evading the flags"):
            self.attacker.add_targets(~board.right)
            self.attacker.jointly(min(self.effort.rivals, 2), unflagged=True)
            return {
                "images": len(self.labels[first]),
                "without_attack": percent((~board.right & ~flagged(board.clean))[first]),
                "wrong_and_unflagged": percent(board.slipped[first]),
            }
        return None

    def _guide_alone(self) -> Row | None:
        if self.spec.selector == "guide":
            with self._attempt("The guide alone"):
                withstood, sample = self.attacker.targets & self.board.held, self.sample
                crafted = list(self.crafted.values())
                return guide_alone(self.attacker, withstood, sample.pixels, sample.labels, crafted, self.options.seed)
        return None

    def _radii(self) -> Row:
        first = slice(self.effort.few)
        labels, held = self.labels[first], percent(self.board.right[first])
        undefended = percent(self.clean_logits[: len(labels)].argmax(1) == labels)
        points: list[Row] = [
            {"epsilon": 0.0, "certified": None, "undefended": undefended}
            | dict.fromkeys(("transferred", "this_radius_alone", "worst_case"), held)
        ]
        with self._attempt("Accuracy against radius"):
            for point, broken in attack_at_radii(self.votes, self.board, self.effort, self.options.seed):
                points.append(point)
                self.broken_at_other_radii[first] |= broken
        return {"images": len(labels), "points": points}

    def _baselines(self) -> list[Row]:
        inputs = {"Clean": self.images[: self.effort.through_model]}
        inputs |= {name: self.crafted[name] for name in ("FGSM", "PGD", "MIM") if name in self.crafted}

        def row(name: str, answer: Callable[[Floats], Ints]) -> Row:
            found = {attack: percent(answer(images) == self.labels[: len(images)]) for attack, images in inputs.items()}
            return {"name": name} | found

        def filtered(name: str) -> Row:
            return row(name, lambda images: undefended_ids(self.served, BASELINES[name](images)))

        return [*map(filtered, BASELINES), row("This bundle", lambda images: defended_ids(self.served, images))]

    def _features(self) -> Row | None:
        if self.options.features:
            with self._attempt("Features"):
                if (attacked := self.crafted.get("PGD")) is None:
                    raise UnsupportedOperatorError(self.not_run["PGD"])
                images, labels = self.images[: len(attacked)], self.labels[: len(attacked)]
                return study_features(self.served, self.data, images, attacked, labels, self.options)
        return None

    def _classes(self) -> list[Row]:
        clean, labels, rows = self.clean, self.sample.labels, []
        for output in sorted({*labels.tolist(), *self.spec.classes}):
            members, right = labels == output, clean.class_ids == output
            rows.append(
                {
                    "class_id": output,
                    "label": display_name(self.spec.labels[output]),
                    "has_references": output in self.spec.classes,
                    "images": int(members.sum()),
                    "undefended": percent(self.clean_logits[members].argmax(1) == output),
                    "clean": percent(right[members]),
                    "certified": percent((right & clean.certified)[members]),
                    "certified_but_wrong": int((members & ~right & clean.certified).sum()),
                    "attacked_images": int((self.labels == output).sum()),
                    "worst_case": percent(self.board.held[self.labels == output]),
                }
            )
        return rows

    def _overview(self, found: Row) -> Row:
        clean, board, labels, transfer = self.clean, self.board, self.sample.labels, found["transfer"]
        right = clean.class_ids == labels
        transferred = {
            "transferred": transfer["worst_case"],
            "transferred_lower_bound": transfer["worst_case_lower_bound"],
            "transferred_images": transfer["images"],
        }
        summary = {
            "broken_certificates": int((board.broken_certificates | self.broken_at_other_radii).sum()),
            "epsilon": self.epsilon,
            "images": len(labels),
            "undefended": percent(self.clean_logits.argmax(1) == labels),
            "undefended_same_classes": percent(among_classes(self.served, self.clean_logits) == labels),
            "clean": percent(right),
            "certified": percent(right & clean.certified),
            "certified_lower_bound": lower_bound(right & clean.certified),
            "certified_but_wrong": int((~right & clean.certified).sum()),
            "calibration_error": found["calibration"] and found["calibration"]["error"],
            "attacked_images": len(self.labels),
            "worst_case": percent(board.held),
            "worst_case_lower_bound": lower_bound(board.held),
            "attacks": [row["name"] for row in transfer["attacks"] + found["adaptive"] if row.get("bounded", True)],
            "not_run": list(self.not_run),
        }
        return {
            "summary": transferred | summary if self.spec.threat == "transfer" else summary,
            "confidence": CONFIDENCE,
            "defense": self.spec.model_dump(include={"key", "threat", "epsilon", "margin"})
            | {"layers": [layer.name for layer in self.spec.layers], "shape": list(self.spec.preprocessing.shape)},
            "data": {"seen_by_the_build": self.sample.seen, "unreadable": self.sample.unreadable},
            "effort": asdict(self.effort) | {"seed": self.options.seed},
            "attacked": {
                "clean": percent(board.right),
                "uncontested": percent(board.held & ~self.attacker.contested),
                "certified": percent(board.right & board.clean.certified),
                "certified_answers": int(board.clean.certified.sum()),
                "certificates_probed": int(self.probes.sum()),
            },
            "not_run": self.not_run,
            "classes": self._classes(),
        }
