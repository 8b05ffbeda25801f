"""Hotspots, energy accounting and placement tables from an HPC cluster's own logs.

The Python interface is what `__all__` lists. Every other module is internal.
"""

from coldaisle.errors import ColdaisleError
from coldaisle.site import Site, open_site

__all__ = ["ColdaisleError", "Site", "open_site"]
