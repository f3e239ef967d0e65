"""Health, metrics, and what is being served."""

from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from colorfast.bundle.storage import Bundle
from colorfast.classifier import Classifier
from colorfast.service.engine import metrics
from colorfast.service.engine.audits import Audit
from colorfast.service.engine.errors import UnavailableError
from colorfast.service.http import schemas
from colorfast.service.http.incoming import engine_of

router = APIRouter(tags=["status"], responses=schemas.ERRORS)


def _check_alive(request: Request) -> None:
    if not engine_of(request).check_alive():
        raise UnavailableError("a worker thread has died; restart the server")


@router.get("/v2/health/live")
async def live(request: Request) -> dict[str, bool]:
    _check_alive(request)
    return {"live": True}


@router.get("/v2/health/ready")
async def ready(request: Request) -> dict[str, bool]:
    """The port opens only once every model is warmed up, and closes when draining starts."""
    _check_alive(request)
    return {"ready": True}


@router.get("/metrics", response_class=Response)
def prometheus_metrics() -> Response:
    return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)


@router.get("/models")
def models(request: Request) -> schemas.Models:
    """Each model with its audited figures."""
    engine = engine_of(request)
    generators = [entry.value for entry in engine.catalog.generators.values()]
    classifiers = [entry.value for entry in engine.catalog.classifiers.values()]
    return schemas.Models(
        classifiers=[_describe(classifier) for classifier in classifiers],
        generators=[schemas.ModelInfo(**_basics(generator.bundle, generator.shape)) for generator in generators],
        only=engine.settings.only,
        allow_undefended=engine.policy.allow_undefended,
        withhold=engine.settings.withhold,
    )


def _basics(bundle: Bundle, shape: tuple[int, ...]) -> dict[str, Any]:
    return {"name": bundle.name, "bundle": bundle.digest, "shape": shape, "audit": Audit(bundle).figures()}


def _describe(classifier: Classifier) -> schemas.ClassifierInfo:
    spec = classifier.spec
    return schemas.ClassifierInfo(
        **_basics(classifier.bundle, spec.preprocessing.shape),
        labels=[classifier.labels[output] for output in spec.classes],
        outputs=len(spec.labels),
        layers=[layer.name for layer in spec.layers],
        key=spec.key,
        threat=spec.threat,
        epsilon=spec.epsilon,
        certifies=spec.certifier != "none",
    )
