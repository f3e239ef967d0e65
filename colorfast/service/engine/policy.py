"""What a request may ask of a classifier, and what the operator lets it be told."""

from typing import Any

from colorfast.classifier import Answer, Classifier
from colorfast.service.engine.errors import ForbiddenError
from colorfast.service.settings import Settings


class Policy:
    def __init__(self, settings: Settings) -> None:
        self.withhold = settings.withhold
        self.allow_undefended = settings.allow_undefended and not settings.withhold

    def check(self, classifier: Classifier, defended: bool, radius: float) -> None:
        if not defended and not self.allow_undefended:
            raise ForbiddenError("this server gives defended answers only; leave out defended=false")
        if "uncertified" in self.withhold and radius < classifier.spec.epsilon:
            raise ForbiddenError(f"this server needs a certificate of at least epsilon={classifier.spec.epsilon:g}")

    def released(self, answer: Answer) -> dict[str, Any]:
        holds = {
            "suspicious": answer.suspicious,
            "unfamiliar": answer.unfamiliar or answer.outside_references,
            "uncertified": not answer.certified_epsilon,
        }
        reason = next((reason for reason in self.withhold if holds[reason]), None)
        return answer.to_dict() | ({"label": None, "class_id": None, "withheld": reason} if reason else {})
