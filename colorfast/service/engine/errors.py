"""Refusals that only the server makes."""

from colorfast.errors import ColorfastError


class UnauthorisedError(ColorfastError):
    status = 401


class ForbiddenError(ColorfastError):
    status = 403


class SlowUploadError(ColorfastError):
    status = 408


class OverloadedError(ColorfastError):
    status = 429


class UnavailableError(ColorfastError):
    status = 503
