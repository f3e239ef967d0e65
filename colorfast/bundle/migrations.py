"""Specs of earlier formats as today's. The stored bundle is never changed."""

from typing import Any


def upgraded(format_version: int, kind: str, spec: dict[str, Any]) -> dict[str, Any]:
    if (format_version, kind) != (1, "classifier"):
        return spec
    # Format 1 named only the key. The flags that it had no thresholds for keep the spec's defaults.
    guided = spec.get("key") == "guide"
    return spec | {
        "selector": "guide" if guided else "nearest",
        "certifier": "intervals" if guided and any(spec.get("proven", ())) else "none",
        "disagreement": "guide" if guided else "model",
        "flat_gradients": guided,
        "dynamic_int8": not guided,
    }
