"""What a request may ask of a classifier, and what the operator lets it be told."""

from typing import Any, Literal

from colorfast.classifier import Answer, Classifier
from colorfast.service.engine.errors import ForbiddenError
from colorfast.service.settings import Reason, Settings

Withheld = Literal[Reason, "outside_references"]

_FLAGS: dict[Reason, list[Withheld]] = {"unfamiliar": ["unfamiliar", "outside_references"]}


class Policy:
    def __init__(self, settings: Settings) -> None:
        self.withhold = settings.withhold
        self._withheld_flags = [flag for reason in settings.withhold for flag in _FLAGS.get(reason, [reason])]
        self.allow_undefended = settings.allow_undefended and not settings.withhold

    def check(self, classifier: Classifier, defended: bool, radius: float) -> None:
        if not defended and not self.allow_undefended:
            raise ForbiddenError("this server gives defended answers only; leave out defended=false")
        if "uncertified" in self.withhold and radius < classifier.spec.epsilon:
            raise ForbiddenError(f"this server needs a certificate of at least epsilon={classifier.spec.epsilon:g}")

    def released(self, answer: Answer) -> dict[str, Any]:
        raised = {
            "suspicious": answer.suspicious,
            "unfamiliar": answer.unfamiliar,
            "outside_references": answer.outside_references,
            "uncertified": not answer.certified_epsilon,
        }
        reason = next((flag for flag in self._withheld_flags if raised[flag]), None)
        return answer.to_dict() | ({"label": None, "class_id": None, "withheld": reason} if reason else {})
