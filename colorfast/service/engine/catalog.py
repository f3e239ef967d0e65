"""The models being served, and their reloading."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from colorfast.bundle.classifier_spec import ClassifierSpec
from colorfast.bundle.storage import MANIFEST, Bundle, Kind, built_in_names, built_in_path, open_bundle
from colorfast.classifier import Classifier
from colorfast.errors import BundleError, NotFoundError
from colorfast.models.runtime import OnnxRuntime, Runtime
from colorfast.reconstruction import Mask, Reconstructor
from colorfast.reference_index.redis_cache import CachedStatistics, SharedCache
from colorfast.reference_index.statistics import StatisticsFile
from colorfast.service.engine import metrics
from colorfast.service.settings import Settings

log = logging.getLogger(__name__)

KINDS: tuple[Kind, ...] = ("classifier", "generator")
ONE_THREAD_PIXELS = 64 * 64
"""Every core already has a batch of its own, and sharing a small image's layers costs more than it gains."""

Value = TypeVar("Value")
Model = TypeVar("Model", Classifier, Reconstructor)


@dataclass
class Watched(Generic[Value]):
    """A value made from a file or a folder, and made again when that changes. A bad change leaves the old value."""

    path: Path
    load: Callable[[], Value]
    value: Value = field(init=False)

    def __post_init__(self) -> None:
        self._loaded = self._seen = self._signature()
        self.value = self.load()

    def _signature(self) -> object:
        try:
            files = [self.path] if self.path.is_file() else sorted(self.path.iterdir())
            return [(file.name, (stat := file.stat()).st_ino, stat.st_size, stat.st_ctime_ns) for file in files]
        except OSError:
            return None

    def refresh(self) -> None:
        """Acts on a change once it has held still from one call to the next."""
        previous, self._seen = self._seen, self._signature()
        if self._seen == self._loaded or self._seen != previous:
            return
        self._loaded = self._seen
        try:
            value = self.load()
        except Exception as error:
            metrics.RELOADS.labels("failed").inc()
            log.error("%s changed but cannot be used, so the earlier version stays: %s", self.path, error)
            return
        if self._signature() == self._loaded:  # Otherwise it was verified as one thing and read as another.
            self.value = value
            metrics.RELOADS.labels("ok").inc()
            log.info("Reloaded %s", self.path)


def bundles_to_serve(settings: Settings) -> list[Bundle]:
    """A built-in name stands for both the classifier and the generator of that name."""
    bundles = []
    for source in settings.bundles or dict.fromkeys(name for kind in KINDS for name in built_in_names(kind)):
        is_folder = settings.bundles and (Path(source) / MANIFEST).exists()
        kinds = [] if is_folder else [kind for kind in KINDS if source in built_in_names(kind)]
        bundles += [open_bundle(built_in_path(kind, source)) for kind in kinds] or [open_bundle(source)]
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
        for bundle in bundles_to_serve(settings):
            if bundle.manifest.kind == "classifier":
                self.classifiers[bundle.name] = Watched(bundle.path, partial(self._load_classifier, bundle))
            else:
                self.generators[bundle.name] = Watched(bundle.path, partial(_load_generator, bundle))

    def _load_classifier(self, first: Bundle) -> Classifier:
        bundle = _reopened(first)
        runtime, (_, height, width) = self._runtime, bundle.spec(ClassifierSpec).preprocessing.shape
        if isinstance(runtime, OnnxRuntime):
            small = height * width <= ONE_THREAD_PIXELS
            runtime = OnnxRuntime(1, runtime.threads) if small else OnnxRuntime(runtime.threads, spin=False)
        file, memory = StatisticsFile(bundle, private=True), self._settings.cache_mib * 2**20
        classifier = Classifier(bundle, runtime, CachedStatistics(file, bundle.digest, self._shared, memory, _count))
        classifier.classify(np.zeros(classifier.spec.preprocessing.shape, np.float32))
        return classifier

    def classifier(self, name: str | None) -> Classifier:
        return _find(self.classifiers, name, "classifier")

    def generator(self, name: str | None) -> Reconstructor:
        return _find(self.generators, name, "generator")

    def refresh(self) -> None:
        models: list[Watched[Any]] = [*self.classifiers.values(), *self.generators.values()]
        for model in models:
            model.refresh()


def _reopened(first: Bundle) -> Bundle:
    bundle = open_bundle(first.path, first.manifest.kind)
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"name": first.name}))


def _load_generator(first: Bundle) -> Reconstructor:
    reconstructor = Reconstructor(_reopened(first))
    reconstructor.reconstruct([0.0], Mask(indices=np.zeros(1, np.int64)))
    return reconstructor


def _count(tier: str, hits: int) -> None:
    metrics.CACHE_HITS.labels(tier).inc(hits)


def _find(models: dict[str, Watched[Model]], name: str | None, kind: str) -> Model:
    if (found := next(iter(models.values()), None) if name is None else models.get(name)) is None:
        raise NotFoundError(f"this server has no such {kind}; it has: {', '.join(models) or 'none'}")
    return found.value


def audited_figures(bundle: Bundle) -> dict[str, Any] | None:
    """The summary of the audit beside the bundle, if it is of this very bundle."""
    try:
        report = json.loads(bundle.audit_path.read_bytes())
        return dict(report["summary"]) if report["bundle"] == bundle.digest else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
