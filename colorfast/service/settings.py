"""The server's options. Each is also a `COLORFAST_*` variable; docs/operating.md lists them."""

import ipaddress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from colorfast.errors import InvalidInputError
from colorfast.models.device import Device
from colorfast.models.runtime import usable_cores

Reason = Literal["suspicious", "unfamiliar", "uncertified"]


def _comma_separated(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="COLORFAST_", env_ignore_empty=True, frozen=True)

    bundles: Annotated[list[str], NoDecode, BeforeValidator(_comma_separated)] = []
    require_bundles: bool = False
    require_audit: bool = False
    only: Literal["classify", "reconstruct"] | None = None
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    grpc_port: int | None = Field(None, ge=1, le=65535)
    device: Device = "auto"
    workers: int = Field(1, ge=1)
    """Where it is not given, `sizing.with_workers` chooses."""
    threads: int | None = Field(None, ge=1)

    redis: SecretStr | None = None
    cache_mib: int = Field(64, ge=0)

    api_keys: SecretStr | None = None
    api_keys_file: Path | None = None
    allow_anonymous: bool = False
    allow_undefended: bool = True
    withhold: Annotated[list[Reason], NoDecode, BeforeValidator(_comma_separated)] = []
    require_flags: bool = False
    web_page: bool = True

    queue_size: int = Field(1024, ge=1)
    upload_mib: int = Field(256, ge=1)
    timeout: float = Field(30.0, gt=0, le=3600)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @property
    def has_api_keys(self) -> bool:
        return bool(self.api_keys or self.api_keys_file)

    @property
    def cores(self) -> int:
        """Each worker's own."""
        return self.threads or max(usable_cores() // self.workers, 1)

    @property
    def reachable_cores(self) -> int:
        """With those that it borrows from the other workers, for a lone image or a backlog."""
        return self.threads or usable_cores()

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if not (is_loopback(self.host) or self.has_api_keys or self.allow_anonymous):
            raise InvalidInputError(
                f"{self.host} can be reached from other machines, so it needs an API key: set COLORFAST_API_KEYS to "
                "NAME:SECRET, give --api-keys-file, or say --allow-anonymous"
            )
        if self.require_bundles and not self.bundles:
            raise InvalidInputError("no bundle is named and the demo ones are ruled out; set COLORFAST_BUNDLES")
        if self.grpc_port and self.only == "reconstruct":
            raise InvalidInputError("gRPC serves classifiers alone, so --only reconstruct rules out --grpc-port")
        if self.grpc_port == self.port:
            raise InvalidInputError(f"--grpc-port and --port are both {self.port}; each needs its own")
        return self


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
