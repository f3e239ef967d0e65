"""The models being served, and their reloading."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from colorfast.bundle.classifier_spec import ClassifierSpec
from colorfast.bundle.storage import Bundle, open_bundle
from colorfast.classifier import Classifier
from colorfast.errors import BundleError, NotFoundError
from colorfast.models.runtime import OnnxRuntime, Runtime
from colorfast.reconstruction import Mask, Reconstructor
from colorfast.reference_index.redis_cache import CachedStatistics, SharedCache
from colorfast.reference_index.statistics import CheckedRows
from colorfast.service.engine import metrics
from colorfast.service.engine.audits import Audit
from colorfast.service.engine.errors import UnavailableError
from colorfast.service.engine.watched import Watched, signature
from colorfast.service.settings import Settings
from colorfast.service.sources import SMALL_PIXELS, bundle_paths

log = logging.getLogger(__name__)

OPERATOR_BYTES = 256 * 2**20
"""Of prepared operators: in each generator's cache, and again in use by each caller."""


def _to_serve(bundles: list[Bundle], settings: Settings) -> list[Bundle]:
    if settings.only == "classify":
        bundles = [bundle for bundle in bundles if bundle.manifest.kind == "classifier"]
    needed = {"classify": "classifier", "reconstruct": "generator"}.get(settings.only or "")
    if needed and all(bundle.manifest.kind != needed for bundle in bundles):
        raise BundleError(f"--only {settings.only} needs a {needed} bundle, and none is named")
    names = [(bundle.manifest.kind, bundle.name) for bundle in bundles]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise BundleError(f"two {repeated[0][0]}s are named {repeated[0][1]}; build one with another --out")
    return bundles


class Catalog:
    """A model keeps the name that it had at the start, and the first of its kind is the default."""

    def __init__(self, settings: Settings, runtime: Runtime, shared: SharedCache | None) -> None:
        self._settings, self._runtime, self._shared = settings, runtime, shared
        self.classifiers: dict[str, Watched[Classifier]] = {}
        self.generators: dict[str, Watched[Reconstructor]] = {}
        self._audits: dict[str, Audit] = {}
        self._objections: dict[str, str] = {}
        paths = bundle_paths(settings)
        self._verified = {path: signature(path) for path in paths}
        for bundle in _to_serve([open_bundle(path) for path in paths], settings):
            if bundle.manifest.kind == "classifier":
                self.classifiers[bundle.name] = Watched(bundle.path, partial(self._load_classifier, bundle))
            else:
                self.generators[bundle.name] = Watched(bundle.path, partial(self._load_generator, bundle))

    def _load_classifier(self, first: Bundle) -> Classifier:
        bundle = self._reopened(first)
        self._audits[bundle.digest] = audit = Audit(bundle)
        if problem := audit.objection(self._settings.require_audit):
            raise BundleError(problem)
        runtime, (_, height, width) = self._runtime, bundle.spec(ClassifierSpec).preprocessing.shape
        if isinstance(runtime, OnnxRuntime) and height * width > SMALL_PIXELS:
            runtime = OnnxRuntime(self._settings.cores, spin=False)
        file, memory = CheckedRows(bundle), self._settings.cache_mib * 2**20
        classifier = Classifier(bundle, runtime, CachedStatistics(file, bundle.digest, self._shared, memory, _count))
        classifier.classify(np.zeros(classifier.spec.preprocessing.shape, np.float32))
        return classifier

    def _load_generator(self, first: Bundle) -> Reconstructor:
        reconstructor = Reconstructor(self._reopened(first), cache_bytes=OPERATOR_BYTES, threads=self._settings.cores)
        reconstructor.reconstruct([0.0], Mask(indices=np.zeros(1, np.int64)), shape=reconstructor.shape or (1, 8, 8))
        return reconstructor

    def _reopened(self, first: Bundle) -> Bundle:
        if signature(first.path) == self._verified.pop(first.path, False):  # Spares the start a second checksum.
            return first
        bundle = open_bundle(first.path, first.manifest.kind)
        return replace(bundle, manifest=bundle.manifest.model_copy(update={"name": first.name}))

    def classifier(self, name: str | None) -> Classifier:
        classifier = _find(self.classifiers, name, "classifier")
        if problem := self._objections.get(classifier.bundle.digest):
            raise UnavailableError(problem)
        return classifier

    def generator(self, name: str | None) -> Reconstructor:
        return _find(self.generators, name, "generator")

    def refresh(self) -> None:
        models: list[Watched[Any]] = [*self.classifiers.values(), *self.generators.values()]
        for model in models:
            model.refresh()
        # An audit may end after its bundle has gone into service.
        for digest in {classifier.value.bundle.digest for classifier in self.classifiers.values()}:
            if digest not in self._objections and (problem := self._audits[digest].objection()):
                self._objections[digest] = problem
                metrics.RELOADS.labels("failed").inc()
                log.error(problem)


def _count(tier: str, hits: int) -> None:
    metrics.CACHE_HITS.labels(tier).inc(hits)


def _find[Model: (Classifier, Reconstructor)](models: dict[str, Watched[Model]], name: str | None, kind: str) -> Model:
    if (found := next(iter(models.values()), None) if name is None else models.get(name)) is None:
        raise NotFoundError(f"this server has no such {kind}; it has: {', '.join(models) or 'none'}")
    return found.value
