"""Which bundles the settings name."""

from pathlib import Path

from colorfast.bundle.storage import MANIFEST, Kind, built_in_names, built_in_path
from colorfast.service.settings import Settings

KINDS: tuple[Kind, ...] = ("classifier", "generator")
SMALL_PIXELS = 64 * 64
"""Up to this size Python's share of a request matters, and splitting a batch's layers among threads gains nothing."""


def bundle_paths(settings: Settings) -> list[Path]:
    """A built-in name stands for both the classifier and the generator of that name."""
    paths = []
    for source in settings.bundles or dict.fromkeys(name for kind in KINDS for name in built_in_names(kind)):
        is_folder = settings.bundles and (Path(source) / MANIFEST).exists()
        kinds = [] if is_folder else [kind for kind in KINDS if source in built_in_names(kind)]
        paths += [built_in_path(kind, source) for kind in kinds] or [Path(source).absolute()]
    return paths
