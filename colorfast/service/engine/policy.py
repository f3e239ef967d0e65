"""What a request may ask of a classifier, and what the operator lets it be told."""

from typing import Any, Literal

from colorfast.answers import Answer, Question
from colorfast.classifier import Classifier
from colorfast.service.engine.errors import ForbiddenError
from colorfast.service.settings import Reason, Settings

Withheld = Literal[Reason, "outside_references"]

_FLAGS: dict[Reason, list[Withheld]] = {"unfamiliar": ["unfamiliar", "outside_references"]}


class Policy:
    def __init__(self, settings: Settings) -> None:
        self.withhold = settings.withhold
        self._withheld_flags = [flag for reason in settings.withhold for flag in _FLAGS.get(reason, [reason])]
        self.allow_undefended = settings.allow_undefended and not settings.withhold
        self.needs_flags = settings.require_flags or bool(set(settings.withhold) - {"uncertified"})

    def check(self, classifier: Classifier, question: Question) -> None:
        if not question.defended and not self.allow_undefended:
            raise ForbiddenError("this server gives defended answers only; leave out defended=false")
        if question.explain and not self.allow_undefended:
            raise ForbiddenError("this server does not show the protected model's own answers; leave out explain=true")
        if not question.flags and self.needs_flags:
            raise ForbiddenError("this server checks every image for the flags; leave out flags=false")
        least = classifier.spec.epsilon
        if "uncertified" in self.withhold and isinstance(question.epsilon, float) and question.epsilon < least:
            raise ForbiddenError(f"this server needs a certificate of at least epsilon={least:g}")

    def released(self, answer: Answer, classifier: Classifier) -> dict[str, Any]:
        raised = {
            "suspicious": answer.suspicious,
            "unfamiliar": answer.unfamiliar,
            "outside_references": answer.outside_references,
            "uncertified": answer.certified_epsilon < classifier.spec.epsilon,
        }
        fields = answer.to_dict()
        if reason := next((flag for flag in self._withheld_flags if raised[flag]), None):
            fields |= dict.fromkeys(fields.keys() & {"label", "class_id", "top"}) | {"withheld": reason}
        return fields
