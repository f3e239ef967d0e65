"""How many worker processes a server has, if it is not told."""

import os
from pathlib import Path

from colorfast.bundle.storage import read_manifest
from colorfast.models.device import resolve_device
from colorfast.service.settings import Settings
from colorfast.service.sources import SMALL_PIXELS, bundle_paths

MAX_WORKERS = 8
MAX_GRAPH_BYTES = 256 * 2**20
"""Each worker loads every graph."""
WORKER_BYTES = 2 * 2**30
"""Room for its models, and for uploads and decoded pictures at their limits."""

_MEMORY_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def with_workers(settings: Settings) -> Settings:
    """A worker a core for small images on a CPU, where one interpreter would hold the models back. Otherwise one."""
    if "workers" in settings.model_fields_set or settings.threads or settings.only == "reconstruct":
        return settings
    paths = bundle_paths(settings)
    sizes = [each.spec["preprocessing"] for each in map(read_manifest, paths) if each.kind == "classifier"]
    small = bool(sizes) and all(size["height"] * size["width"] <= SMALL_PIXELS for size in sizes)
    light = sum(graph.stat().st_size for path in paths for graph in path.glob("*.onnx")) <= MAX_GRAPH_BYTES
    workers = min(settings.reachable_cores, usable_memory() // WORKER_BYTES, MAX_WORKERS)
    if not (small and light and workers > 1 and resolve_device(settings.device) == "cpu"):
        return settings
    return settings.model_copy(update={"workers": workers, "device": "cpu"})


def usable_memory() -> int:
    """In bytes. In a container it is less than the host has."""
    limits = [text for file in _MEMORY_LIMITS if file.exists() and (text := file.read_text().strip()).isdecimal()]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *map(int, limits)])
