"""Several sites that are used together, each under the name of its cluster."""

from collections.abc import Iterable
from pathlib import Path

from .site import SitePaths


def open_clusters(paths: Iterable[Path]) -> dict[str, SitePaths]:
    """Open sites, and return each once, under the `name` in its settings.

    If two sites have the same name, their folders' names are used instead, or else their paths.
    """
    sites = list({site.root: site for site in map(SitePaths.open, paths)}.values())
    choices = (
        [site.settings.name for site in sites],
        [site.root.name for site in sites],
        [str(site.root) for site in sites],
    )
    names = next(names for names in choices if len(set(names)) == len(sites))
    return dict(zip(names, sites, strict=True))
