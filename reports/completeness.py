"""The list of the nightly report's files, by which a run notices that one is lost or cut short."""

import json
from collections.abc import Iterable
from pathlib import Path

from coldaisle.core.atomic import write_text

_LIST = ".sizes.json"


def record_files(root: Path, files: Iterable[Path]) -> None:
    """Record the sizes of these files of the report in `root`."""
    sizes = {str(file.relative_to(root)): file.stat().st_size for file in files if file.is_file()}
    write_text(root / _LIST, json.dumps(sizes, sort_keys=True), durable=False)


def is_complete(root: Path) -> bool:
    """Return whether each recorded file of the report in `root` still has its size."""
    try:
        sizes = json.loads((root / _LIST).read_bytes())
        return all((root / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False
